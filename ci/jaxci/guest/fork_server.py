"""Imports pytest and JAX once, and forks a pytest for each client.

    python -m _jaxci.fork_server SOCKET

A forked pytest does not see JAX until it imports it. If it has by then changed anything that could
have changed that import, it exits with `UNFIT`, and jaxci starts an ordinary one in its place.
"""

import copy
import gc
import json
import os
import select
import signal
import socket
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.metadata import distribution
from pathlib import Path
from types import ModuleType
from typing import Any

from . import after_import, imports, usage
from .fork_client import LOADED, OWN_VARIABLES, UNFIT

_IMPORT_SECONDS = 120
# The import guard wraps it in a fork, and a test must find the real one.
_EXIT = os._exit
_SET_BY_PYTEST = ("PYTEST_", "COV_CORE_", *OWN_VARIABLES)


class HiddenModules:
    """Imports JAX, and keeps what that has loaded out of `sys.modules` until it is asked for."""

    def __init__(self, tracker: usage.UsageTracker) -> None:
        self._tracker = tracker
        self._environ = _variables()
        before = set(sys.modules)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            self._jax = str(__import__("jax").__file__)
        if warned:
            sys.exit("importing JAX warns, and the tests' filters must see that")
        self._set_by_jax = dict(_variables().items() - self._environ.items())
        for name in self._set_by_jax:
            del os.environ[name]
        os.environ.update(self._environ)
        # Extension modules also leave entries that no import could find.
        new = sys.modules.keys() - before
        specs = (getattr(sys.modules[name], "__spec__", None) for name in new)
        packages = {spec.name for spec in specs if spec and spec.origin} - sys.stdlib_module_names
        self.names = [name for name in sys.modules if name.partition(".")[0] in packages]
        self._modules = {name: sys.modules.pop(name) for name in self.names}
        sys.meta_path.insert(0, self)

    def after_fork(self) -> None:
        if random := self._modules.get("numpy.random"):
            random.seed()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name not in self._modules or "." in name:
            return None
        spec = copy.copy(self._modules[name].__spec__)
        others = (each.find_spec(name, path) for each in sys.meta_path if each is not self)
        usual = next(filter(None, others), None)
        if not (spec and usual):
            return None
        if usual.origin != spec.origin or type(usual.loader) is not type(spec.loader):
            os._exit(UNFIT)
        spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Importlib takes whatever this leaves in `sys.modules`."""
        is_measured = "coverage" in sys.modules and self._tracker.is_tracked(self._jax)
        if _variables() != self._environ or is_measured:
            os._exit(UNFIT)
        # One package at a time, since a conftest may import NumPy, set variables, and import JAX.
        shown = [n for n in self._modules if module.__name__ in ("jax", n.partition(".")[0])]
        sys.modules.update({name: self._modules.pop(name) for name in shown})
        if module.__name__ == "jax":
            os.environ.update(self._set_by_jax)
            after_import.look_for_jax()


def _variables() -> dict[str, str]:
    return {k: v for k, v in os.environ.items() if not k.startswith(_SET_BY_PYTEST)}


def _spare_the_collector(tracker: usage.UsageTracker) -> None:
    """JAX's modules never become garbage. A test that asks for every object gets theirs too."""
    gc.collect()
    gc.freeze()
    for event in ("gc.get_objects", "gc.get_referrers"):
        tracker.handlers[event] = lambda *_: gc.unfreeze()


def _serve(server: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """Returns only in a process that is to be a pytest."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection = server.accept()[0]
        if os.fork():
            connection.close()
            continue
        server.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        _, streams, _, _ = socket.recv_fds(connection, 1, 3)
        request = json.loads(connection.makefile("rb").readline())
        if not (child := os.fork()):
            connection.close()
            return request, streams
        for stream in streams:
            os.close(stream)
        _supervise(child, connection)


def _supervise(child: int, client: socket.socket) -> None:
    """Tells the client how the pytest has ended, and ends it if the client does."""
    try:
        ended = os.pidfd_open(child)
        if ended not in select.select([ended, client.fileno()], [], [])[0]:
            os.kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with suppress(OSError):
            os.killpg(child, signal.SIGKILL)
        client.sendall(str(status).encode())
    finally:
        os._exit(0)


def main(address: str) -> int:
    server = socket.socket(socket.AF_UNIX)
    # A client connects as soon as the address exists, so it must be listening by then.
    server.bind(f"{address}.new")
    server.listen()
    Path(f"{address}.new").rename(address)
    # A client falls back on an ordinary pytest when this process ends.
    signal.alarm(_IMPORT_SECONDS)
    os.close(os.pidfd_open(os.getpid()))
    # As under the `pytest` script.
    sys.path[0] = str(Path(sys.executable).parent)
    run_pytest = distribution("pytest").entry_points["pytest"].load()
    # The entry point alone leaves pytest's own plugins for each fork to import.
    __import__("pytest")

    tracker = usage.start()
    hidden = HiddenModules(tracker)
    always_runs = tracker.always_runs
    packages = {name.partition(".")[0] for name in (*sys.modules, *hidden.names)}
    listing = Path(f"{address}.{LOADED}")
    listing.write_text(" ".join(packages))
    listing.rename(listing.with_name(LOADED))
    _spare_the_collector(tracker)
    signal.alarm(0)
    request, streams = _serve(server)

    os._exit = _EXIT
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["folder"])
    os.environ.update(request["env"])
    hidden.after_fork()
    sys.argv = request["argv"]
    imports.reload()
    tracker.always_runs = always_runs
    return int(run_pytest())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
