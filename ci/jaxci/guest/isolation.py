"""Gives a pytest process its own device and process group, and leaves traces for when it dies."""

import fcntl
import itertools
import json
import os
import resource
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pytest

from . import WORKER_VARIABLE
from .events import LOST, EventWriter, last_begun
from .protocol import ProcessStarted, PytestPlan, SessionEnded, SessionFacts, WorkerExit

# Pytest makes one for standard output and one for standard error.
_CAPTURE_FILES = 2
# xdist kills a worker that takes 10 seconds to exit, which a large one can on a busy machine.
_EXIT_SECONDS = 120
# A worker that is cut off interrupts its own test after 5 seconds, and would then die outside any.
_LOST_WORKER_SECONDS = 1


def begin(plan: PytestPlan, events: EventWriter) -> None:
    worker = os.environ.get("PYTEST_XDIST_WORKER", "")
    events.send(ProcessStarted(bool(worker)))
    events.catch_stacks()
    _name_capture_files(events)
    if not plan.core_dumps:
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    if worker:
        # So that jaxci can end this worker's children when it dies, and no other's.
        os.setpgid(0, 0)
        os.environ[WORKER_VARIABLE] = f"{events.folder}:{events.pid}"
    if plan.slots and (worker or not plan.workers):
        slot = _claim_slot(events.folder, int(worker[2:] or 0), plan.workers or 1)
        for name, value in plan.slots[slot % len(plan.slots)].items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
    elif plan.slots:
        os.environ.update(plan.controller_env)


def _claim_slot(folder: Path, number: int, count: int) -> int:
    """A worker's own number or, for a replacement, that of the worker which it replaces."""
    for slot in itertools.cycle([number] if number < count else range(count)):
        fd = os.open(folder / f"slot{slot}", os.O_RDWR | os.O_CREAT, 0o600)
        # Only a slot that has had an owner is vacant: its first may still be starting.
        if number < count or os.fstat(fd).st_size:
            with suppress(BlockingIOError):
                # Held until this process ends. A record lock, which forked children do not share.
                fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.write(fd, b".")
                return slot
        os.close(fd)
        time.sleep(0.01)
    raise AssertionError


def _name_capture_files(events: EventWriter) -> None:
    """What a test printed before it aborted is the cause, and pytest's nameless files lose it."""
    from _pytest import capture

    original = getattr(capture, "TemporaryFile", None)
    numbers = itertools.count(1)

    def named(*_: object, **__: object) -> IO[bytes]:
        number = next(numbers)
        if number == _CAPTURE_FILES:
            capture.TemporaryFile = original  # type: ignore[attr-defined, assignment]
        return (events.folder / f"{events.pid}.captured{number}").open("w+b", buffering=0)

    if original:
        capture.TemporaryFile = named  # type: ignore[attr-defined, assignment]


class WorkerSupervisor:
    def __init__(self, events: EventWriter) -> None:
        self._events = events
        self._workers: list[Any] = []

    def pytest_sessionstart(self) -> None:
        # Again: pytest's own faulthandler plugin has pointed it at standard error.
        self._events.catch_stacks()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: list[object]) -> None:
        self._events.send(SessionFacts(workers=len(specs)))

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        """Notes how a worker ended, before xdist hands its tests to the others."""
        process = getattr(getattr(node.gateway, "_io", None), "popen", None)
        if process is None:
            return
        if not error:
            node.nodemanager.EXIT_TIMEOUT = _EXIT_SECONDS
            self._workers.append(process)
            return
        try:
            self._events.send(WorkerExit(process.pid, process.wait(_LOST_WORKER_SECONDS)))
        except subprocess.TimeoutExpired:
            # xdist has given it up, and its replacement waits for its slot and its device.
            process.kill()
            self._events.send(WorkerExit(process.pid, process.wait()))
        with suppress(FileNotFoundError), (self._events.folder / LOST).open("a") as lost:
            if begun := last_begun(self._events.folder, process.pid):
                lost.write(f"{json.dumps(begun)}\n")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        """Reports the workers' exit statuses, which xdist has not looked at."""
        for process in self._workers:
            self._events.send(WorkerExit(process.pid, process.poll()))
        self._events.send(SessionEnded())
