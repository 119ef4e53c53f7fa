"""The places where a cell can stop, and what a shell finds there."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from jaxci.config import Settings, declared
from jaxci.system import Command, JaxciError, Runner, console
from jaxci.system.redaction import is_secret, redact
from . import client, server

Setup = Callable[[], AbstractContextManager[Mapping[str, str | None]]]
"""Gives a shell's changes to the environment, which hold for the block."""


def _no_venv() -> AbstractContextManager[Mapping[str, str | None]]:
    return nullcontext({})


@dataclass
class Halts:
    """Halts a cell where the settings ask for it, once at most."""

    session: str
    cwd: Path
    settings: Settings
    runner: Runner
    _setup: Setup = _no_venv
    _has_halted: bool = False

    def goes_on(self, work: str) -> bool:
        """Halts before `work` where that is asked for. False where a shell has taken its place."""
        if self.settings[declared.SHELL]:
            console.say(f"  a shell in {self.cwd}, in place of {work}")
            with self._setup() as changes:
                env = {**changes, **client.prompt(self.session)}
                self.runner.interact(Command(client.shell(self.runner.environ), self.cwd, env))
            return False
        if self.settings[declared.HALT] == "always":
            self._halt(f"before {work}")
        return True

    @contextmanager
    def on_error(self, setup: Setup = _no_venv) -> Iterator[None]:
        """Halts if the block fails, under `on-error` and also under `always`."""
        self._setup = setup
        try:
            yield
        except JaxciError as error:
            if self.settings[declared.HALT] != "never" and not self._has_halted:
                self._halt(f"after an error: {error.message}")
            raise

    def _halt(self, when: str) -> None:
        self._has_halted = True
        lines = [f"{self.session} is halted {when}", "Leave this shell to let it go on."]
        console.say(f"  {lines[0]}")
        with self._setup() as changes:
            merged = {**self.runner.environ, **changes}
            env = {name: value for name, value in merged.items() if value is not None}
            shared = {name: value for name, value in env.items() if not is_secret(name, value)}
            if withheld := sorted(env.keys() - shared.keys()):
                lines.append(f"Withheld as secrets: {', '.join(withheld)}")
            shell = server.ShellState(self.session, self.cwd, shared, redact("\n".join(lines)))
            first, idle = self.settings[declared.HALT_WAIT], self.settings[declared.HALT_IDLE]
            server.wait(shell, first, idle, self.runner.journal)
