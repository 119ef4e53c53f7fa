"""A cell on Slurm, or its shards as a job array. Each runs jaxci again, and leaves a record."""

import json
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import msgspec

from jaxci import pipeline
from jaxci.containers.handoff import Request
from jaxci.projects.model import Cell, Project
from jaxci.results import cases, record, recording, summary
from jaxci.results.record import Record
from jaxci.results.recording import Recording
from jaxci.settings import declared
from jaxci.settings.envfile import Assignment
from jaxci.settings.values import Settings
from jaxci.slurm import jobs
from jaxci.slurm.jobs import Job, Task
from jaxci.system import bundled, console, files
from jaxci.system.cache import Cache
from jaxci.system.errors import JaxciError, SettingsError, SlurmError
from jaxci.system.journal import Journal
from jaxci.system.runner import Runner

VARIABLE = "_JAXCI_SLURM_HANDOFF"
_ENTRY = "from jaxci.sessions.cells import run_on_node; run_on_node()"
_QUEUED = "Slurm has not started this job"
_OUTPUT_BYTES = 4000
# Slurm's default MaxArraySize allows no more.
_MOST_SHARDS = 1000
# The annotations and the step summary are written here, from the records.
_OF_THE_CI_RUNNER = ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")


@dataclass(frozen=True)
class Handoff:
    request: Request
    pytest_args: list[str]
    folders: list[str]
    """Where the user was, and the project that the noxfile names."""
    artifacts: str
    shards: int

    def settings(self, index: int) -> dict[str, Assignment]:
        """What differs on the node from what was asked for."""
        changed = {
            declared.SLURM.name: "0",
            declared.SLURM_SHARDS.name: "1",
            declared.ARTIFACTS_DIR.name: str(self.folder(index)),
        }
        changed |= {declared.SHARD.name: f"{index}/{self.shards}"} if self.shards > 1 else {}
        return {name: Assignment(value, "--slurm") for name, value in changed.items()}

    def folder(self, index: int) -> Path:
        return Path(self.artifacts, f"shard-{index}-of-{self.shards}" * (self.shards > 1))


def forget_shards(artifacts: Path, session: str) -> None:
    """An earlier array's records would count beside those of a later run."""
    for path in artifacts.glob(f"{recording.SHARDS}/{session}/{recording.RECORD}"):
        files.remove_tree(path.parent)
        if not recording.runs_in(path.parents[1]):
            recording.remove(path.parents[1])


def check_shards(job: str, settings: Settings) -> None:
    count, said = settings[declared.SLURM_SHARDS], settings.describe(declared.SLURM_SHARDS)
    is_array = job == "test" and settings[declared.SLURM]
    if not is_array and settings.values[declared.SLURM_SHARDS.name].origin == "--shards":
        raise SettingsError(
            "--shards makes a job array of a `test` cell, and needs --slurm",
            hint="`--shard I/N` runs one part of the tests here.",
        )
    if is_array and not 1 <= count <= _MOST_SHARDS:
        raise SettingsError(f"{said} is not from 1 to {_MOST_SHARDS:,}")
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


def run(
    request: Request,
    folders: Sequence[Path],
    blank: Record,
    project: Project,
    settings: Settings,
    journal: Journal,
) -> bool:
    """Returns whether every task passed. `blank` is the record that each starts from."""
    shards = settings[declared.SLURM_SHARDS] if request.job == "test" else 1
    artifacts = str(settings[declared.ARTIFACTS_DIR])
    told = Handoff(request, blank.pytest_args, [*map(str, folders)], artifacts, shards)
    runner = Runner(journal, _environment(settings), verbose=request.verbose)
    indices = range(1, told.shards + 1)
    with (
        Cache(settings[declared.CACHE_DIR], journal) as cache,
        cache.entry("arrays", [told.artifacts, blank.session]).locked(),
        cache.scratch("slurm") as scratch,
    ):
        if not journal.dry_run:
            _clear(told, blank)
        # Slurm reads a % in a file's name as a pattern.
        options = [f"--array=1-{told.shards}", f"--output={str(scratch).replace('%', '%%')}/%a"]
        options += ["--nodes=1", "--ntasks=1", *_resources(request, project, settings)]
        script = shlex.join(["exec", sys.executable, "-P", "-c", _ENTRY])
        env = {"PYTHONPATH": str(bundled.PACKAGE.parent), VARIABLE: json.dumps(asdict(told))}
        try:
            jobs.require(runner)
            with jobs.submitted(blank.session, script, options, settings, runner, env) as job:
                if journal.dry_run:
                    return True
                with journal.step("wait for the job"):
                    job.wait(lambda: job.has_ended)
        except SlurmError as error:
            for index in () if journal.dry_run else indices:
                if not _verdict(told.folder(index) / blank.session):
                    _leave(told, index, blank, error)
            raise
        passed = [_collect(told, index, blank, job, scratch) for index in indices]
    return all(passed)


