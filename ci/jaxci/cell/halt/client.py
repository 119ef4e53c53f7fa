"""Joins a halted job. A halt leaves a copy of this file beside its socket, to be run where there
is no jaxci, so it needs the standard library only.

The job sends one line of JSON. The client then sends a line for each sign of life, and a last one.
"""

import json
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

LEFT, RESUME = b"left\n", b"resume\n"
# These describe the terminal of whoever connects.
_OWN = ("TERM", "COLORTERM", "SSH_AUTH_SOCK", "SSH_TTY", "SHELL")


class JoinError(Exception):
    """Says why there is nothing to join."""


def folder() -> Path:
    """The folder of the sockets. It is not under TMPDIR, which a login may not share."""
    return Path(os.environ.get("_JAXCI_HALT_ROOT", "/tmp"), f"jaxci-halt-{os.getuid()}")


def check_private(path: Path) -> None:
    """Refuses a folder that others can open: its owner chooses what the shell runs."""
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise JoinError(f"{path} is not a folder that only you can open. Remove it")


def shell(environ: Mapping[str, str]) -> list[str]:
    """The command for a shell, without start-up files that could hide the venv's Python."""
    if bash := shutil.which("bash", path=environ.get("PATH")):
        return [bash, "--norc", "-i"]
    return ["/bin/sh", "-i"]


def prompt(session: str) -> dict[str, str]:
    return {"PS1": f"({session}) $ "}


def join(wanted: str, *, only_resume: bool = False) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(_choose(wanted)))
        with connection.makefile("rb") as reader:
            state = json.loads(reader.readline() or "null")
        if state is None:
            raise JoinError("the job has gone on, or belongs to another user")
        if not only_resume:
            print(state["greeting"], flush=True)
            own = {name: os.environ[name] for name in _OWN if name in os.environ}
            env = state["env"] | own | prompt(state["session"])
            has_dropped = _run_and_wait(connection, env, state["cwd"], state["ping"])
            if has_dropped:
                return
        with suppress(OSError):
            connection.sendall(RESUME if only_resume else LEFT)


def _choose(wanted: str) -> Path:
    with suppress(FileNotFoundError):
        check_private(folder())
    halted = sorted(path for path in folder().glob("*.sock") if _is_listening(path))
    names = ", ".join(path.stem for path in halted)
    matching = [p for p in halted if wanted in ("", p.stem, p.stem.rpartition(".")[0])]
    if not halted:
        raise JoinError("no job of this user is halted on this machine, or in this container")
    if not matching:
        raise JoinError(f"{wanted} is not halted. These are: {names}")
    if len(matching) > 1:
        raise JoinError(f"several jobs are halted. Name one of: {names}")
    return matching[0]


def _is_listening(path: Path) -> bool:
    """A job that was killed outright leaves its socket."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


def _run_and_wait(connection: socket.socket, env: dict[str, str], cwd: str, ping: float) -> bool:
    """Runs the shell. True if the line dropped, after which the job waits for another."""
    ended = threading.Event()

    def keep_alive() -> None:
        with suppress(OSError):
            connection.sendall(b"alive\n")
            while not ended.wait(ping):
                connection.sendall(b"alive\n")

    threading.Thread(target=keep_alive, daemon=True).start()
    had_terminal = os.isatty(0)
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        status = subprocess.call(shell(env), cwd=cwd, env=env)
    finally:
        ended.set()
        signal.signal(signal.SIGINT, previous)
    # A shell can see its input end, and leave as if asked to, before the hangup reaches it.
    return status == -signal.SIGHUP or os.isatty(0) != had_terminal


def main(args: Sequence[str]) -> None:
    try:
        join(next((arg for arg in args if arg != "--resume"), ""), only_resume="--resume" in args)
    except (JoinError, OSError) as error:
        sys.exit(f"error:   {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
