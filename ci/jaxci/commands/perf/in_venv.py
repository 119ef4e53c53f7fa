"""A workload's venv, made as a cell's is, and the checkouts that it imports from."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from jaxci.cell import fixed_versions
from jaxci.cell.context import Context
from jaxci.cell.provision import provision
from jaxci.cell.sources import packages
from jaxci.cell.sources.packages import Source
from jaxci.config import Project, Settings, declared
from jaxci.config.workloads import WorkloadCase
from jaxci.results.record import Record
from jaxci.system import NoSolutionError, SettingsError
from .plan import TrainingPlan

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
        _refuse_other_jax(chosen, settings)
        settings = settings.with_value(declared.WHEELS_FROM, "source")
        if not project.profile.uses_bundled_suite:
            alone = f"{chosen.name} ran on JAX {workload.jax_version} alone"
            record.unproved.append(f"this project's wheels: {alone}")
    settings = fixed_versions.settings_for(chosen, settings)
    if workload.jax_version or project.profile.uses_bundled_suite:
        project, backend = fixed_versions.without_the_project(project, backend)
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
            hint="Check python, jax-version, as-of and requires under "
            f"[tool.jaxci.perf.{chosen.name}], or train in an --image.",
            output=error.output,
        ) from None


def _refuse_other_jax(chosen: WorkloadCase, settings: Settings) -> None:
    version = chosen.workload.jax_version
    if asked := packages.overrides(settings).get("jax"):
        raise SettingsError(
            f"{asked.variable} names JAX's sources, and {chosen.name} runs on JAX {version}",
            hint=f'Train in an --image, or set jax-version = "" under '
            f"[tool.jaxci.perf.{chosen.name}].",
        )


def _import_folder(source: Source) -> str:
    has_src = (source.folder / "src" / source.record.name.replace("-", "_")).is_dir()
    return str(source.folder / "src" if has_src else source.folder)


def _checkouts(chosen: WorkloadCase, project: Project, context: Context) -> Iterator[Source]:
    """Their own requirements are not read: T5X's name the moving heads of six repositories."""
    known = packages.PinnedSources(
        context.settings, fixed_versions.source_pins(chosen, project.home)
    )
    for name in map(known.name, chosen.workload.sources):
        if fixed_versions.is_checked_out(name, chosen, known):
            yield known.obtain(name, context.cache, context.runner)
