"""Runs a cell on Slurm, or its shards as a job array. Each task leaves a record of its own."""

import os
import platform
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from jaxci.cell import runs
from jaxci.cell.cell import Cell
from jaxci.cell.context import Context
from jaxci.cell.spec import VARIABLE, CellSpec
from jaxci.config import Settings, declared
from jaxci.config.settings.envfile import Assignment
from jaxci.results import cases, record, recorder, summary
from jaxci.results.record import Record
from jaxci.results.recorder import Recorder
from jaxci.system import (
    JaxciError,
    Journal,
    Runner,
    SettingsError,
    SlurmError,
    bundled,
    console,
    files,
)
from . import jobs
from .jobs import SlurmJob, Task

_OF_THE_ARRAY = (declared.ARTIFACTS_DIR.name, declared.SLURM_SHARDS.name)
_QUEUED = "Slurm has not started this job"
_OUTPUT_BYTES = 4000
# Slurm's default MaxArraySize allows no more.
_MAX_SHARDS = 1000
# The annotations and the step summary are written here, from the records.
_OF_THE_CI_RUNNER = ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")


@dataclass(frozen=True)
class JobArray:
    """One task for each shard of a cell."""

    artifacts: Path
    shards: int

    @property
    def indices(self) -> range:
        return range(1, self.shards + 1)

    def folder(self, index: int) -> Path:
        name = f"shard-{index}-of-{self.shards}"
        return self.artifacts / name if self.shards > 1 else self.artifacts

    def settings(self, index: int) -> dict[str, Assignment]:
        """What differs in a task from what was asked for."""
        changed = {
            declared.SLURM.name: "0",
            declared.SLURM_SHARDS.name: "1",
            declared.ARTIFACTS_DIR.name: str(self.folder(index)),
        }
        changed |= {declared.SHARD.name: f"{index}/{self.shards}"} if self.shards > 1 else {}
        return {name: Assignment(value, "--slurm") for name, value in changed.items()}


def on_this_node(spec: CellSpec) -> CellSpec:
    """The spec of the task that this process is, from that of the whole array."""
    artifacts, shards = (spec.settings[name] for name in _OF_THE_ARRAY)
    changes = JobArray(Path(artifacts), int(shards)).settings(
        int(os.environ["SLURM_ARRAY_TASK_ID"])
    )
    host = {"node": platform.node(), "slurm_job": os.environ["SLURM_JOB_ID"]}
    if (nodes := os.environ.get("SLURM_JOB_NUM_NODES", "1")) != "1":
        host["nodes"] = nodes
    return replace(spec.with_settings(changes), host=host)


def forget_shards(artifacts: Path, session: str) -> None:
    """Removes an earlier array's records, which would count beside those of a later run."""
    for path in artifacts.glob(f"{recorder.SHARDS}/{session}/{recorder.RECORD}"):
        files.remove_tree(path.parent)
        if not recorder.runs_in(path.parents[1]):
            recorder.remove(path.parents[1])


def check_shards(job: str, settings: Settings) -> None:
    count, said = settings[declared.SLURM_SHARDS], settings.describe(declared.SLURM_SHARDS)
    is_array = job == "test" and settings[declared.SLURM]
    if not is_array and settings.values[declared.SLURM_SHARDS.name].origin == "--shards":
        raise SettingsError(
            "--shards makes a job array of a `test` cell, and needs --slurm",
            hint="`--shard I/N` runs one part of the tests here.",
        )
    if is_array and not 1 <= count <= _MAX_SHARDS:
        raise SettingsError(f"{said} is not from 1 to {_MAX_SHARDS:,}")
    if is_array and count > 1 and settings[declared.SHARD]:
        raise SettingsError(
            f"{said} runs every shard, and {settings.describe(declared.SHARD)} only one",
            hint="Leave one of the two out.",
        )
    if is_array and count > 1 and settings[declared.SAVE_DURATIONS]:
        raise SettingsError(
            "a shard that saved its durations would change how the later ones are cut",
            hint="Save them from a run with one shard.",
        )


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
        tests={key: sum(task.tests.get(key, 0) for task in found) for key in cases.OUTCOMES},
        failures=[case for task in found for case in task.failures],
        flaky=[case for task in found for case in task.flaky],
    )


def _run_array(cell: Cell, blank: Record, context: Context) -> list[Record]:
    settings, cache, journal = cell.settings, context.cache, context.journal
    shards = settings[declared.SLURM_SHARDS] if cell.spec.job == "test" else 1
    array = JobArray(settings[declared.ARTIFACTS_DIR], shards)
    fixed = zip(_OF_THE_ARRAY, (array.artifacts, shards), strict=True)
    spec = cell.spec.with_settings({name: Assignment(str(v), "--slurm") for name, v in fixed})
    runner = Runner(journal, _environment(settings), verbose=spec.verbose)
    with (
        cache.entry("arrays", [array.artifacts, blank.session]).locked(),
        cache.scratch("slurm") as scratch,
    ):
        if not journal.dry_run:
            _clear(array, blank)
        # Slurm reads a % in a file's name as a pattern.
        options = [f"--array=1-{shards}", f"--output={str(scratch).replace('%', '%%')}/%a"]
        options += _resources(cell)
        start = shlex.join(["exec", sys.executable, "-P", "-m", "jaxci.executors"])
        script = f"cd {shlex.quote(str(Path.cwd()))} && {start}"
        env = {"PYTHONPATH": str(bundled.PACKAGE.parent), VARIABLE: spec.to_json()}
        try:
            jobs.require(runner)
            with jobs.submitted(blank.session, script, options, settings, runner, env) as job:
                if journal.dry_run:
                    return [runs.as_dry_run(blank)]
                with journal.step("wait for the job"):
                    job.wait(lambda: job.has_ended)
        except SlurmError as error:
            if journal.dry_run:
                raise
            console.show_error(error)
            return [
                _verdict(array.folder(index) / blank.session) or _leave(array, index, blank, error)
                for index in array.indices
            ]
        return [_collect(array, index, blank, job, scratch) for index in array.indices]


def _resources(cell: Cell) -> list[str]:
    settings = cell.settings
    nodes = max(settings[declared.PROCESSES], 1) if cell.name.job in ("test", "run") else 1
    options = [f"--nodes={nodes}", "--ntasks-per-node=1" if nodes > 1 else "--ntasks=1"]
    # Slurm's default is one core, which every worker would have to share.
    options += [f"--cpus-per-task={workers}"] if (workers := settings[declared.WORKERS]) else []
    if cell.uses_device:
        gpus = jobs.gpus_of_step(cell.backend, settings[declared.ACCELERATOR_COUNT] or 1, settings)
        options += jobs.gpus_of_job(gpus, settings)
    return options


def _environment(settings: Settings) -> Mapping[str, str]:
    """The caller's own, since the node loads the env files again, as the machine that it is."""
    own = {k: v for k, v in settings.environ.items() if k.startswith(("SBATCH_", "SLURM_"))}
    return {k: v for k, v in os.environ.items() if k not in _OF_THE_CI_RUNNER} | own


def _clear(array: JobArray, blank: Record) -> None:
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
    changed = {k: {"value": v.value, "origin": v.origin} for k, v in array.settings(index).items()}
    made = msgspec.structs.replace(blank, settings=blank.settings | changed)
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
