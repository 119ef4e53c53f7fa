"""Leaves the record, the JUnit file and the log of a run, however it ends."""

import os
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from jaxci.system import JaxciError, Journal, TestsFailedError, console, files, from_os_error
from jaxci.system.locks import Lock
from jaxci.system.redaction import redact
from jaxci.system.signals import Superseded
from . import cases, coverage, junit, record, summary
from .cases import Case
from .coverage import Coverage
from .record import Record, StepRecord

RECORD, JUNIT, LOG = "record.json", "junit.xml", "log.txt"
CHANGES, DURATIONS, WHEELS = "changes.patch", "durations.json", "wheels"
COVERAGE = "coverage.json"
# The folders of a Slurm array's tasks, and within a record's folder those of a workload's runs.
SHARDS, TRAININGS = "shard-*-of-*", "run-[0-9]*/"
_LOCK = ".lock"
# The JUnit file has every failure's output. The record has it for this many.
_FAILURES_WITH_OUTPUT = 200
_UNFINISHED = "the run was killed, or has not ended yet"
# These say what was asked for and where, in the host's paths, and so outlast a container's record.
_OF_THE_HOST = (
    *("started", "project", "checkout", "container"),
    *("pytest_args", "caller_env", "settings"),
)


@dataclass
class Recorder:
    """A run in progress: its record so far, its journal and its tests' results."""

    record: Record
    journal: Journal
    cases: dict[str, Case] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)
    folder: Path | None = None
    adopted: Record | None = None
    coverage: Coverage | None = None
    wheels: list[Path] = field(default_factory=list)
    """Those that no index has. They are kept with the record of a run that does not pass."""

    def checkpoint(self) -> None:
        """Writes what is known so far, which is what stays if the run is killed outright."""
        if self.folder:
            _save(Recorder(self.record, Journal()), self.folder, JaxciError(_UNFINISHED))

    def adopt(self) -> None:
        """Takes the verdict from the record that a `nested` run has left, if that run ended."""
        with suppress(OSError, msgspec.DecodeError):
            if self.folder:
                found = msgspec.json.decode((self.folder / RECORD).read_bytes(), type=Record)
                if (found.error or {}).get("message") != _UNFINISHED:
                    self.adopted = found


@contextmanager
def recording(made: Record, artifacts: Path, *, nested: bool = False) -> Iterator[Recorder]:
    """Shows and records a user's error instead of raising it: `made.outcome` has the verdict.

    A `nested` run is in a container. The one on the host has the lock, and shows the summary.
    """
    redact.allow(made.session)
    folder = artifacts / made.session
    files.make_ignored_folder(artifacts)
    files.make_ignored_folder(folder)
    with Lock(folder / _LOCK) as lock:
        if not nested and not lock.try_acquire():
            console.say(f"  waiting for another run that writes to {console.short_path(folder)}")
            lock.acquire(lambda: None)
        made.started = datetime.now(UTC).isoformat(timespec="seconds")
        if not nested:
            # First, since the log may be what has filled the disk.
            with suppress(OSError):
                os.truncate(folder / LOG, 0)
            for name in (CHANGES, DURATIONS, COVERAGE):
                (folder / name).unlink(missing_ok=True)
        _replace_last_record(Recorder(made, Journal(), folder=folder), folder)
        log = (folder / LOG).open("a", encoding="utf-8", errors="replace")
        run = Recorder(made, Journal(log), folder=folder)
        error: JaxciError | None = None
        is_shown = not nested
        try:
            yield run
            made.outcome = "passed"
        except (JaxciError, OSError) as raised:
            error = raised if isinstance(raised, JaxciError) else from_os_error(raised)
            made.outcome = "failed" if isinstance(error, TestsFailedError) else "error"
        except KeyboardInterrupt as raised:
            error = JaxciError(f"interrupted by {str(raised) or 'SIGINT'}")
            is_shown &= not isinstance(raised, Superseded)
            raise
        except Exception as raised:
            error = JaxciError(
                f"a bug in jaxci: {raised!r}", hint="Please report it, with the log."
            )
            made.outcome = "error"
            run.journal.log(traceback.format_exc())
        finally:
            # On a full disk, the cause still has to reach the terminal.
            with suppress(OSError), log:
                if error:
                    run.journal.log(f"\nerror: {error.message}\n{error.hint}\n")
            try:
                if run.adopted:
                    error = _save_adopted(run, run.adopted, folder)
                else:
                    _save(run, folder, error)
                    _keep_wheels(run.wheels if error else [], folder / WHEELS)
            finally:
                if is_shown:
                    summary.show(made, error, folder / LOG)


