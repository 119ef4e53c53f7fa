"""`run_cell`: loads a spec, and hands it to the executor that its settings choose."""

from pathlib import Path

from jaxci.cell import defaults, runs
from jaxci.cell.cell import Cell
from jaxci.cell.spec import CellSpec
from jaxci.config import CellName, Settings, declared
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
    artifacts = settings[declared.ARTIFACTS_DIR]
    if not spec.dry_run and _name_of(spec) == spec.job:
        recorder.remove_run(artifacts / spec.job)
    if cell.goes_to_slurm:
        return slurm.run(cell, is_detected=not spec.backend)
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
    likely = CellName(spec.job, spec.python or defaults.running_python(), spec.backend or "cpu")
    record = runs.new_record(_name_of(spec), spec.job, spec.backend)
    folder, environ = Path(spec.project).resolve(), {**spec.environ, **spec.settings}
    return runs.refused(record, folder, error, settings, str(likely), environ)


def _name_of(spec: CellSpec) -> str:
    """Its job alone, where the Python or the backend is still to be worked out."""
    is_whole = spec.python and spec.backend
    return str(CellName(spec.job, spec.python, spec.backend)) if is_whole else spec.job
