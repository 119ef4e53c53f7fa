"""The JAX set of a cell: jax, jaxlib and the backend's packages, and where each comes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxci.cell.context import Context
from jaxci.cell.venvs.installed import InstalledPackage, InstalledPython
from jaxci.cell.venvs.interpreters import Interpreter
from jaxci.cell.venvs.request import Pin, with_extras
from jaxci.config import Backend, Project, Settings, declared
from jaxci.config.backends.schema import BackendPackage
from jaxci.system import InstallError, ProjectError
from .origins import Origins, from_settings

# Earlier ones would get the newest jaxlib, and refuse to start with it.
FIRST_TO_REQUIRE_JAXLIB = Version("0.4.30")
_NIGHTLY_INDEX = "https://us-python.pkg.dev/ml-oss-artifacts-published/jax/simple/"


@dataclass(frozen=True)
class JaxPackage:
    name: str
    extras: frozenset[str]
    specifier: str
    origin: str
    """source, release, nightly, prebuilt or installed."""
    index: str
    follows_jaxlib: bool
    runtime: str = ""

    @property
    def prerelease(self) -> bool:
        return self.origin == "nightly"

    @property
    def requirement(self) -> str:
        return with_extras(self.name, self.extras) + self.specifier


def of_cell(
    project: Project, backend: Backend, settings: Settings, origins: Origins | None = None
) -> list[JaxPackage]:
    """jax, jaxlib and then the backend's packages."""
    origins = origins or from_settings(project, settings).with_auto_as("release")
    jax_from, jaxlib_from, plugin_from = origins
    jax = with_extras("jax", [*backend.jax_extras, *settings[declared.JAX_PYPI_EXTRAS]])
    jaxlib = "jaxlib"
    version = settings[declared.JAX_VERSION]
    if version and not (project.profile.has_jax_sources and jax_from == "source"):
        jax += f"=={version}"
        if Version(version) < FIRST_TO_REQUIRE_JAXLIB:
            jaxlib += f"<={version}"
    # Such as libtpu, which is never built here.
    others_from = "installed" if plugin_from == "installed" else "release"
    members = [
        _member(BackendPackage(jax), jax_from, settings),
        _member(BackendPackage(jaxlib, follows_jaxlib=True), jaxlib_from, settings),
    ]
    for stated in backend.packages:
        package = BackendPackage(stated) if isinstance(stated, str) else stated
        origin = plugin_from if package.follows_jaxlib else others_from
        members.append(_member(package, origin, settings))
    return members


def at_versions(members: Sequence[JaxPackage], pins: Mapping[str, Pin]) -> list[JaxPackage]:
    exact = {name: f"=={pin.version}" for name, pin in pins.items() if not pin.direct}
    return [replace(each, specifier=exact.get(each.name, each.specifier)) for each in members]


def with_installed(
    members: list[JaxPackage], interpreter: Interpreter, context: Context
) -> tuple[list[JaxPackage], dict[str, InstalledPackage]]:
    """The members under the names that they are installed by, and the packages to link to."""
    others = [member.name for member in members if member.origin != "installed"]
    if len(others) == len(members):
        return members, {}
    with context.journal.unless_dry_run(InstallError):
        python = InstalledPython(interpreter, context.runner)
        named = []
        for member in members:
            name = member.name if member.name in others else python.name_like(member.name)
            named.append(replace(member, name=name))
        names = [member.name for member in named]
        found = python.packages(names, others, context.cache)
        said = ", ".join(f"{name} {found[name].version}" for name in names if name in found)
        context.journal.note(f"using the {said} of {interpreter.found_at}")
        return named, found
    return members, {}


def _member(package: BackendPackage, origin: str, settings: Settings) -> JaxPackage:
    try:
        parsed = Requirement(package.requirement)
    except InvalidRequirement as error:
        cause = str(error).splitlines()[0]
        raise ProjectError(f"{package.requirement!r} is not a requirement: {cause}") from None
    name = canonicalize_name(parsed.name)
    if origin == "installed":
        specifier = str(parsed.specifier) if name == "jax" else ""
        return JaxPackage(name, frozenset(), specifier, origin, "", package.follows_jaxlib)
    index = package.index
    if origin == "nightly" and not index:
        index = nightly_index(settings)
    if origin == "release" and package.prerelease:
        origin = "nightly"
    specifier = f" @ {parsed.url}" if parsed.url else str(parsed.specifier)
    # What is built here is built against the runtime that is here.
    runtime = "" if origin == "source" else package.runtime
    extras = frozenset(parsed.extras)
    return JaxPackage(name, extras, specifier, origin, index, package.follows_jaxlib, runtime)


def nightly_index(settings: Settings) -> str:
    return settings[declared.NIGHTLY_INDEX] or _NIGHTLY_INDEX
