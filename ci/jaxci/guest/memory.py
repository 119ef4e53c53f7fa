"""Keeps a long suite within its memory and the kernel's limit on mappings.

JAX keeps every program that it has compiled, and on the CPU each holds about three mappings.
"""

import ctypes
import functools
import gc
import os
import resource
import sys
import time
import traceback
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from . import options
from .compilations import Compilations
from .events import EventWriter
from .protocol import FileEnded, MemoryPlan, MemoryUse, Problem, SessionFacts
from .setting_leaks import SettingLeaks

# Shares of the room that the process had left once it had collected the tests.
_FREE_AFTER_A_FILE = 0.6
_FREE_AFTER_A_TEST = 0.8
_RESTART = 0.7
# Freeing is tried again within a file only after this much growth.
_REGROWTH = 0.1
# The share of its limit that a process gets if it has started beyond that.
_SPARE_ROOM = 0.1
# Counting the mappings takes up to 50 ms. It gets this share of the time, and more when the
# programs since the last count, at so many mappings each, could have filled the room.
_COUNTING_SHARE = 0.005
_MAPPINGS_OF_A_LARGE_PROGRAM = 30
_NOTABLE_CHANGE = 0.03
_FULL = "full"
"""A file among the events, once a process leaves the rest of the tests to a new pytest."""


class Amounts(NamedTuple):
    memory: int
    mappings: int


def fullness(used: Amounts, start: Amounts, limits: Amounts) -> float:
    """How much of its room the process has filled, by the nearer of the limits."""
    shares = [0.0]
    for now, first, limit in zip(used, start, limits, strict=True):
        if limit:
            room = limit - first if first < limit else limit * _SPARE_ROOM
            shares.append((now - first) / room)
    return max(shares)


def is_measurable() -> bool:
    return Path("/proc/self/statm").exists()


class _Gauge:
    """Its files stay open, since a test may mock `open`, or leave no descriptor free."""

    def __init__(self) -> None:
        self._statm = os.open("/proc/self/statm", os.O_RDONLY)
        self._maps = os.open("/proc/self/maps", os.O_RDONLY)
        self.mappings = 0
        self._next_count = 0.0

    def read(self, *, is_exact: bool = True) -> Amounts:
        began = _clock()
        if is_exact or began > self._next_count:
            os.lseek(self._maps, 0, os.SEEK_SET)
            chunks = iter(lambda: os.read(self._maps, 1 << 16), b"")
            self.mappings = sum(chunk.count(b"\n") for chunk in chunks)
            self._next_count = began + (_clock() - began) / _COUNTING_SHARE
        pages = int(os.pread(self._statm, 256, 0).split()[1])
        return Amounts(pages * resource.getpagesize(), self.mappings)


class MemoryWatch:
    def __init__(
        self,
        plan: MemoryPlan,
        events: EventWriter,
        leaks: SettingLeaks,
        on_freed: Callable[[], None],
    ) -> None:
        self._plan, self._events, self._leaks, self._on_freed = plan, events, leaks, on_freed
        self._gauge, self._compilations = _Gauge(), Compilations(events)
        workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
        self._limits = Amounts(plan["limit"] // workers, plan["mappings"])
        self._start = self._file_start = self._reported = Amounts(0, 0)
        self._peak = self._highest_ever = self._programs_uncounted = 0
        self._after_freeing = 0.0
        self._is_full = False

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, None]:
        self._start = self._gauge.read()
        self._begin_file(self._start)
        yield
        if (self._events.folder / _FULL).exists():
            options.end_as_a_part(session.config)

    @pytest.hookimpl(tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_leave_to_the_next_process(self) -> bool | None:
        """`session.shouldstop` would interrupt pytest, and pytest-cov would then save nothing."""
        return True if self._is_full else None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, Any, None]:
        yield
        if not self._is_full:
            # A test can close every descriptor.
            with suppress(OSError, ValueError, IndexError):
                self._after_test(item, nextitem)

    def _after_test(self, item: pytest.Item, following: pytest.Item | None) -> None:
        used = self._measure(self._compilations.end_test(item.nodeid))
        ends_file = following is None or following.path != item.path
        self._peak = max(self._peak, used.memory)
        has_moved = abs(used.memory - self._reported.memory) > used.memory * _NOTABLE_CHANGE
        if has_moved or not following:
            self._report(used)
        if ends_file:
            self._end_file(item.nodeid.partition("::")[0], used)
        threshold = max(_FREE_AFTER_A_TEST, self._after_freeing + _REGROWTH)
        if following and self._fullness(used) > (_FREE_AFTER_A_FILE if ends_file else threshold):
            self._report(used)
            _free()
            self._on_freed()
            used = self._gauge.read()
            self._report(used, was_freed=True)
            self._after_freeing = self._fullness(used)
            if ends_file and self._after_freeing > _RESTART and self._may_restart(item.config):
                self._leave_the_rest(item.session)
        if ends_file:
            self._begin_file(used)

    def _measure(self, new_programs: int) -> Amounts:
        self._programs_uncounted += new_programs
        at_worst = self._gauge.mappings + self._programs_uncounted * _MAPPINGS_OF_A_LARGE_PROGRAM
        may_be_near = self._fullness(Amounts(0, at_worst)) > _FREE_AFTER_A_FILE
        if not (new_programs and may_be_near):
            return self._gauge.read(is_exact=False)
        self._programs_uncounted = 0
        return self._gauge.read()

    def _fullness(self, used: Amounts) -> float:
        return fullness(used, self._start, self._limits)

    def _report(self, used: Amounts, *, was_freed: bool = False) -> None:
        if was_freed or used != self._reported:
            self._events.send(MemoryUse(_clock(), used.memory, was_freed))
        self._reported = used

    def _begin_file(self, used: Amounts) -> None:
        self._file_start, self._peak = used, used.memory
        self._highest_ever = _highest_ever()

    def _end_file(self, file: str, used: Amounts) -> None:
        # The kernel's own mark sees inside a test. Resetting it would change what tests read.
        if (highest := _highest_ever()) > self._highest_ever:
            self._peak = max(self._peak, highest)
        growth = used.memory - self._file_start.memory
        self._events.send(FileEnded(file, self._peak, growth, *self._compilations.end_file()))

    def _may_restart(self, config: pytest.Config) -> bool:
        """A new process would put a leaked setting right, and so pass a test that fails for it."""
        is_allowed = self._plan["may_restart"] and options.can_run_in_parts(config)
        return is_allowed and not self._leaks.has_leak_of_a_test()

    def _leave_the_rest(self, session: pytest.Session) -> None:
        self._is_full = True
        (self._events.folder / _FULL).touch()
        self._events.send(SessionFacts(ran_out_of_room=True))
        # Pytest would end the shared fixtures only after its plugins have stopped watching.
        end_fixtures = functools.partial(session._setupstate.teardown_exact, None)
        if failure := pytest.CallInfo.from_call(end_fixtures, "teardown").excinfo:
            output = "".join(traceback.format_exception(failure.value))
            self._events.send(Problem(f"a shared fixture failed at its teardown\n{output}"))


def _clock(now: Any = time.clock_gettime) -> float:
    """The same for all processes, and not one that freezegun replaces."""
    return float(now(time.CLOCK_MONOTONIC))


def _highest_ever() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _free() -> None:
    with suppress(Exception):
        sys.modules["jax"].clear_caches()
    gc.collect()
    # glibc keeps nine tenths of what has been freed, until it is told to give that back.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
