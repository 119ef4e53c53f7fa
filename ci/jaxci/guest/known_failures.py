"""Has pytest take a known failure for an expected one.

Its exit status, `--maxfail` and its plugins' thresholds then judge the other tests as usual.
"""

from collections.abc import Generator
from typing import Any

import pytest

from .id_patterns import IdPatterns
from .protocol import PytestPlan

_EXCUSED = "jaxci_excused"
_REASON = "a known failure"


def has_failed(report: Any) -> bool:
    return report.failed or hasattr(report, _EXCUSED)


class KnownFailures:
    def __init__(self, plan: PytestPlan) -> None:
        self._excused = IdPatterns(plan.known_failures)
        self._skipped = IdPatterns(plan.skipped_failures)

    def excuse_file(self, report: pytest.CollectReport) -> None:
        if report.failed and self._excused.covering(report.nodeid):
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, _REASON)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> None:
        """A file that is skipped as a whole is not imported, since that may be what crashes."""
        if isinstance(collector, pytest.File) and self._skipped.covering(collector.nodeid):
            collector.collect = lambda: pytest.skip(_REASON)  # type: ignore[method-assign]

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if self._skipped.covering(item.nodeid):
            item.add_marker(pytest.mark.skip(_REASON))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        outcome = yield
        if outcome.excinfo is None:
            self._excuse(outcome.get_result())

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, report: pytest.TestReport) -> None:
        self._excuse(report)

    def _excuse(self, report: pytest.TestReport) -> None:
        if report.failed and self._excused.covering(report.nodeid):
            report.outcome = "skipped"
            vars(report).update({"wasxfail": _REASON, _EXCUSED: True})
