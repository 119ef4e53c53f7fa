"""The JAX set of a cell: jax, jaxlib and the backend's packages, and where each comes from."""

from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxci.cell.venvs.request import with_extras
from jaxci.config import Backend, Project, Settings, declared
from jaxci.config.backends.schema import BackendPackage
from jaxci.system import ProjectError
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
    prerelease: bool
    follows_jaxlib: bool
    runtime: str = ""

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
    jaxlib, version = "jaxlib", settings[declared.JAX_VERSION]
    if version and not (project.profile.has_jax_sources and jax_from == "source"):
        jax += f"=={version}"
        jaxlib += f"<={version}" if Version(version) < FIRST_TO_REQUIRE_JAXLIB else ""
    # Such as libtpu, which is never built here.
    others_from = "installed" if plugin_from == "installed" else "release"
    return [
        _member(BackendPackage(jax), jax_from, settings),
        _member(BackendPackage(jaxlib, follows_jaxlib=True), jaxlib_from, settings),
        *(
            _member(package, plugin_from if package.follows_jaxlib else others_from, settings)
            for package in (
                BackendPackage(p) if isinstance(p, str) else p for p in backend.packages
            )
        ),
    ]


def _member(package: BackendPackage, origin: str, settings: Settings) -> JaxPackage:
    try:
        parsed = Requirement(package.requirement)
    except InvalidRequirement as error:
        cause = str(error).splitlines()[0]
        raise ProjectError(f"{package.requirement!r} is not a requirement: {cause}") from None
    name = canonicalize_name(parsed.name)
    if origin == "installed":
        specifier = str(parsed.specifier) if name == "jax" else ""
        return JaxPackage(name, frozenset(), specifier, origin, "", False, package.follows_jaxlib)
    index = package.index
    if origin == "nightly" and not index:
        index = nightly_index(settings)
    if origin == "release" and package.prerelease:
        origin = "nightly"
    specifier = f" @ {parsed.url}" if parsed.url else str(parsed.specifier)
    extras, is_nightly = frozenset(parsed.extras), origin == "nightly"
    # What is built here is built against the runtime that is here.
    runtime = "" if origin == "source" else package.runtime
    follows = package.follows_jaxlib
    return JaxPackage(name, extras, specifier, origin, index, is_nightly, follows, runtime)


def nightly_index(settings: Settings) -> str:
    return settings[declared.NIGHTLY_INDEX] or _NIGHTLY_INDEX
