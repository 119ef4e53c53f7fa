"""Starts one pytest, and follows it to its end."""

import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci import guest
from jaxci.cell.context import Context
from jaxci.cell.venvs.environments import Venv
from jaxci.config import declared
from jaxci.guest import events
from jaxci.guest.protocol import CachePlan, Expected, FilePlan, PytestPlan, ShardPlan, TargetSpec
from jaxci.system import Command, Finished
from . import arguments
from .guest_files import PACKAGE
from .monitor import Monitor


@dataclass(frozen=True)
class PytestCall:
    """One pytest command: a phase, made definite for this machine."""

    name: str
    root: Path
    folder: Path
    """Where pytest runs: `root`, or a folder within it."""
    tests: Sequence[str]
    """The default selection, which a path among `args` replaces."""
    args: Sequence[str]
    workers: int | None
    """0 runs the tests in pytest's own process. None leaves it to the project's configuration."""
    env: Mapping[str, str | None] = field(default_factory=dict)
    marker: str = ""
    without_marker: str = ""
    quick: bool = False
    """Imports only the files whose text names the marker."""
    slots: Sequence[dict[str, str | None]] = ()
    """The variables that pin a worker to a device, for each device."""
    controller_env: Mapping[str, str] | None = None
    """For the process that starts the workers, where they have slots."""
    automatic: bool = False
    """Nobody has asked for workers, so they give way to a suite that cannot have them."""
    spread: bool = False
    """Even a small file is split where a worker would otherwise have nothing."""
    shard: ShardPlan | None = None
    continues: bool = False
    """An earlier pytest has run other tests of this cell, and its coverage is to be kept."""
    is_continued: bool = False
    compiled: CachePlan | None = None
    """The compilation cache."""
    durations: dict[str, float] = field(default_factory=dict)
    sequences: Sequence[list[str]] = ()
    """The tests that each worker starts with, to repeat an earlier order."""
    file: FilePlan | None = None

    @property
    def xdist_args(self) -> list[str]:
        return [] if self.workers is None else [f"-n{self.workers}"]


@dataclass(frozen=True)
class PytestSetup:
    """What is the same for every pytest of a cell."""

    venv: Venv
    state: Path
    """Pytest's own cache, for `--lf` and the like."""
    expected: Expected
    target: TargetSpec | None
    core_dumps: bool


@dataclass
class PytestRunner:
    setup: PytestSetup
    context: Context
    is_quiet: bool = False
    """Its output goes to the log alone, whatever the arguments ask for."""

    def __post_init__(self) -> None:
        settings, self.runner = self.context.settings, self.context.runner
        self.state = self.setup.state
        self.retries = settings[declared.TEST_RETRIES]
        self.max_crashes = settings[declared.MAX_CRASHES]

    def command(self, call: PytestCall) -> Command:
        # The script, since `python -m pytest` would put the source tree on sys.path.
        argv = [str(self.setup.venv.path / "bin/pytest"), "-p", f"{PACKAGE}.plugin"]
        argv += ["--continue-on-collection-errors"]
        if "no:cacheprovider" not in arguments.parse(call.args).options.get("plugins", ()):
            argv += ["-o", f"cache_dir={self.state}"]
        if call.tests:
            argv += ["--rootdir", str(call.root), "-o", f"testpaths={shlex.join(call.tests)}"]
        argv += self._restart_args(call)
        args = arguments.extended(call.args, *call.xdist_args)
        return Command([*argv, *args], call.folder, call.env)

    def started_as(self, command: Command) -> Command:
        return command

    def _restart_args(self, call: PytestCall) -> list[str]:
        return [f"--max-worker-restart={self.max_crashes}"] if call.workers else []

    def run(
        self,
        call: PytestCall,
        watched: list[Monitor],
        *,
        done: Collection[str] = (),
        only: Collection[str] | None = None,
    ) -> Finished:
        """Runs all but the `done` tests, or as a second try `only` some, which writes no reports.

        Adds its monitor to `watched` first, so that an interrupt loses no result.
        """
        parsed = arguments.parse(call.args)
        with self.context.cache.scratch("pytest") as folder:
            plan: PytestPlan = {
                "folder": str(folder),
                "expected": self.setup.expected,
                "target": self.setup.target,
                "core_dumps": self.setup.core_dumps,
                "retries": self.retries,
                "compiled": call.compiled,
                "durations": call.durations,
                "sequences": list(call.sequences),
                "shard": call.shard,
                "quick": call.quick,
                "workers": call.workers,
                "xdist_args": [*call.xdist_args, *self._restart_args(call)],
                "yields_workers": bool(call.automatic and call.workers and not call.slots),
                "spread": call.spread,
                "slots": list(call.slots),
                "controller_env": dict(call.controller_env or {}),
                "marker": call.marker,
                "without_marker": call.without_marker,
                "continues": call.continues or bool(done),
                "is_continued": call.is_continued,
                "done": list(done),
                "only": None if only is None else list(only),
                "file": call.file,
            }
            self.runner.write(folder / events.LOST, "")
            path = self.runner.write(folder / "plan.json", json.dumps(plan))
            base = self.started_as(self.command(call))
            command = Command(base.argv, base.cwd, {**base.env, guest.PLAN_VARIABLE: str(path)})
            timeout = self.context.settings[declared.TEST_TIMEOUT]
            monitor = Monitor(folder, 0 if parsed.is_interactive else timeout)
            watched.append(monitor)
            finished = None
            try:
                if parsed.is_interactive:
                    finished = self.runner.interact(command, reap=True)
                else:
                    echo = parsed.wants_output and only is None and not self.is_quiet
                    finished = self.runner.run(command, echo=echo, watch=monitor.poll, reap=True)
                return finished
            finally:
                monitor.close(finished)
