"""Runs a command on a real terminal, and types into it."""

import os
import pty
import select
import subprocess
from contextlib import contextmanager, suppress

from support.running import wait_for


class Terminal:
    def __init__(self, process, fd):
        self.process, self.fd, self.screen = process, fd, ""

    def shows(self, text):
        with suppress(OSError):
            while select.select([self.fd], [], [], 0)[0]:
                self.screen += os.read(self.fd, 1 << 16).decode(errors="replace")
        return text in self.screen

    def expect(self, text):
        wait_for(lambda: self.shows(text) or self.process.poll() is not None, 600)
        assert self.shows(text), self.screen

    def type(self, line):
        os.write(self.fd, f"{line}\n".encode())

    def status(self):
        wait_for(lambda: self.shows("\0") or self.process.poll() is not None)
        return self.process.returncode


@contextmanager
def terminal(argv, cwd, env):
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(["setsid", "--ctty", *argv], cwd=cwd, env=env, **streams) as process:
        os.close(theirs)
        try:
            yield Terminal(process, ours)
        finally:
            # As when a connection drops: its processes get SIGHUP.
            os.close(ours)
