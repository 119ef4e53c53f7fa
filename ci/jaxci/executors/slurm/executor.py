"""Runs a cell on Slurm, or its shards as a job array. Each task leaves a record of its own."""

import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from jaxci.cell import runs
from jaxci.cell.cell import Cell
from jaxci.cell.context import Context
from jaxci.cell.spec import VARIABLE
from jaxci.config import Settings, declared
from jaxci.results import cases, known_failures, record, recorder, summary
from jaxci.results.record import Record
from jaxci.results.recorder import Recorder
from jaxci.system import JaxciError, Journal, Runner, SlurmError, bundled, console, files
from . import jobs
from .job_array import JobArray
from .jobs import SlurmJob, Task

_QUEUED = "Slurm has not started this job"
_OUTPUT_BYTES = 4000
# The annotations and the step summary are written here, from the records.
_OF_THE_CI_RUNNER = ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")


def forget_shards(artifacts: Path, session: str) -> None:
    """Removes an earlier array's records, which would count beside those of a later run."""
    for path in artifacts.glob(f"{recorder.SHARDS}/{session}/{recorder.RECORD}"):
        files.remove_tree(path.parent)
        if not recorder.runs_in(path.parents[1]):
            recorder.remove(path.parents[1])


def run(cell: Cell, *, is_detected: bool) -> Record:
    """The record of the one task or, for several, that of a failed one with the tests of all."""
    blank, journal = runs.record_of(cell), Journal(dry_run=cell.spec.dry_run)
    console.say(console.paint(blank.session, "bold"))
    runs.say_what_is_tested(cell, journal)
    if is_detected:
        journal.note(f"{cell.spec.backend} is what this machine has, whatever the nodes have")
    try:
        with Context.open(cell.settings, journal) as context:
            found = _run_array(cell, blank, context)
    except OSError as error:
        return runs.refused(blank, cell.project.home, error, cell.settings)
    if len(found) == 1:
        return found[0]
    return msgspec.structs.replace(
        next((task for task in found if task.outcome != "passed"), found[0]),
        shard=None,
        tests=cases.total(task.tests for task in found),
        failures=[case for task in found for case in task.failures],
        known_failures=known_failures.combined(e for task in found for e in task.known_failures),
        flaky=[case for task in found for case in task.flaky],
    )


def _run_array(cell: Cell, blank: Record, context: Context) -> list[Record]:
    settings, cache, journal = cell.settings, context.cache, context.journal
    shards = settings[declared.SLURM_SHARDS] if cell.spec.job == "test" else 1
    array = JobArray(settings[declared.ARTIFACTS_DIR], shards)
    spec = cell.spec.with_settings(array.settings())
    env = {"PYTHONPATH": str(bundled.PACKAGE.parent), VARIABLE: spec.to_json()}
    start = shlex.join(["exec", sys.executable, "-P", "-m", "jaxci.executors"])
    script = f"cd {shlex.quote(str(Path.cwd()))} && {start}"
    runner = Runner(journal, _environment(settings), verbose=spec.verbose)
    with (
        cache.entry("arrays", [array.artifacts, blank.session]).locked(),
        cache.scratch("slurm") as scratch,
    ):
        if not journal.dry_run:
            _mark_as_queued(array, blank)
        options = array.options(cell, scratch)
        try:
            jobs.require(runner)
            with jobs.submitted(blank.session, script, options, settings, runner, env) as job:
                if journal.dry_run:
                    return [runs.as_dry_run(blank)]
                with journal.step("wait for the job"):
                    job.wait(lambda: job.has_ended)
        except SlurmError as error:
            console.show_error(error)
            return [
                _verdict(array.folder(index) / blank.session) or _leave(array, index, blank, error)
                for index in array.indices
            ]
        return [_collect(array, index, blank, job, scratch) for index in array.indices]


def _environment(settings: Settings) -> Mapping[str, str]:
    """The caller's own, since the node loads the env files again, as the machine that it is."""
    own = {k: v for k, v in settings.environ.items() if k.startswith(("SBATCH_", "SLURM_"))}
    return {k: v for k, v in os.environ.items() if k not in _OF_THE_CI_RUNNER} | own


def _mark_as_queued(array: JobArray, blank: Record) -> None:
    """Replaces earlier runs' records, so that a task that never starts leaves no pass."""
    artifacts = array.artifacts
    files.make_ignored_folder(artifacts)
    forget_shards(artifacts, blank.session)
    if array.shards > 1:
        files.remove_tree(artifacts / blank.session)
    for index in array.indices:
        folder = array.folder(index) / blank.session
        files.remove_tree(folder)
        waiting = _leave(array, index, blank, SlurmError(_QUEUED))
        waiting.outcome = "interrupted"
        record.write(waiting, folder / recorder.RECORD)


def _leave(array: JobArray, index: int, blank: Record, error: JaxciError) -> Record:
    """Writes the record of a task that has left none, and shows nothing."""
    made = msgspec.structs.replace(blank, settings=dict(blank.settings))
    for name, given in array.task_settings(index).items():
        made.settings[name] = {"value": given.value, "origin": given.origin}
    with recorder.recording(made, array.folder(index), nested=True) as run:
        run.journal.log(error.output)
        raise SlurmError(error.message, hint=error.hint)
    return made


def _verdict(folder: Path) -> Record | None:
    """The record that the task wrote as it ended, if it got that far."""
    with suppress(OSError):
        # Listing the folder makes NFS look at it again.
        list(folder.iterdir())
    run = Recorder(Record(session=folder.name), Journal(), folder=folder)
    run.adopt()
    found = run.adopted
    return found if found and (found.error or {}).get("message") != _QUEUED else None


def _collect(array: JobArray, index: int, blank: Record, job: SlurmJob, scratch: Path) -> Record:
    folder = array.folder(index) / blank.session
    task = job.tasks.get(str(index), Task(jobs.FORGOTTEN))
    found = _verdict(folder)
    error: JaxciError | None = None
    if found is None:
        output = files.read_end(scratch / str(index), _OUTPUT_BYTES)
        hint = "JAXCI_SLURM_ARGS can give it more --time or --mem."
        if not output:
            hint = "The nodes must see the project, jaxci and its cache under the same paths."
        message = f"Slurm job {job.id}_{index} ended ({task.state}) without a result"
        error = SlurmError(message, hint=hint, output=output)
        found = _leave(array, index, blank, error)
    elif (error := recorder.error_of(found)) and found.outcome == "interrupted":
        error.message += f" (Slurm: {task.state})"
    passed = found.outcome == "passed"
    mark = console.paint("✓", "green") if passed else console.paint("✗", "red")
    name = f"shard {index}/{array.shards}" if array.shards > 1 else blank.session
    counts = f"{cases.in_words(found.tests)} " if any(found.tests.values()) else ""
    where = f"on {task.nodes}" if task.nodes else ""
    console.say(f"  {mark} {name:<22}{console.duration(found.seconds):>8}  {counts}{where}")
    summary.show(found, error, folder / recorder.LOG)
    return found
