"""The halted job's side: a socket in a folder of the user's own. No port, and nothing on disk."""

import json
import os
import platform
import selectors
import socket
import struct
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from jaxci.system import JaxciError, Journal, console, files
from jaxci.system.console import as_typed
from . import client

EXEC_PREFIX = "_JAXCI_WAY_IN"
"""In a container that jaxci has started: the start of a command that runs another in it."""
_PING_SECONDS = 30
_NOBODY = "nobody connected"


@dataclass(frozen=True)
class ShellState:
    """What a shell in the job gets."""

    session: str
    cwd: Path
    env: Mapping[str, str]
    greeting: str


def wait(shell: ShellState, first: float, idle: float, journal: Journal) -> None:
    """Waits until the last shell is left, or for `first` seconds without a connection, or `idle`
    seconds without a sign of life."""
    with journal.step("halt") as step:
        journal.action("wait for `nox -s connect`")
        if journal.dry_run:
            return
        state = {**vars(shell), "cwd": str(shell.cwd), "ping": min(_PING_SECONDS, idle / 3)}
        with _listening(f"{shell.session}.{os.urandom(3).hex()}") as (server, path):
            _show_how_to_join(path, first)
            step.detail = _serve(server, f"{json.dumps(state)}\n".encode(), first, idle, journal)
    if step.detail != _NOBODY:
        journal.note("someone joined this run, and may have changed its files")


@contextmanager
def _listening(name: str) -> Iterator[tuple[socket.socket, Path]]:
    folder = client.folder()
    folder.mkdir(mode=0o700, exist_ok=True)
    try:
        client.check_private(folder)
    except client.JoinError as refusal:
        raise JaxciError(f"cannot halt: {refusal}") from None
    with files.replacing(folder / "connect") as script:
        script.write_text(
            f"#!{os.path.realpath(sys.executable)} -I\n{Path(client.__file__).read_text()}"
        )
        script.chmod(0o700)
    path = folder / f"{name}.sock"
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.bind(str(path))
            server.listen()
            yield server, path
        finally:
            path.unlink(missing_ok=True)


def _show_how_to_join(path: Path, seconds: float) -> None:
    command, host = f"{path.with_name('connect')} {path.stem}", platform.node()
    ways = [as_typed(f"nox -s connect -- {path.stem}"), f"ssh -t {host} {command}"]
    if entering := os.environ.get(EXEC_PREFIX):
        ways = [f"{entering} {command}"]
    elif os.environ.get("KUBERNETES_SERVICE_HOST"):
        ways[1] = f"kubectl exec -it {host} -- {command}"
    elif Path("/.dockerenv").exists() or Path("/run/.containerenv").exists():
        ways.append(f"docker exec -it {host} {command}")
    console.say(f"  halted for {console.duration(seconds)}. As user {os.getuid()}, join it with")
    for way in ways:
        console.say(f"    {way}")


def _serve(server: socket.socket, state: bytes, first: float, idle: float, journal: Journal) -> str:
    """Returns why the job goes on."""
    deadline = time.monotonic() + first
    ending = _NOBODY
    attending: set[socket.socket] = set()
    with selectors.DefaultSelector() as selector, ExitStack() as connections:
        selector.register(server, selectors.EVENT_READ, server)
        while (left := deadline - time.monotonic()) > 0:
            journal.progress("connected" if attending else f"{console.duration(left)} left")
            for peer in [key.data for key, _ in selector.select(min(left, 1))]:
                if peer is server:
                    if accepted := _greet(server, state):
                        connections.enter_context(accepted)
                        selector.register(accepted, selectors.EVENT_READ, accepted)
                    continue
                said = b""
                with suppress(OSError):
                    said = peer.recv(1 << 12)
                if client.RESUME in said:
                    return "resumed"
                if said and client.LEFT not in said:
                    attending.add(peer)
                    deadline = time.monotonic() + idle
                    ending = "the connection went silent"
                    continue
                attending.discard(peer)
                selector.unregister(peer)
                peer.close()
                if said and not attending:
                    return "resumed"
    return ending


def _greet(server: socket.socket, state: bytes) -> socket.socket | None:
    peer, _ = server.accept()
    with suppress(OSError):
        peer.settimeout(10)
        if _user_of(peer) == os.getuid():
            peer.sendall(state)
            return peer
    peer.close()
    return None


def _user_of(peer: socket.socket) -> int:
    """Where the system does not say, the folder's mode is what keeps other users out."""
    if not hasattr(socket, "SO_PEERCRED"):
        return os.getuid()
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", credentials)[1])
