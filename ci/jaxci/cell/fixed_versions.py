"""The versions that a workload is known to work on, for its venv and for its image alike."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from jaxci.config import Backend, Project, Settings, declared
from jaxci.config.projects import profiles
from jaxci.config.settings import urlref
from jaxci.config.workloads import WorkloadCase
from jaxci.system import ProjectError, bundled
from .sources import packages, pinned_jax


def has_chosen_jax(project: Project, settings: Settings) -> bool:
    """Whether the project or the settings say which JAX this run is about."""
    return bool(
        project.profile.has_jax_sources
        or pinned_jax.is_wanted(project, settings)
        or "xla" in packages.overrides(settings)
        or settings[declared.JAX_VERSION]
        or settings[declared.JAX_FROM] not in ("auto", "release")
    )


def settings_for(chosen: WorkloadCase, settings: Settings) -> Settings:
    """With the workload's release of JAX and its date. The user's own date wins."""
    workload, origin = chosen.workload, f"the workload {chosen.name}"
    if workload.as_of and not settings[declared.AS_OF]:
        settings = settings.with_value(declared.AS_OF, str(workload.as_of), origin)
    if workload.jax_version:
        for setting in (declared.JAX_FROM, declared.JAXLIB_FROM, declared.PLUGIN_FROM):
            settings = settings.with_value(setting, "release", origin)
        settings = settings.with_value(declared.JAX_VERSION, workload.jax_version, origin)
    return settings


def without_the_project(project: Project, backend: Backend) -> tuple[Project, Backend]:
    """A project with no wheel and a released jax, and a backend that requires none of its files."""
    profile = replace(profiles.BUNDLED, jax_from="release")
    config = msgspec.structs.replace(project.config, wheels=())
    root = bundled.BUILD / "example"
    project = replace(project, profile=profile, root=root, pyproject={}, config=config)
    lines = [line for line in backend.requirements if not line.startswith(("-", "."))]
    return project, msgspec.structs.replace(backend, requirements=lines)


def source_pins(chosen: WorkloadCase, home: Path) -> dict[str, urlref.UrlRef]:
    """What to check out where neither an override nor the manifest names anything."""
    sources = chosen.workload.sources
    return {name: _parsed(chosen, name, home) for name in sources if sources[name]}


def is_checked_out(name: str, chosen: WorkloadCase, known: packages.PinnedSources) -> bool:
    """A source that the workload gives as "" is taken from the index, unless the run names one."""
    return bool(
        chosen.workload.sources.get(name, True) or known.override(name) or known.is_listed(name)
    )


def _parsed(chosen: WorkloadCase, name: str, home: Path) -> urlref.UrlRef:
    text = chosen.workload.sources[name]
    with suppress(ValueError):
        if (wanted := urlref.parse(text)).url:
            return wanted.anchored(home)
    raise ProjectError(
        f"tool.jaxci.perf.{chosen.name}.sources.{name} cannot be {text!r}", hint="It takes URL#REF."
    )
