"""Which builds a leg takes its wheels from, such that legs share every wheel that they can."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jaxci.cell import fixed_versions
from jaxci.cell.dependencies.origins import from_settings
from jaxci.cell.sources import packages, pinned_jax
from jaxci.commands.images import chain as images
from jaxci.config import Project, Settings, declared
from jaxci.config.backends.schema import BackendPackage
from jaxci.config.settings.declared import Setting, backends, bazel, tests
from jaxci.system import files
from . import checkout
from .schema import MACOS, Combination, Host, Per


def _names(*settings: object) -> set[str]:
    return {setting.name for setting in settings if isinstance(setting, Setting)}


_JAX, _JAXLIB = declared.JAX_FROM.name, declared.JAXLIB_FROM.name
_PLUGIN, _OWN = declared.PLUGIN_FROM.name, declared.WHEELS_FROM.name
_OF_THE_VENDOR = _names(
    *(declared.CUDA_VERSION, declared.ROCM_VERSION, declared.ONEAPI_VERSION),
    *(declared.PLUGIN_INDEX, declared.WHEEL_VERSION_SUFFIX),
)
# A setting that is not known to be for tests alone goes to the build too: at worst, one build more.
_FOR_TESTS = _names(*vars(tests).values(), *vars(backends).values()) - _OF_THE_VENDOR
_FOR_TESTS |= _names(
    *(declared.JAX_PYPI_EXTRAS, declared.BAZEL_TARGETS, declared.BAZEL_MODE),
    *(declared.BUILD_JAX, declared.BUILD_JAXLIB, declared.TEST_TAG_FILTERS),
    *(declared.LOCAL_TEST_JOBS, declared.EXCLUDE_TEST_TARGETS, declared.GATE_TARGETS_FILE),
)
_FOR_TESTS |= {name for name in declared.SETTINGS if re.match("JAXCI_(IMAGE_|PERF_|SLURM)", name)}
_FOR_NATIVE_CODE = _names(*vars(bazel).values()) | {_JAX, _JAXLIB, _PLUGIN}
_FOR_NATIVE_CODE |= _names(declared.JAX_VERSION, declared.NIGHTLY_INDEX, declared.RESOLUTION)
_BAZEL_INPUTS = (declared.BUILD_JAX, declared.BUILD_JAXLIB)
_EVERYTHING: tuple[Per, ...] = ("python", "backend", "arch")
# For the wheels of a JAX checkout, by their setting: their name, and what each build is for.
_PARTS: dict[str, tuple[str, tuple[Per, ...]]] = {
    _JAX: ("jax", ()),
    _JAXLIB: ("jaxlib", ("python", "arch")),
    _PLUGIN: ("plugin", _EVERYTHING),
}


@dataclass(frozen=True)
class SharedBuild:
    leg: Combination
    """One of those that take its wheels."""
    part: str
    """Which of a JAX checkout's wheels it makes. Empty for any other project."""
    backend: str
    host: Host
    settings: Mapping[str, str]
    per: Sequence[Per]

    @property
    def key(self) -> str:
        """The same for builds that make the same wheels."""
        facts = {"python": self.leg.cell.python, "backend": self.backend, "arch": self.leg.arch}
        host = self.host if "arch" in self.per else None
        return files.digest([self.part, [facts[key] for key in self.per], host, self.settings])


def of(
    leg: Combination, project: Project, settings: Settings
) -> tuple[list[SharedBuild], dict[str, str]]:
    """The leg's builds, and the settings that have it take their wheels. `settings` are its own."""
    job = leg.cell.job
    origins = _origins(project, settings, leg.cell.backend)
    takes_none = job == "bazel" and "false" not in [settings[name] for name in _BAZEL_INPUTS]
    takes_none |= job == "perf" and not settings[declared.PERF_BUILD_IMAGE]
    takes_none |= _has_only_fixed_versions(job, project, settings)
    builds_itself = leg.layer.builds_apart is False or "auto" in origins.values()
    built = [name for name, origin in origins.items() if origin == "source"]
    if not built or (job != "build" and (takes_none or builds_itself)):
        return [], {}
    taken = dict.fromkeys(built, "prebuilt")
    if project.profile.has_jax_sources:
        taken = origins | taken
        # An override refuses a cell that builds nothing with it, so then all are built together.
        if not packages.overrides(settings).keys() & {"jax", "xla"}:
            return [_of_jax(leg, project, name) for name in built], taken
    per = leg.layer.per
    if per is None:
        per = () if built == [_OWN] and checkout.is_pure(project) else _EVERYTHING
    given = inputs(leg, per) | dict.fromkeys(built, "source")
    host = leg.layer.job.host if job == "build" else leg.builder
    return [
        SharedBuild(leg, "", leg.cell.backend, host.under(leg.layer.build.host), given, per)
    ], taken


def _has_only_fixed_versions(job: str, project: Project, settings: Settings) -> bool:
    """Whether it makes images of workloads that have no wheel of this run in them."""
    links = {
        "images": settings[declared.IMAGE_LINKS],
        "perf": [settings[declared.PERF_BUILD_IMAGE]],
    }
    if not links.get(job) or fixed_versions.has_chosen_jax(project, settings):
        return False
    chain = images.load(project)
    are_workloads = all(name in chain.links and chain.workload_of(name) for name in links[job])
    return are_workloads and project.profile.uses_bundled_suite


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


def _of_jax(leg: Combination, project: Project, setting: str) -> SharedBuild:
    part, per = _PARTS[setting]
    is_shared = "backend" not in per
    backend = "cpu" if is_shared and "cpu" in project.backends else leg.cell.backend
    host = leg.builder if is_shared and leg.os != MACOS else leg.builder.under(leg.layer.build.host)
    # A build fetches nothing that is to come from an index, so this leaves the one part.
    origins = dict.fromkeys(_PARTS, "release") | {setting: "source"}
    return SharedBuild(leg, part, backend, host, inputs(leg, per) | origins, per)


def inputs(leg: Combination, per: Sequence[Per] = _EVERYTHING) -> dict[str, str]:
    """The settings that could change a wheel which is built once for each of `per`."""
    unread = set(_FOR_TESTS)
    if not per:
        unread |= _FOR_NATIVE_CODE
    if "backend" not in per:
        unread |= _OF_THE_VENDOR
    given = leg.layer.job.under(leg.layer.build).settings
    return {name: value for name, value in given.items() if name not in unread}
