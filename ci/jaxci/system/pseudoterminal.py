"""Lets a command have the user's terminal, while jaxci still sees what it prints."""

import os
import shutil
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .redaction import redact


def run(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], on_output: Callable[[bytes], None]
) -> int:
    """Returns its exit status, which is negative for a signal. Ctrl-C is the command's own."""
    import pexpect

    def shown(chunk: bytes) -> bytes:
        on_output(chunk.replace(b"\r\n", b"\n"))
        return os.fsencode(redact(os.fsdecode(chunk)))

    def size() -> tuple[int, int]:
        columns, lines = shutil.get_terminal_size()
        return lines, columns

    # `env` finds the program on the command's own PATH, and says so if it is not there.
    child: Any = pexpect.spawn("/usr/bin/env", ["--", *argv], cwd=cwd, env=env, dimensions=size())
    previous = signal.signal(signal.SIGWINCH, lambda *_: child.setwinsize(*size()))
    try:
        child.interact(escape_character=None, output_filter=shown)
        # What a quick command has printed just before its end.
        with suppress(pexpect.EOF, pexpect.TIMEOUT):
            while True:
                os.write(1, shown(child.read_nonblocking(1 << 16, timeout=0)))
        child.wait()
    finally:
        signal.signal(signal.SIGWINCH, previous)
        child.close(force=True)
    return -child.signalstatus if child.signalstatus else child.exitstatus or 0
