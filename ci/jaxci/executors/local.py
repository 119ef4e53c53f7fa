"""Runs a cell in this process."""

from contextlib import suppress
from dataclasses import replace

from jaxci.cell import pipeline, runs, toolkit
from jaxci.cell.cell import Cell
from jaxci.cell.context import Context
from jaxci.config import declared
from jaxci.results.record import Record
from jaxci.results.recorder import Recorder
from jaxci.system import JaxciError


def run(cell: Cell) -> Record:
    with suppress(JaxciError):  # The run reports a faulty table, with a record.
        cell = replace(cell, settings=toolkit.located(cell.backend, cell.settings))
    return runs.of_cell(cell, _run)


def _run(cell: Cell, context: Context, recorder: Recorder) -> None:
    if cell.settings[declared.RUN_DOCKER_CONTAINER] and not cell.spec.container:
        context.journal.note("this is a container already, so no second one is started")
    pipeline.run(cell, context, recorder)
