"""Which builds a leg takes its wheels from, such that legs share every wheel that they can."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType

from jaxci.cell.dependencies.origins import from_settings
from jaxci.cell.sources import packages, pinned_jax
from jaxci.config import CellName, Project, Settings, declared
from jaxci.config.backends.schema import BackendPackage
from jaxci.config.projects import discovery
from jaxci.config.settings.declared import Setting, backends, bazel, tests
from jaxci.system import files
from .schema import MACOS, Combination, Host, Per


def _names(*modules: ModuleType) -> set[str]:
    values = [value for module in modules for value in vars(module).values()]
    return {value.name for value in values if isinstance(value, Setting)}


_JAX, _JAXLIB = declared.JAX_FROM.name, declared.JAXLIB_FROM.name
_PLUGIN, _OWN = declared.PLUGIN_FROM.name, declared.WHEELS_FROM.name
_OF_THE_VENDOR = {
    setting.name
    for setting in (
        *(declared.CUDA_VERSION, declared.ROCM_VERSION, declared.ONEAPI_VERSION),
        *(declared.PLUGIN_INDEX, declared.WHEEL_VERSION_SUFFIX),
    )
}
# A setting that is not known to be for tests alone goes to the build too: at worst, one build more.
_FOR_TESTS = (_names(tests, backends) - _OF_THE_VENDOR) | {
    setting.name
    for setting in (
        *(declared.JAX_PYPI_EXTRAS, declared.BAZEL_TARGETS, declared.BAZEL_MODE),
        *(declared.BUILD_JAX, declared.BUILD_JAXLIB, declared.TEST_TAG_FILTERS),
        *(declared.LOCAL_TEST_JOBS, declared.EXCLUDE_TEST_TARGETS, declared.GATE_TARGETS_FILE),
    )
}
_FOR_TESTS |= {name for name in declared.SETTINGS if re.match("JAXCI_(IMAGE_|PERF_|SLURM)", name)}
_FOR_NATIVE_CODE = _names(bazel) | {_JAX, _JAXLIB, _PLUGIN}
_FOR_NATIVE_CODE |= {
    declared.JAX_VERSION.name,
    declared.NIGHTLY_INDEX.name,
    declared.RESOLUTION.name,
}
_BAZEL_INPUTS = (declared.BUILD_JAX, declared.BUILD_JAXLIB)
_EVERYTHING: tuple[Per, ...] = ("python", "backend", "arch")
# Build backends that make native code only where the configuration holds one of these words.
_PURE_BACKENDS = ("flit_core.", "hatchling.", "poetry.core.", "setuptools.", "uv_build")
_SIGNS_OF_NATIVE_CODE = ("ext-modules", "'hooks'", "cmdclass", "'script'", "cython", "rust")
_VERSION_HOOK = re.compile(r"'hooks': \{'(vcs|version)': \{[^{}]*\}\}")


@dataclass(frozen=True)
class SharedBuild:
    part: str
    """Which of a JAX checkout's wheels it makes. Empty for any other project."""
    cell: CellName
    arch: str
    host: Host
    settings: Mapping[str, str]
    per: Sequence[Per]
    os: str

    @property
    def key(self) -> str:
        """The same for builds that make the same wheels."""
        facts = {"python": self.cell.python, "backend": self.cell.backend, "arch": self.arch}
        host = self.host if "arch" in self.per else None
        return files.digest([self.part, [facts[key] for key in self.per], host, self.settings])


