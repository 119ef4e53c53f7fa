"""Finds the test files from which no other file takes anything, as pytest collects them all."""

import sys
from pathlib import Path

import pytest

from .usage import UsageTracker


class LoneFiles:
    """A file is lone if its code ran only for its own collection, with no other of the project.

    Each one is taken out of `sys.modules` afterwards, so whoever wants it has to run it again.
    """

    def __init__(self, tracker: UsageTracker) -> None:
        self._tracker = tracker
        self._path: Path | None = None
        self._seen = 0
        self._lone: set[str] = set()
        self._shared: set[str] = set()

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if collector.path != self._path:
            self._move_to(collector.path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        self._move_to(None)

    def paths(self) -> list[str]:
        self._move_to(None)
        return sorted(self._lone - self._shared)

    def _move_to(self, path: Path | None) -> None:
        executed = self._tracker.executions[self._seen :]
        self._seen += len(executed)
        of_project = {each for each in executed if not each.startswith(f"{sys.prefix}/")}
        if of_project == {str(self._path)}:
            self._lone |= of_project
            _forget(str(self._path))
        else:
            self._shared |= of_project
        self._path = path


def _forget(path: str) -> None:
    stem = Path(path).stem
    for name in [name for name in sys.modules if name.endswith(stem)]:
        if getattr(sys.modules[name], "__file__", None) == path:
            del sys.modules[name]
            package, _, child = name.rpartition(".")
            if package in sys.modules:
                vars(sys.modules[package]).pop(child, None)