def _resources(request: Request, project: Project, settings: Settings) -> list[str]:
    # Slurm's default is one core, which every worker would have to share.
    options = [f"--cpus-per-task={workers}"] if (workers := settings[declared.WORKERS]) else []
    if pipeline.uses_device(Cell(request.job, request.python, request.backend), project, settings):
        backend = project.backend(request.backend, settings, request.job)
        gpus = jobs.gpus_of_step(backend, settings[declared.ACCELERATOR_COUNT] or 1, settings)
        options += jobs.gpus_of_job(gpus, settings)
    return options


def _environment(settings: Settings) -> Mapping[str, str]:
    """The caller's own, since the node loads the env files again, as the machine that it is."""
    own = {k: v for k, v in settings.environ.items() if k.startswith(("SBATCH_", "SLURM_"))}
    return {k: v for k, v in os.environ.items() if k not in _OF_THE_CI_RUNNER} | own


def _clear(told: Handoff, blank: Record) -> None:
    artifacts = Path(told.artifacts)
    files.make_ignored_folder(artifacts)
    forget_shards(artifacts, blank.session)
    if told.shards > 1:
        files.remove_tree(artifacts / blank.session)
    for index in range(1, told.shards + 1):
        folder = told.folder(index) / blank.session
        files.remove_tree(folder)
        waiting = _leave(told, index, blank, SlurmError(_QUEUED))
        waiting.outcome = "interrupted"
        record.write(waiting, folder / recording.RECORD)


def _leave(told: Handoff, index: int, blank: Record, error: JaxciError) -> Record:
    """Writes the record of a task that has left none, and shows nothing."""
    changed = {k: {"value": v.value, "origin": v.origin} for k, v in told.settings(index).items()}
    made = msgspec.structs.replace(blank, settings=blank.settings | changed)
    with recording.recording(made, told.folder(index), nested=True) as run:
        run.journal.log(error.output)
        raise SlurmError(error.message, hint=error.hint)
    return made


def _verdict(folder: Path) -> Record | None:
    """The record that the task wrote as it ended, if it got that far."""
    with suppress(OSError):
        # Listing the folder makes NFS look at it again.
        list(folder.iterdir())
    run = Recording(Record(session=folder.name), Journal(), folder=folder)
    run.adopt()
    found = run.adopted
    return found if found and (found.error or {}).get("message") != _QUEUED else None


def _collect(told: Handoff, index: int, blank: Record, job: Job, scratch: Path) -> bool:
    folder = told.folder(index) / blank.session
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
        found = _leave(told, index, blank, error)
    elif (error := recording.error_of(found)) and found.outcome == "interrupted":
        error.message += f" (Slurm: {task.state})"
    passed = found.outcome == "passed"
    mark = console.paint("✓", "green") if passed else console.paint("✗", "red")
    name = f"shard {index}/{told.shards}" if told.shards > 1 else blank.session
    counts = f"{cases.in_words(found.tests)} " * any(found.tests.values())
    where = f"on {task.nodes}" * bool(task.nodes)
    console.say(f"  {mark} {name:<22}{console.duration(found.seconds):>8}  {counts}{where}")
    summary.show(found, error, folder / recording.LOG)
    return passed
