"""Runs a cell in this process."""

from jaxci.cell import pipeline, runs
from jaxci.cell.cell import Cell
from jaxci.cell.context import Context
from jaxci.config import declared
from jaxci.results.record import Record
from jaxci.results.recorder import Recorder


def run(cell: Cell) -> Record:
    return runs.of_cell(cell, _run)


def _run(cell: Cell, context: Context, recorder: Recorder) -> None:
    if cell.settings[declared.RUN_DOCKER_CONTAINER] and not cell.spec.container:
        context.journal.note("this is a container already, so no second one is started")
    pipeline.run(cell, context, recorder)
