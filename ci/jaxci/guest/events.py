"""What a pytest process tells jaxci: one JSON list a line, in a file of its own.

Each line is written at once, so a crash loses nothing that came before it.

    ["process", WORKER]           first; WORKER is "" outside an xdist worker
    ["begin", ID]                 a test, or the import of a file, has started
    ["end"]                       that import is over
    ["case", {...}, KIND, PLACE]  that "test" is over; or "collection" has failed or skipped a file.
                                  PLACE is the file and line at which it failed, if it did
    ["workers", COUNT]            from the first process: how many it starts
    ["yielded"]                   the project's own configuration has overruled jaxci's `-n`
    ["seeds", ARGUMENTS]          those that repeat the plugins' random choices
    ["collected", DIGEST]         of the ids that the shards are cut from
    ["selected", COUNT, MAXFAIL, WHETHER_PATHS_WERE_GIVEN, DIGEST]
    ["cached"]                    the test that has begun has the compilation cache
    ["hit"]                       the first program has come from that cache
    ["missed", KEY]               the test has asked it for a program that it lacks
    ["stored", SECONDS]           a program that took so long to compile has gone into it
    ["compiled", HITS, MISSES]
    ["stopped", REASON]           by `pytest.exit()`, or by quitting the debugger
    ["unproved", TEXT]
    ["objection"]                 a plugin has failed the run, apart from any test
    ["problem", TEXT]             the run cannot be green, whatever the tests say
    ["status", PID, STATUS]       from the xdist controller: how a worker ended
    ["finish"]                    the session has ended in order

PID.stack gets the stack at a crash or on `STACK_SIGNAL`, and PID.captured* what pytest captures.
"""

from __future__ import annotations

import faulthandler
import json
import os
import signal
from pathlib import Path

STACK_SIGNAL = signal.SIGUSR2
LOST = "lost"
"""The file of the ids that have taken a process down, one JSON string a line."""


class Events:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pid = os.getpid()
        self._fd = self._open("events")
        self._stack = self._open("stack")

    def send(self, *event: object) -> None:
        # A test's forked child inherits this object, and does not speak for the process.
        if os.getpid() == self.pid:
            line = json.dumps(event).encode() + b"\n"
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
        if kind in ("begin", "end", "case"):
            return str(details[0]) if kind == "begin" else None
    return None
