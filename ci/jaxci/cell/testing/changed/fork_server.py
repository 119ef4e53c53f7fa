"""Keeps a process with pytest and JAX imported, from which each file's pytest is forked."""

import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jaxci.cell.testing.environment import TestEnvironment
from jaxci.cell.testing.guest_files import PACKAGE
from jaxci.cell.testing.pytest_command import PytestCall
from jaxci.guest import IMPORTS_VARIABLE, fork_client
from jaxci.system import Command, JaxciError, Journal, Runner, files

# Each is a pytest that was started in vain.
_MOST_REFUSALS = 3


class ForkServer:
    def __init__(self, tests: TestEnvironment, call: PytestCall) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="jaxci-", dir="/tmp")
        self._address = f"{self._folder.name}/socket"
        self._runner = Runner(Journal(), tests.context.runner.environ)
        self._python = tests.installation.venv.python
        self.refusals = 0
        self._wheels = _wheels_of(tests)
        argv = ["-m", f"{PACKAGE}.fork_server", self._address]
        command = Command([self._python, *argv], self._python.parent, call.env)

        def serve() -> None:
            with suppress(JaxciError):
                self._runner.run(command, reap=True)

        self._thread = threading.Thread(target=serve, daemon=True)
        self._thread.start()

    @property
    def is_useful(self) -> bool:
        return self.refusals < _MOST_REFUSALS and self._thread.is_alive()

    def is_stale(self, tests: TestEnvironment) -> bool:
        """Whether a wheel has changed since the server imported something from it."""
        changed = {name for name, _ in _wheels_of(tests) ^ self._wheels}
        names = (file for wheel in changed for file in tests.installation.venv.files_of(wheel))
        tops = {name.partition("/")[0] for name in names}
        try:
            loaded = Path(self._folder.name, fork_client.LOADED).read_text().split()
        except FileNotFoundError:
            return bool(changed)
        return any(top.partition(".")[0] in loaded or top.endswith(".pth") for top in tops)

    def client(self, pytest: Command) -> Command:
        argv = [self._python, "-IS", fork_client.__file__, self._address, *pytest.argv]
        return replace(pytest, argv=argv)

    def close(self) -> None:
        self._runner.stop()
        self._thread.join()
        self._folder.cleanup()


def _wheels_of(tests: TestEnvironment) -> set[tuple[str, str]]:
    return {(wheel.name, wheel.sha256) for wheel in tests.installation.provenance.wheels}


def for_call(
    tests: TestEnvironment, call: PytestCall, kept: dict[str, ForkServer]
) -> ForkServer | None:
    """None but for the CPU on Linux: macOS and the vendors' libraries are not safe to fork."""
    if tests.platform != "cpu" or sys.platform != "linux":
        return None
    env = {name: value for name, value in call.env.items() if name != IMPORTS_VARIABLE}
    stamp = (tests.installation.venv.path / "pyvenv.cfg").stat().st_ctime_ns
    key = files.digest([tests.installation.venv.path, stamp, env, tests.context.runner.environ])
    for other, server in list(kept.items()):
        if other != key or server.is_stale(tests):
            kept.pop(other).close()
    if key not in kept:
        kept[key] = ForkServer(tests, call)
    return kept[key]
