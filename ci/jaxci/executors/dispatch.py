"""`run_cell`: loads a spec, and hands it to the executor that its settings choose."""

import re
from dataclasses import replace
from pathlib import Path

from jaxci.cell import defaults, last_green, runs
from jaxci.cell.cell import Cell
from jaxci.cell.spec import CellSpec
from jaxci.config import CellName, Settings, declared
from jaxci.config.projects.project import NO_SUITE
from jaxci.results import recorder
from jaxci.results.record import Record
from . import local
from .container import engines
from .slurm import executor as slurm


def run_cell(spec: CellSpec) -> Record:
    """Runs one cell, here, in a container or on Slurm, and returns its record.

    A failure is not raised: `outcome` and `error` in the record have it. Only where no record can
    be written, as in a dry run, is JaxciError raised.
    """
    settings = None
    try:
        project, settings = spec.load()
        slurm.check_shards(spec.job, settings)
        cell = Cell.of(spec, project, settings)
    except runs.CANNOT_START as error:
        return refuse(spec, error, settings)
    if not spec.dry_run:
        # What a run has left that could not start, and did not know its whole name.
        recorder.remove_run(settings[declared.ARTIFACTS_DIR] / spec.job)
    record = _execute(cell, is_detected=not spec.backend)
    if not (spec.dry_run or spec.container or spec.host):
        last_green.after(record, project.home, settings)
    return record


def _execute(cell: Cell, *, is_detected: bool) -> Record:
    spec, settings = cell.spec, cell.settings
    artifacts = settings[declared.ARTIFACTS_DIR]
    if cell.goes_to_slurm:
        return slurm.run(cell, is_detected=is_detected)
    if spec.container:
        return local.run(cell)
    if not spec.dry_run:
        slurm.forget_shards(artifacts, str(cell.name))
    if settings[declared.RUN_DOCKER_CONTAINER] and not engines.is_inside(settings):
        from .container import executor as container

        return container.run(cell)
    return local.run(cell)


def refuse(spec: CellSpec, error: BaseException, settings: Settings | None = None) -> Record:
    """Leaves the record of a cell that cannot start."""
    if spec.dry_run:
        raise error
    folder, environ = Path(spec.project).resolve(), {**spec.environ, **spec.settings}
    suite = re.sub(r"[^\w-]", "", environ.get(declared.SUITE.name, ""))
    suite = "" if suite == NO_SUITE else suite
    name = CellName(
        spec.job, spec.python or defaults.running_python(), spec.backend or "cpu", suite
    )
    # A suite's name may be the very fault, and no later run would replace a record under that.
    is_whole = spec.python and spec.backend and not suite
    record = runs.new_record(str(name) if is_whole else spec.job, spec.job, spec.backend)
    likely = [str(name), *([str(replace(name, job="run"))] if suite else [])]
    return runs.refused(record, folder, error, settings, likely, environ)
