"""`run_cell`: loads a spec, and hands it to the executor that its settings choose."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jaxci.cell import defaults, last_green, pipeline, runs, toolkit
from jaxci.cell.cell import Cell
from jaxci.cell.context import Context
from jaxci.cell.spec import CellSpec
from jaxci.config import CellName, Settings, declared
from jaxci.config.projects.project import NO_SUITE
from jaxci.results import recorder
from jaxci.results.record import Record
from jaxci.results.recorder import Recorder
from jaxci.system import JaxciError
from .container import engines
from .slurm import executor as slurm, job_array


def run_cell(spec: CellSpec) -> Record:
    """Runs one cell, here, in a container or on Slurm, and returns its record.

    A failure is not raised: `outcome` and `error` in the record have it. Only where no record can
    be written, as in a dry run, is JaxciError raised.
    """
    settings = None
    try:
        project, settings = spec.load()
        job_array.check_shards(spec.job, settings)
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
    if cell.goes_to_slurm:
        return slurm.run(cell, is_detected=is_detected)
    if not (spec.container or spec.dry_run):
        slurm.forget_shards(settings[declared.ARTIFACTS_DIR], str(cell.name))
    if _wants_container(cell) and not engines.is_inside(settings):
        from .container import executor as container

        return runs.of_cell(cell, container.run)
    with suppress(JaxciError):  # The run reports a faulty table, with a record.
        cell = replace(cell, settings=toolkit.located(cell.backend, settings))
    return runs.of_cell(cell, _run_here)


def _wants_container(cell: Cell) -> bool:
    return cell.settings[declared.RUN_DOCKER_CONTAINER] and not cell.spec.container


def _run_here(cell: Cell, context: Context, recorder: Recorder) -> None:
    if _wants_container(cell):
        context.journal.note("this is a container already, so no second one is started")
    pipeline.run(cell, context, recorder)


def refuse(spec: CellSpec, error: BaseException, settings: Settings | None = None) -> Record:
    """Leaves the record of a cell that cannot start."""
    if spec.dry_run:
        raise error
    environ = {**spec.environ, **spec.settings}
    suite = re.sub(r"[^\w-]", "", environ.get(declared.SUITE.name, ""))
    if suite == NO_SUITE:
        suite = ""
    python = spec.python or defaults.running_python()
    name = CellName(spec.job, python, spec.backend or "cpu", suite)
    # A suite's name may be the very fault, and no later run would replace a record under that.
    is_whole = spec.python and spec.backend and not suite
    record = runs.new_record(str(name) if is_whole else spec.job, spec.job, spec.backend)
    likely = [str(name)]
    if suite:
        likely.append(str(replace(name, job="run")))
    return runs.refused(record, Path(spec.project).resolve(), error, settings, likely, environ)
