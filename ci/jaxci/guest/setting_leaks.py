"""Names whoever left one of JAX's options changed, when a test fails under it. Restores nothing."""

import functools
import sys
import traceback
from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress
from typing import Any, NamedTuple

import pytest

from . import after_import
from .events import EventWriter
from .imports import ImportGuard
from .protocol import Diagnosis


class _Author(NamedTuple):
    name: str
    """A test's or a file's node id, or a shared fixture's name."""
    in_words: str
    is_import: bool = False


class SettingLeaks:
    def __init__(self, guard: ImportGuard, events: EventWriter) -> None:
        self._guard, self._events = guard, events
        self._config: Any = None
        self._values: dict[str, Any] = {}
        self._usual: dict[str, Any] = {}
        """As JAX, the packages' imports and the conftests have left them."""
        self._before_tests: dict[str, Any] = {}
        """As they were before the first test that changed each."""
        self._left_by: dict[str, _Author] = {}
        self._asked: dict[str, dict[str, Any]] = defaultdict(dict)
        """What each author has set, even where that changed nothing."""
        self._author: _Author | None = None
        self._item: pytest.Item | None = None
        after_import.of_jax(self._install)

    def _install(self, jax: Any) -> None:
        with suppress(AttributeError):
            self._values = dict(jax.config.values)
            update = jax.config.update

            @functools.wraps(update)
            def update_and_note(name: str, val: Any) -> None:
                __tracebackhide__ = True
                update(name, val)
                self._note(name)

            jax.config.update = update_and_note
            self._config = jax.config

    def _note(self, name: str) -> None:
        value = self._config.values.get(name)
        if self._is_importing_a_package():
            self._values[name] = self._usual[name] = value
            self._left_by.pop(name, None)
        elif self._author:
            self._asked[self._author.name][name] = value

    def _is_importing_a_package(self) -> bool:
        """Then the value comes with the package, whichever test file imports it first."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            code = frame.f_code
            if code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__":
                return code.co_filename.startswith(f"{self._guard.site}/")
        return False

    def _hand_to(self, author: _Author | None) -> _Author | None:
        """Charges what has changed to the present author, and returns that one."""
        earlier, self._author = self._author, author
        if self._config is None:
            return earlier
        values = self._config.values
        with suppress(ValueError):  # An array cannot be compared.
            if values != self._values:
                self._charge(values, earlier)
        self._values = dict(values)
        return earlier

    def _charge(self, values: dict[str, Any], author: _Author | None) -> None:
        for name, value in values.items():
            before = self._values.get(name, value)
            if before == value:
                continue
            if author:
                self._usual.setdefault(name, before)
                if not author.is_import:
                    self._before_tests.setdefault(name, before)
                self._left_by[name] = author
            else:
                self._usual[name] = value
                self._left_by.pop(name, None)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        if not isinstance(collector, pytest.Module):
            yield
            return
        self._hand_to(
            _Author(collector.nodeid, f"the import of {collector.nodeid}", is_import=True)
        )
        yield
        self._hand_to(None)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        after_import.look_for_jax()
        self._item = item
        self._hand_to(_Author(item.nodeid, item.nodeid))
        yield
        self._hand_to(None)
        self._item = None
        self._asked.pop(item.nodeid, None)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: Any, request: pytest.FixtureRequest
    ) -> Generator[None, Any, None]:
        if fixturedef.scope == "function" or self._item is None:
            yield
            return
        name = fixturedef.argname
        fixture = _Author(name, f"the fixture {name} of {self._item.nodeid}")
        interrupted = [self._hand_to(fixture)]
        # Finalizers run in reverse order, so these two are around the fixture's own teardown.
        request.addfinalizer(lambda: self._hand_to(interrupted[-1]))
        yield
        request.addfinalizer(lambda: interrupted.append(self._hand_to(fixture)))
        self._hand_to(interrupted[0])

    def has_leak_of_a_test(self) -> bool:
        """Whether a test or a fixture has left an option at a value that imports do not give it."""
        return any(
            not author.is_import and repr(self._values.get(name)) != repr(self._before_tests[name])
            for name, author in self._left_by.items()
        )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and self._item and (leaks := self._leaks_into(self._item)):
            self._events.send(Diagnosis(f"it ran with {'; '.join(leaks)}"))

    def _leaks_into(self, item: pytest.Item) -> list[str]:
        own = [item.nodeid.partition("::")[0], *getattr(item, "fixturenames", ())]
        expected = dict(self._usual)
        for name in own:
            expected |= self._asked.get(name, {})
        leaks = []
        for name, author in self._left_by.items():
            value = self._values.get(name)
            is_its_own = author.name in (item.nodeid, *own) or name in self._asked[item.nodeid]
            if not is_its_own and repr(value) != repr(expected[name]):
                leaks.append(f"{name}={value!r}, which {author.in_words} left")
        return leaks
