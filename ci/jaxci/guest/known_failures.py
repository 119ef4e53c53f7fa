"""Has pytest take a known failure for an expected one.

Its exit status, `--maxfail` and its plugins' thresholds then judge the other tests as usual.
"""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .events import EventWriter
from .id_patterns import IdPatterns
from .protocol import Excusable, PytestPlan

_EXCUSED = "jaxci_excused"
_REASON = "a known failure"


def has_failed(report: Any) -> bool:
    return report.failed or hasattr(report, _EXCUSED)


class KnownFailures:
    def __init__(self, plan: PytestPlan, events: EventWriter) -> None:
        self._excused = IdPatterns(plan.known_failures)
        self._skipped = IdPatterns(plan.skipped_failures)
        self._events = events
        self._has_retries = bool(plan.retries)

    def excuse_file(self, report: pytest.CollectReport) -> None:
        if report.failed and self._excused.covering(report.nodeid):
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, _REASON)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        """What is skipped as a whole is not imported, since that may be what crashes."""
        name = collector.nodeid
        if "::" in name or not self._skipped.covering(name) or _is_entered(collector):
            return None
        return pytest.CollectReport(name, "skipped", (name, 0, _REASON), [])

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if self._skipped.covering(item.nodeid):
            item.add_marker(pytest.mark.skip(_REASON))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, None]:
        """The fixtures that other tests have used end here too, so nothing of it is excused."""
        if not (self._has_retries or self._excused.covering(item.nodeid)):
            yield
            return
        self._events.send(Excusable(False))
        yield
        self._events.send(Excusable(True))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        outcome = yield
        report = outcome.get_result() if outcome.excinfo is None else None
        if not (report and report.failed):
            return
        is_known = self._excused.covering(report.nodeid)
        if report.when == "teardown" and (is_known or self._has_retries):
            self._events.send(Excusable(False))
        elif is_known:
            report.outcome = "skipped"
            vars(report).update({"wasxfail": _REASON, _EXCUSED: True})


def _is_entered(collector: pytest.Collector) -> bool:
    """Whether an argument names something within it, which pytest must then be able to find."""
    config = collector.config
    for arg in config.args:
        name, separator, _ = arg.partition("::")
        path = Path(os.path.normpath(config.invocation_params.dir / name))
        if collector.path in path.parents or (separator and path == collector.path):
            return True
    return False
