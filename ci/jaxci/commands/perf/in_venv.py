"""A workload's venv, made as a cell's is, and the checkouts that it imports from."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from jaxci.cell.context import Context
from jaxci.cell.provision import provision
from jaxci.cell.sources import packages
from jaxci.cell.sources.packages import Source
from jaxci.config import Backend, Project, Settings, declared
from jaxci.config.projects import profiles
from jaxci.config.settings import urlref
from jaxci.results.record import Record
from jaxci.system import NoSolutionError, ProjectError, SettingsError, bundled
from .plan import TrainingPlan
from .workloads import WorkloadCase

_OF_JAX = ("jax", "xla")


@contextmanager
def installed(
    plan: TrainingPlan, context: Context, record: Record
) -> Iterator[dict[str, str | None]]:
    """The variables that make a command use the venv."""
    chosen, project, backend, python = plan.chosen, plan.project, plan.backend, plan.python
    workload, settings = chosen.workload, context.settings
    checkouts = list(_checkouts(chosen, project, context))
    record.sources += [source.record for source in checkouts]
    # What builds JAX does not know the workload's packages, and would take them for misspelt.
    of_jax = [f"{k}={v}" for k, v in settings[declared.SOURCE_OVERRIDES].items() if k in _OF_JAX]
    settings = settings.with_value(declared.SOURCE_OVERRIDES, ",".join(of_jax))
    if workload.jax_version:
        settings = _on_its_own_release(chosen, settings)
        if not project.profile.uses_bundled_suite:
            alone = f"{chosen.name} ran on JAX {workload.jax_version} alone"
            record.unproved.append(f"this project's wheels: {alone}")
    if workload.jax_version or project.profile.uses_bundled_suite:
        project, backend = _without_the_project(project, backend)
    try:
        with ExitStack() as held:
            context = replace(context, settings=settings)
            with provision(project, backend, python, context, record) as provider:
                wheels = provider.collect()
                installing = provider.install(wheels, (), {}, workload.requires, project.home)
                env = dict(held.enter_context(installing).env)
            if checkouts:
                env["PYTHONPATH"] = os.pathsep.join(map(_import_folder, checkouts))
            yield env
    except NoSolutionError as error:
        raise NoSolutionError(
            f"{chosen.name} cannot be installed with JAX for {backend.name} on Python {python}",
            hint=f"Check python, jax-version and requires under [tool.jaxci.perf.{chosen.name}], "
            "or train in an --image.",
            output=error.output,
        ) from None


def _on_its_own_release(chosen: WorkloadCase, settings: Settings) -> Settings:
    version = chosen.workload.jax_version
    if asked := packages.overrides(settings).get("jax"):
        raise SettingsError(
            f"{asked.variable} names JAX's sources, and {chosen.name} runs on JAX {version}",
            hint=f'Train in an --image, or set jax-version = "" under '
            f"[tool.jaxci.perf.{chosen.name}].",
        )
    for setting in (declared.JAX_FROM, declared.JAXLIB_FROM, declared.PLUGIN_FROM):
        settings = settings.with_value(setting, "release")
    settings = settings.with_value(declared.WHEELS_FROM, "source")
    return settings.with_value(declared.JAX_VERSION, version)


def _without_the_project(project: Project, backend: Backend) -> tuple[Project, Backend]:
    """A project with no wheel and a released jax, and a backend that requires none of its files."""
    profile = replace(profiles.BUNDLED, jax_from="release")
    config = msgspec.structs.replace(project.config, wheels=())
    root = bundled.BUILD / "example"
    project = replace(project, profile=profile, root=root, pyproject={}, config=config)
    lines = [line for line in backend.requirements if not line.startswith(("-", "."))]
    return project, msgspec.structs.replace(backend, requirements=lines)


def _import_folder(source: Source) -> str:
    has_src = (source.folder / "src" / source.record.name.replace("-", "_")).is_dir()
    return str(source.folder / "src" if has_src else source.folder)


def _checkouts(chosen: WorkloadCase, project: Project, context: Context) -> Iterator[Source]:
    """Their own requirements are not read: T5X's name the moving heads of six repositories."""
    sources = chosen.workload.sources
    defaults = {name: _parsed(chosen, name, project.home) for name in sources if sources[name]}
    known = packages.PinnedSources(context.settings, defaults)
    for name in map(known.name, sources):
        if sources.get(name, True) or known.override(name) or known.is_listed(name):
            yield known.obtain(name, context.cache, context.runner)


def _parsed(chosen: WorkloadCase, name: str, home: Path) -> urlref.UrlRef:
    text = chosen.workload.sources[name]
    with suppress(ValueError):
        if (wanted := urlref.parse(text)).url:
            return wanted.anchored(home)
    raise ProjectError(
        f"tool.jaxci.perf.{chosen.name}.sources.{name} cannot be {text!r}", hint="It takes URL#REF."
    )
