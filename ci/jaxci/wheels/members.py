"""The JAX set of a cell: jax, jaxlib and the backend's packages, and where each comes from."""

from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxci.backends.model import Backend, Package
from jaxci.projects.model import Project
from jaxci.settings import declared
from jaxci.settings.declared import Setting
from jaxci.settings.values import Settings
from jaxci.system.errors import ProjectError, SettingsError
from jaxci.venvs.request import with_extras

# Earlier ones would get the newest jaxlib, and refuse to start with it.
_FIRST_TO_REQUIRE_JAXLIB = Version("0.4.30")


@dataclass(frozen=True)
class Member:
    name: str
    extras: frozenset[str]
    specifier: str
    origin: str
    """source, release, nightly, prebuilt or installed."""
    index: str
    prerelease: bool
    follows_jaxlib: bool

    @property
    def requirement(self) -> str:
        return with_extras(self.name, self.extras) + self.specifier


def of_cell(
    project: Project, backend: Backend, settings: Settings, jaxlib_auto: str = "release"
) -> list[Member]:
    def origin(setting: Setting[str], automatic: str) -> str:
        return automatic if settings[setting] == "auto" else settings[setting]

    jax_from = origin(declared.JAX_FROM, "release" if project.kind == "library" else "source")
    jaxlib_from = origin(declared.JAXLIB_FROM, jaxlib_auto)
    plugin_from = origin(declared.PLUGIN_FROM, jaxlib_from)

    jax = with_extras("jax", [*backend.jax_extras, *settings[declared.JAX_PYPI_EXTRAS]])
    jaxlib, version = "jaxlib", settings[declared.JAX_VERSION]
    if version and not (project.kind == "jax" and jax_from == "source"):
        jax += f"=={version}"
        jaxlib += f"<={version}" * (Version(version) < _FIRST_TO_REQUIRE_JAXLIB)
    # Such as libtpu, which is never built here.
    others_from = "installed" if plugin_from == "installed" else "release"
    return [
        _member(Package(jax), jax_from, settings),
        _member(Package(jaxlib, follows_jaxlib=True), jaxlib_from, settings),
        *(
            _member(package, plugin_from if package.follows_jaxlib else others_from, settings)
            for package in (Package(p) if isinstance(p, str) else p for p in backend.packages)
        ),
    ]


def _member(package: Package, origin: str, settings: Settings) -> Member:
    try:
        parsed = Requirement(package.requirement)
    except InvalidRequirement as error:
        cause = str(error).splitlines()[0]
        raise ProjectError(f"{package.requirement!r} is not a requirement: {cause}") from None
    if origin == "installed":
        name = canonicalize_name(parsed.name)
        specifier = str(parsed.specifier) if name == "jax" else ""
        return Member(name, frozenset(), specifier, origin, "", False, package.follows_jaxlib)
    index = package.index
    if origin == "nightly" and not index:
        index = settings[declared.NIGHTLY_INDEX]
        if not index:
            raise SettingsError(
                f"{parsed.name} is to be a nightly, and JAXCI_NIGHTLY_INDEX is not set",
                hint="Set it to the nightly index that JAX's installation guide gives.",
            )
    if origin == "release" and package.prerelease:
        origin = "nightly"
    return Member(
        canonicalize_name(parsed.name),
        frozenset(parsed.extras),
        f" @ {parsed.url}" if parsed.url else str(parsed.specifier),
        origin,
        index,
        origin == "nightly",
        package.follows_jaxlib,
    )
