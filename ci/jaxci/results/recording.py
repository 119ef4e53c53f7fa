"""Leaves the record, the JUnit file and the log of a run, however it ends."""

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from jaxci.results import cases, junit, record, summary
from jaxci.results.cases import Case
from jaxci.results.record import Record, StepRecord
from jaxci.system import console, files
from jaxci.system.errors import JaxciError, TestsFailedError, from_os_error
from jaxci.system.journal import Journal
from jaxci.system.locks import Lock

RECORD, JUNIT, LOG = "record.json", "junit.xml", "log.txt"
_LOCK = ".lock"
# The JUnit file has every failure's output. The record has it for this many.
_FAILURES_WITH_OUTPUT = 200


@dataclass
class Recording:
    record: Record
    journal: Journal
    cases: dict[str, Case] = field(default_factory=dict)
    began: float = field(default_factory=time.monotonic)


@contextmanager
def recording(made: Record, artifacts: Path) -> Iterator[Recording]:
    """Shows and records a user's error instead of raising it: `made.outcome` has the verdict."""
    folder = artifacts / made.session
    files.make_ignored_folder(artifacts)
    files.make_ignored_folder(folder)
    with Lock(folder / _LOCK) as lock:
        if not lock.try_acquire():
            console.say(f"  waiting for another run that writes to {console.short_path(folder)}")
            lock.acquire(lambda: None)
        made.started = datetime.now(UTC).isoformat(timespec="seconds")
        # At once, so that a run that is killed outright does not leave the last one's green.
        unfinished = Recording(made, Journal())
        _save(unfinished, folder, JaxciError("the run was killed, or has not ended yet"))
        log = (folder / LOG).open("w", encoding="utf-8", errors="replace")
        run = Recording(made, Journal(log))
        error: JaxciError | None = None
        try:
            yield run
            made.outcome = "passed"
        except (JaxciError, OSError) as raised:
            error = raised if isinstance(raised, JaxciError) else from_os_error(raised)
            made.outcome = "failed" if isinstance(error, TestsFailedError) else "error"
        except KeyboardInterrupt as raised:
            error = JaxciError(f"interrupted by {str(raised) or 'SIGINT'}")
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
                _save(run, folder, error)
            finally:
                summary.show(made, error, folder / LOG)


def _save(run: Recording, folder: Path, error: JaxciError | None) -> None:
    made, results = run.record, list(run.cases.values())
    made.seconds = round(time.monotonic() - run.began, 3)
    made.error = {"message": error.message, "hint": error.hint} if error else None
    made.tests = cases.count(results)
    made.flaky = [case for case in results if case.is_flaky]
    made.failures = [
        case if index < _FAILURES_WITH_OUTPUT else msgspec.structs.replace(case, output="")
        for index, case in enumerate(case for case in results if case.is_bad)
    ]
    made.notes = run.journal.notes
    made.steps = [
        StepRecord(
            s.name,
            s.outcome,
            round(s.seconds, 3),
            s.cached,
            round(s.began - run.began, 3),
            s.detail,
        )
        for s in run.journal.steps
    ]
    if error and not made.failures:
        # A reader of the JUnit file alone must not see green either.
        results.append(Case(f"jaxci::{made.session}", "failed", 0, error.message, error.output))
    junit.write(folder / JUNIT, made.session, results)
    record.write(made, folder / RECORD)


def runs_in(artifacts: Path) -> list[Path]:
    return [p.parent for p in sorted(artifacts.glob(f"*/{RECORD}")) if p.with_name(_LOCK).exists()]


def remove(artifacts: Path) -> list[Path]:
    """Removes what runs have left in `artifacts`, and nothing else. Returns their folders."""
    removed = []
    for folder in runs_in(artifacts):
        with Lock(folder / _LOCK) as lock:
            if lock.try_acquire():
                for name in (RECORD, JUNIT, LOG, _LOCK):
                    (folder / name).unlink(missing_ok=True)
                _remove_if_empty(folder)
                removed.append(folder)
    _remove_if_empty(artifacts)
    return removed


def _remove_if_empty(folder: Path) -> None:
    if files.is_ignored_folder(folder) and len(list(folder.iterdir())) == 1:
        files.remove_tree(folder)
