"""The JAX that a cell builds, where an override or the manifest names one."""

from dataclasses import dataclass

from jaxci.projects import discovery
from jaxci.projects.model import Project
from jaxci.results.record import SourceRecord
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.sources.packages import Packages
from jaxci.system.cache import Cache
from jaxci.system.errors import SettingsError, SourceError
from jaxci.system.runner import Runner


@dataclass(frozen=True)
class PinnedJax:
    project: Project
    record: SourceRecord


def for_cell(
    project: Project, settings: Settings, cache: Cache, runner: Runner
) -> tuple[Project, PinnedJax | None]:
    """The project to test, and the JAX to build for it.

    A JAX checkout gives way to an override, tests and all, and never to the manifest alone.
    """
    packages, origin = Packages(settings), settings[declared.JAX_FROM]
    override = packages.override("jax")
    if override and origin in ("release", "nightly", "installed"):
        raise SettingsError(
            f"{override.variable} names JAX's sources, and {settings.describe(declared.JAX_FROM)} "
            "does not build them",
            hint="Unset one of the two.",
        )
    if project.kind == "jax":
        is_needed = bool(override)
    elif origin in ("prebuilt", "installed"):
        is_needed = False
    else:
        asks_for_release = origin in ("release", "nightly") or settings[declared.JAX_VERSION]
        is_needed = bool(override) or (packages.is_listed("jax") and not asks_for_release)
    if not is_needed:
        return project, None
    # Its history tells whether it has changed jaxlib.
    source = packages.obtain("jax", cache, runner, history=True)
    if not source.folder.exists():
        runner.journal.note("JAX is not fetched yet, so the steps below are those without it")
        return project, None
    jax = discovery.load(source.folder)
    if jax.kind != "jax":
        raise SourceError(
            f"{packages.wanted('jax')} is not JAX: it lacks jax/version.py or build/build.py",
            hint="Check the URL.",
        )
    if project.kind == "jax":
        runner.journal.note(f"this runs on {packages.wanted('jax')}, and not on {project.home}")
    return jax if project.kind == "jax" else project, PinnedJax(jax, source.record)