def _replace_last_record(run: Recorder, folder: Path) -> None:
    """At once, so that a run that is killed outright does not leave the last one's green."""
    try:
        run.checkpoint()
    except OSError:
        # That takes no space, and a report names an empty record where it could miss a removed one.
        for name in (RECORD, JUNIT):
            with suppress(OSError):
                os.truncate(folder / name, 0)
        raise


def _save(run: Recorder, folder: Path, error: JaxciError | None) -> None:
    made = run.record
    results = list(run.cases.values())
    made.seconds = round(time.monotonic() - run.began, 3)
    made.error = None
    if error:
        made.error = {"message": error.message, "hint": error.hint}
        if error.output:
            made.error["output"] = error.output
    made.tests = cases.count(results)
    made.carried_over = dict(Counter(case.carried_from for case in results if case.carried_from))
    made.flaky = [case for case in results if case.is_flaky]
    bad = [case for case in results if case.is_bad]
    without_output = [replace(case, output="") for case in bad[_FAILURES_WITH_OUTPUT:]]
    made.failures = bad[:_FAILURES_WITH_OUTPUT] + without_output
    made.notes = run.journal.notes
    made.steps = _steps(run)
    if error and not made.failures:
        # A reader of the JUnit file alone must not see green either.
        results.append(Case(f"jaxci::{made.session}", "failed", 0, error.message, error.output))
    if run.coverage:
        coverage.write(run.coverage, folder / COVERAGE)
    junit.write(folder / JUNIT, made.session, results)
    record.write(made, folder / RECORD)


def _keep_wheels(wheels: Sequence[Path], folder: Path) -> None:
    # A replay can build them again, so a full disk must not hide the run's own error.
    with suppress(OSError):
        for old in set(folder.glob("*.whl")) - set(wheels):
            old.unlink()
        for wheel in (wheel for wheel in wheels if wheel.parent != folder):
            folder.mkdir(exist_ok=True)
            files.link_or_copy(wheel, folder / wheel.name)
        folder.rmdir()


def _save_adopted(run: Recorder, inner: Record, folder: Path) -> JaxciError | None:
    """Joins the two records, and returns the inner run's error. Its JUnit file stays."""
    made = run.record
    for name in set(Record.__struct_fields__) - set(_OF_THE_HOST):
        setattr(made, name, getattr(inner, name))
    made.seconds = round(time.monotonic() - run.began, 3)
    lead = max(made.seconds - inner.seconds, 0)
    later = [replace(step, offset=round(step.offset + lead, 3)) for step in inner.steps]
    made.steps = [*_steps(run), *later]
    made.notes = [*run.journal.notes, *inner.notes]
    record.write(made, folder / RECORD)
    return error_of(made)


def error_of(made: Record) -> JaxciError | None:
    said = made.error or {}
    hint, output = said.get("hint", ""), said.get("output", "")
    return JaxciError(said.get("message", ""), hint=hint, output=output) if said else None


def _steps(run: Recorder) -> list[StepRecord]:
    steps = []
    for step in run.journal.steps:
        seconds = round(step.seconds, 3)
        offset = round(step.began - run.began, 3)
        steps.append(StepRecord(step.name, step.outcome, seconds, step.cached, offset, step.detail))
    return steps


def runs_in(artifacts: Path) -> list[Path]:
    found = [*artifacts.glob(f"*/{RECORD}"), *artifacts.glob(f"{SHARDS}/*/{RECORD}")]
    return [path.parent for path in sorted(found) if path.with_name(_LOCK).exists()]


def remove(artifacts: Path) -> list[Path]:
    """Removes what runs have left in `artifacts`, and nothing else. Returns their folders."""
    removed = [folder for folder in runs_in(artifacts) if remove_run(folder)]
    _remove_if_empty(artifacts)
    return removed


def remove_run(folder: Path) -> bool:
    """Unless it is still going on."""
    if not (folder / _LOCK).exists():
        return False
    with Lock(folder / _LOCK) as lock:
        if not lock.try_acquire():
            return False
        _keep_wheels([], folder / WHEELS)
        for name in (RECORD, JUNIT, LOG, CHANGES, DURATIONS, COVERAGE, _LOCK):
            (folder / name).unlink(missing_ok=True)
        for training in folder.glob(TRAININGS):
            files.remove_tree(training)
        _remove_if_empty(folder)
        _remove_if_empty(folder.parent)
        return True


def _remove_if_empty(folder: Path) -> None:
    if files.is_ignored_folder(folder) and len(list(folder.iterdir())) == 1:
        files.remove_tree(folder)
