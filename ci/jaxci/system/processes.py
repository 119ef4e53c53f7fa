"""Finds and ends what a process left behind. The watchdog runs this file as a script."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

MARK_PREFIX = "_JAXCI_OWNER_"
"""Starts the name of the variable that marks one command. A descendant has each ancestor's."""
_GRACE_SECONDS = 1
_PROC = Path("/proc")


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
        if not (_PROC / "self").exists():
            return not _ps("-o", "stat=", "-p", str(pid)).lstrip().startswith(b"Z")
        return (_PROC / f"{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in b"ZX"
    except (ProcessLookupError, PermissionError, FileNotFoundError):
        return False


def kill_marked(variable: str, value: str, number: int = signal.SIGKILL) -> bool:
    """Kills the processes that inherited `variable=value`, a mark unique to one child of ours.

    A process group misses the descendants that start a session of their own; the mark does not.
    Returns whether there were any.
    """
    found = list(_marked(f"{variable}={value}".encode()))
    for pid in found:
        # If it leads a group, that has the children which were started with an empty environment.
        signal_group(pid, number)
        signal_process(pid, number)
    return bool(found)


def _marked(mark: bytes) -> Iterator[int]:
    if not (_PROC / "self").exists():
        # macOS has no /proc. With `e`, its ps adds the environment to each command.
        for line in _ps("axeww", "-o", "pid=,command=").splitlines():
            if b" %s " % mark in line + b" " and (pid := line.split()[0]).isdigit():
                yield int(pid)
        return
    for environ in _PROC.glob("[0-9]*/environ"):
        with suppress(OSError):
            if b"\0%s\0" % mark in b"\0" + environ.read_bytes():
                yield int(environ.parent.name)


def _ps(*argv: str) -> bytes:
    with suppress(OSError):
        return subprocess.run(["ps", *argv], capture_output=True).stdout
    return b""


@contextmanager
def owned(*, reap: bool) -> Iterator[dict[str, str]]:
    """A mark for a command. Whatever inherits it is killed if this process dies within the block.

    With `reap`, that also happens when the block ends.
    """
    mark = f"{MARK_PREFIX}{os.urandom(12).hex()}"
    with if_killed([sys.executable, "-IS", __file__, mark], Path("/"), os.environ):
        try:
            yield {mark: "1"}
        finally:
            if reap:
                kill_marked(mark, "1")


@contextmanager
def if_killed(argv: Sequence[str | Path], cwd: Path, env: Mapping[str, str]) -> Iterator[None]:
    """Has `argv` run if this process dies within the block, which closes the pipe unwritten."""
    # An outer jaxci would otherwise kill the watchdog together with this process.
    unmarked = {name: value for name, value in env.items() if not name.startswith(MARK_PREFIX)}
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || exec "$@"', "jaxci-watchdog", *argv],
        cwd=cwd,
        env=unmarked,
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


if __name__ == "__main__":
    # A client, such as Bazel's, has to tell its server to stop working.
    kill_marked(sys.argv[1], "1", signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    # Again and again, since xdist replaces the workers that it loses.
    for _ in range(50):
        if not kill_marked(sys.argv[1], "1"):
            break
        time.sleep(0.1)
