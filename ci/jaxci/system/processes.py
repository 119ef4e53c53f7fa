"""Finds and ends what a process left behind. The watchdog runs this file as a script."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path


def signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def signal_process(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def is_running(pid: int) -> bool:
    """False too for a process that has ended and that its parent has not yet collected."""
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in b"ZX"
    except (ProcessLookupError, PermissionError):
        return False
    except FileNotFoundError:
        return not Path("/proc/self").exists()


def kill_marked(variable: str, value: str) -> bool:
    """Kills the processes that inherited `variable=value`, a mark unique to one child of ours.

    A process group misses the descendants that start a session of their own; the mark does not.
    Returns whether there were any.
    """
    mark = f"\0{variable}={value}\0".encode()
    found = False
    for environ in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark in b"\0" + environ.read_bytes():
                signal_process(int(environ.parent.name), signal.SIGKILL)
                found = True
    return found


if __name__ == "__main__":
    # Again, since xdist replaces the workers that it loses.
    for _ in range(50):
        if not kill_marked(*sys.argv[1:]):
            break
        time.sleep(0.1)
