"""Holds each pytest process to the backend that was proved before it started."""

from collections.abc import Generator
from typing import Any

import pytest

from . import devices
from .events import EventWriter
from .protocol import Expected, Problem


class BackendWatch:
    """Looks only once the tests have started JAX, since they may configure it until then."""

    def __init__(self, expected: Expected, events: EventWriter) -> None:
        self._expected = expected
        self._events = events
        self._has_run_tests = False
        self._has_looked = False

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._has_run_tests = True
        yield
        if not self._has_looked and devices.has_started():
            self._has_looked = True
            if problem := self._look():
                item.session.shouldstop = problem

    def pytest_sessionfinish(self) -> None:
        # The CPU cannot be missing, so a process that never needed JAX need not start it.
        must_look = self._expected["platform"] != "cpu" and self._has_run_tests
        if must_look or self._has_looked:
            self._look()

    def _look(self) -> str:
        try:
            problem = devices.mismatch(self._expected)
        except Exception as error:
            problem = f"expected {self._expected['platform']}, and JAX failed to start: {error!r}"
        if problem:
            self._events.send(Problem(f"in a pytest process, {problem}"))
        return problem
