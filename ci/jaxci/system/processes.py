"""Finds and ends what a process left behind. The watchdog runs this file as a script."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


def signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def signal_process(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def is_running(pid: int) -> bool:
    """Whether the process is alive. One that its parent has yet to collect is not."""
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


@contextmanager
def if_killed(argv: Sequence[str | Path], cwd: Path, env: Mapping[str, str]) -> Iterator[None]:
    """Has `argv` run if this process dies within the block, which closes the pipe unwritten."""
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || exec "$@"', "jaxci-watchdog", *argv],
        cwd=cwd,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            yield
        finally:
            with suppress(OSError):
                process.communicate(b"\n")
