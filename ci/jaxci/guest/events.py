"""Writes a pytest process's events to a file of its own, each at once, so a crash loses none.

PID.stack gets the stack at a crash or on `STACK_SIGNAL`, and PID.captured* what pytest captures.
"""

import faulthandler
import json
import os
import signal
from pathlib import Path

from .protocol import Began, Ended, Event, Result

STACK_SIGNAL = signal.SIGUSR2
LOST = "lost"
"""The file of the ids that have taken a process down, one JSON string a line."""


class EventWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pid = os.getpid()
        self._fd = self._open("events")
        self._stack = self._open("stack")

    def send(self, event: Event) -> None:
        # A test's forked child inherits this object, and does not speak for the process.
        if os.getpid() == self.pid:
            line = json.dumps([type(event).__name__, *event]).encode() + b"\n"
            while line:
                line = line[os.write(self._fd, line) :]

    def catch_stacks(self) -> None:
        faulthandler.enable(self._stack)
        faulthandler.register(STACK_SIGNAL, self._stack)

    def _open(self, suffix: str) -> int:
        path = self.folder / f"{self.pid}.{suffix}"
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)


def last_begun(folder: Path, pid: int) -> str | None:
    """The test or file that a process was in the middle of."""
    lines = (folder / f"{pid}.events").read_bytes().split(b"\n")[:-1]
    for line in reversed(lines):
        kind, *details = json.loads(line)
        if kind in (Began.__name__, Ended.__name__, Result.__name__):
            return str(details[0]) if kind == Began.__name__ else None
    return None