def of(
    leg: Combination, project: Project, settings: Settings
) -> tuple[list[SharedBuild], dict[str, str]]:
    """The leg's builds, and the settings that have it take their wheels. `settings` are its own."""
    job, is_jax = leg.cell.job, project.profile.has_jax_sources
    origins = _origins(project, settings, leg.cell.backend)
    takes_none = job == "bazel" and "false" not in [settings[name] for name in _BAZEL_INPUTS]
    builds_itself = leg.layer.builds_apart is False or "auto" in origins.values()
    built = [name for name, origin in origins.items() if origin == "source"]
    if not built or (job != "build" and (job == "perf" or takes_none or builds_itself)):
        return [], {}
    taken = (origins if is_jax else {}) | dict.fromkeys(built, "prebuilt")
    # An override refuses a cell that builds nothing with it, so those wheels are built together.
    if is_jax and not packages.overrides(settings).keys() & {"jax", "xla"}:
        return list(_of_jax(leg, project, built)), taken
    pure = built == [_OWN] and is_pure(project)
    per = (() if pure else _EVERYTHING) if leg.layer.per is None else leg.layer.per
    given = inputs(leg, per) | dict.fromkeys(built, "source")
    cell = CellName("build", leg.cell.python, leg.cell.backend)
    host = (leg.layer.job.host if job == "build" else leg.builder).under(leg.layer.build.host)
    return [SharedBuild("", cell, leg.choices["arch"], host, given, per, leg.os)], taken


def is_pure(project: Project) -> bool:
    """Whether its wheels are sure to suit every Python and machine, without building them."""
    for source in project.wheel_sources:
        folder = project.root / source.path
        pyproject = discovery.read_pyproject(folder)
        system, tools = pyproject.get("build-system", {}), pyproject.get("tool", {})
        backend = str(system.get("build-backend", "setuptools.build_meta"))
        configured = [tools.get(name) for name in ("hatch", "setuptools", "poetry")]
        said = _VERSION_HOOK.sub("", repr([system.get("requires"), configured]).lower())
        if (
            not (source.is_pep517 and backend.startswith(_PURE_BACKENDS))
            or any((folder / name).exists() for name in ("setup.py", "build.py"))
            or any(sign in said for sign in _SIGNS_OF_NATIVE_CODE)
        ):
            return False
    return True


def _origins(project: Project, settings: Settings, backend: str) -> dict[str, str]:
    """By setting, for the wheels that the cell has. `auto` is for one that only it can decide."""
    found = from_settings(project, settings, is_pinned=pinned_jax.is_wanted(project, settings))
    # Whether JAX's sources change jaxlib takes their history to tell, and CI's clone has none.
    jax, jaxlib, plugin = found.with_auto_as("source") if project.profile.has_jax_sources else found
    origins = {_JAX: jax, _JAXLIB: jaxlib}
    if "source" in (plugin, jaxlib) and any(
        isinstance(package, BackendPackage) and package.follows_jaxlib
        for package in project.backend(backend, settings, "build").packages
    ):
        origins[_PLUGIN] = plugin
    if project.own_wheel_sources:
        origins[_OWN] = settings[declared.WHEELS_FROM]
    return origins


def _of_jax(leg: Combination, project: Project, built: Sequence[str]) -> Iterator[SharedBuild]:
    parts: dict[str, tuple[str, tuple[Per, ...]]] = {
        _JAX: ("jax", ()),
        _JAXLIB: ("jaxlib", ("python", "arch")),
        _PLUGIN: ("plugin", _EVERYTHING),
    }
    for name in built:
        part, per = parts[name]
        is_shared = "backend" not in per
        backend = "cpu" if is_shared and "cpu" in project.backends else leg.cell.backend
        # A build fetches nothing that is to come from an index, so this leaves the one part.
        origins = dict.fromkeys(parts, "release") | {name: "source"}
        yield SharedBuild(
            part,
            CellName("build", leg.cell.python, backend),
            leg.choices["arch"],
            leg.builder
            if is_shared and leg.os != MACOS
            else leg.builder.under(leg.layer.build.host),
            inputs(leg, per) | origins,
            per,
            leg.os,
        )


def inputs(leg: Combination, per: Sequence[Per] = _EVERYTHING) -> dict[str, str]:
    """The settings that could change a wheel which is built once for each of `per`."""
    unread = _FOR_TESTS | (set() if per else _FOR_NATIVE_CODE)
    unread |= set() if "backend" in per else _OF_THE_VENDOR
    given = leg.layer.job.under(leg.layer.build).settings
    return {name: value for name, value in given.items() if name not in unread}
