"""The JAX that a cell builds, where an override or the manifest names one."""

from dataclasses import dataclass

from jaxci.cell.context import Context
from jaxci.config import Project, Settings, declared
from jaxci.config.projects import discovery
from jaxci.results.record import SourceRecord
from jaxci.system import SettingsError, SourceError
from .packages import PinnedSources


@dataclass(frozen=True)
class PinnedJax:
    project: Project
    record: SourceRecord


def is_wanted(project: Project, settings: Settings) -> bool:
    """Whether JAX's sources come from an override or the manifest.

    A JAX checkout gives way to an override, tests and all, and never to the manifest alone.
    """
    packages, origin = PinnedSources(settings), settings[declared.JAX_FROM]
    is_overridden = bool(packages.override("jax"))
    if project.profile.has_jax_sources:
        return is_overridden
    is_listed = packages.is_listed("jax") and not settings[declared.JAX_VERSION]
    return origin in ("auto", "source") and (is_overridden or is_listed)


def for_cell(project: Project, context: Context) -> tuple[Project, PinnedJax | None]:
    """The project to test, and the JAX to build for it."""
    settings, runner = context.settings, context.runner
    packages, origin = PinnedSources(settings), settings[declared.JAX_FROM]
    override = packages.override("jax")
    if override and origin in ("release", "nightly", "installed"):
        raise SettingsError(
            f"{override.variable} names JAX's sources, and {settings.describe(declared.JAX_FROM)} "
            "does not build them",
            hint="Unset one of the two.",
        )
    if not is_wanted(project, settings):
        return project, None
    # Its history tells whether it has changed jaxlib.
    source = packages.obtain("jax", context.cache, runner, history=True)
    if not source.folder.exists():
        runner.journal.note("JAX is not fetched yet, so the steps below are those without it")
        return project, None
    jax = discovery.load(source.folder)
    if not jax.profile.has_jax_sources:
        raise SourceError(
            f"{packages.wanted('jax')} is not JAX: it lacks jax/version.py or build/build.py",
            hint="Check the URL.",
        )
    if project.profile.has_jax_sources:
        runner.journal.note(f"this runs on {packages.wanted('jax')}, and not on {project.home}")
        project = jax
    return project, PinnedJax(jax, source.record)
