"""Turns pytest's several reports about a test into one result."""

import os
import re
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from . import imports
from .events import EventWriter
from .known_failures import KnownFailures, has_failed
from .protocol import Began, CaseReport, Ended, Problem, Result, SessionFacts
from .selection import Selection

_LONGEST_OUTPUT = 64 << 10
_LONGEST_MESSAGE = 1000
# Pytest's paths are relative to the folder that it started in.
_START = Path.cwd()


class _WatchedStatus(int):
    """Any status that a plugin sets is another object, even if it is the same number."""


class Reporter:
    def __init__(
        self, events: EventWriter, selection: Selection, known: KnownFailures, *, retries: int
    ) -> None:
        self._known = known
        self._retries = retries
        self._events = events
        self._selection = selection
        self._reports: list[pytest.TestReport] | None = None
        self._failures = 0

    def failed_to_start(self, error: BaseException) -> None:
        """Names a conftest that cannot be imported, which pytest calls a usage error."""
        if type(error).__name__ == "ConftestImportFailure" and (cause := error.__context__):
            name = os.path.relpath(error.path)  # type: ignore[attr-defined]
            said = f"{type(cause).__name__}: {cause}".partition("\n")[0]
            self._events.send(Problem(_printable(f"{name} could not be imported ({said})")))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if isinstance(excinfo.value, pytest.exit.Exception):
            reason = _printable(str(excinfo.value.msg)) or "no reason was given"
            self._events.send(SessionFacts(stopped=reason))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._failures += report.failed

    @pytest.hookimpl(hookwrapper=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, None]:
        """Notices that a plugin may have its own reason to fail the run."""
        status = session.exitstatus
        if not (self._retries and status):
            yield
            return
        watched = session.exitstatus = _WatchedStatus(status)
        yield
        is_unchanged = session.exitstatus is watched
        # pytest-cov counts its threshold as a failed test. Others set the status.
        if session.testsfailed > self._failures or (session.exitstatus and not is_unchanged):
            self._events.send(SessionFacts(judges_the_whole=True))
        if is_unchanged:
            session.exitstatus = status

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        is_file = isinstance(collector, pytest.File)
        if is_file:
            self._events.send(Began(collector.nodeid))
        outcome = yield
        if is_file:
            self._events.send(Ended())
        report = outcome.get_result() if outcome.excinfo is None else None
        skipped = report and report.skipped and self._selection.reports_skipped(collector.nodeid)
        if report and (report.failed or skipped):
            self._events.send(Result(_case(collector.nodeid or ".", [report]), False))
            self._known.excuse_file(report)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        if self._selection.has_crashed(item.nodeid):
            yield
            return
        self._events.send(Began(item.nodeid))
        reports = self._reports = []
        outcome = yield
        self._reports = None
        # With pytest.exit() or Ctrl-C in the middle of it, a test has no result but a failure.
        # Nor has it under --setup-only, which passes everything but the call.
        is_whole = outcome.excinfo is None and any(r.when == "call" or r.skipped for r in reports)
        failure = next(filter(has_failed, reports), None)
        if is_whole or failure:
            crash = getattr(failure and failure.longrepr, "reprcrash", None)
            place = f"{crash.path}:{crash.lineno}" if crash else ""
            self._events.send(Result(_case(item.nodeid, reports), True, place))
        else:
            self._events.send(Ended())

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failures += report.failed
        if self._reports is not None:
            self._reports.append(report)


def _case(nodeid: str, reports: Sequence[Any]) -> CaseReport:
    case: CaseReport = {"id": nodeid, "outcome": "passed"}
    # A subtest's report has a `context`. Its time is part of the test's, and its skip is not.
    whole = [report for report in reports if not hasattr(report, "context")]
    case["seconds"] = round(sum(getattr(report, "duration", 0) for report in whole), 4)
    if failed := list(filter(has_failed, reports)):
        case |= _failure(nodeid, failed, reports[-1])
    elif skipped := [report for report in whole if report.skipped]:
        case |= {"outcome": "skipped", "message": _reason(skipped[0])[:_LONGEST_MESSAGE]}
    # pytest-rerunfailures, where a project uses it, marks the tries that it discards.
    if discarded := [report for report in reports if report.outcome == "rerun"]:
        case["earlier"] = [_failure(nodeid, [r], r) for r in discarded]
    return case


def _failure(nodeid: str, failed: Sequence[Any], last: Any) -> CaseReport:
    parts = [_text(report) for report in failed]
    parts += [f"--- {title} ---\n{text}" for title, text in last.sections]
    crash = getattr(failed[0].longrepr, "reprcrash", None)
    message = crash.message if crash else parts[0].strip().rpartition("\n")[2].removeprefix("E ")
    line = (getattr(failed[0], "location", None) or (None, None))[1]
    return {
        "id": nodeid,
        "outcome": "failed",
        "message": _printable(message.strip()[:_LONGEST_MESSAGE]),
        "output": _printable(_abridged(_with_source_paths("\n".join(parts)))),
        "line": 0 if line is None else line + 1,
    }


def _text(report: Any) -> str:
    text: str = report.longreprtext
    if text.startswith(("def ", "async def ", "@")):
        # Pytest has stripped the indent from the first line of source.
        text = f"    {text}"
    # The heading of a subtest's report says which one it is.
    return f"{report.head_line}\n{text}" if hasattr(report, "context") else text


def _with_source_paths(traceback: str) -> str:
    """The tests ran the installed copy, and the file to open and edit is the project's."""
    guard = imports.install()
    if guard is None:
        return traceback
    for installed, source in guard.installed_copies():
        shown = os.path.relpath(source, _START)
        for spelt in (os.path.relpath(installed, _START), str(installed)):
            # As pytest writes a place, or as Python does.
            place = rf'(?m)(^|(?<=File ")){re.escape(spelt)}(?=[/:"])'
            traceback = re.sub(place, shown.replace("\\", r"\\"), traceback)
    return traceback


def _reason(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail}".rstrip(": ")
    is_skip = isinstance(report.longrepr, tuple)
    return _printable(str(report.longrepr[2] if is_skip else "")).removeprefix("Skipped: ")


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _abridged(text: str) -> str:
    if len(text) <= _LONGEST_OUTPUT:
        return text
    half = _LONGEST_OUTPUT // 2
    return f"{text[:half]}\n[jaxci left out {len(text) - 2 * half:,} characters]\n{text[-half:]}"
