"""Starts one pytest, and follows it to its end."""

import json
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci import guest
from jaxci.guest import events
from jaxci.system.cache import Cache
from jaxci.system.runner import Command, Finished, Runner
from jaxci.testing import arguments
from jaxci.testing.guest_files import PACKAGE
from jaxci.testing.monitor import Monitor
from jaxci.venvs.environments import Venv


@dataclass(frozen=True)
class Shard:
    index: int
    count: int
    durations: Mapping[str, float]
    """From a file that all the shards' machines have."""


@dataclass(frozen=True)
class Launch:
    """One phase, made definite for this machine."""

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
    slots: Sequence[Mapping[str, str | None]] = ()
    """The variables that pin a worker to a device, for each device."""
    automatic: bool = False
    """Nobody has asked for workers, so they give way to a suite that cannot have them."""
    spread: bool = False
    """Even a small file is split where a worker would otherwise have nothing."""
    shard: Shard | None = None
    continues: bool = False
    """An earlier pytest has run other tests of this cell, and its coverage is to be kept."""
    is_continued: bool = False
    compiled: Mapping[str, object] | None = None
    """The compilation cache."""
    durations: Mapping[str, float] = field(default_factory=dict)
    sequences: Sequence[Sequence[str]] = ()
    """The tests that each worker starts with, to repeat an earlier order."""

    @property
    def xdist_args(self) -> list[str]:
        return [] if self.workers is None else [f"-n{self.workers}"]


@dataclass
class Launcher:
    venv: Venv
    state: Path
    """Pytest's own cache, for `--lf` and the like."""
    common: Mapping[str, object]
    """The part of the guest's plan that is the same for every launch."""
    timeout: float
    max_crashes: int
    cache: Cache
    runner: Runner

    def command(self, launch: Launch) -> Command:
        # The script, since `python -m pytest` would put the source tree on sys.path.
        argv = [str(self.venv.path / "bin/pytest"), "-p", f"{PACKAGE}.plugin"]
        argv += ["--continue-on-collection-errors"]
        if "no:cacheprovider" not in arguments.parse(launch.args).options.get("plugins", ()):
            argv += ["-o", f"cache_dir={self.state}"]
        if launch.tests:
            argv += ["--rootdir", str(launch.root), "-o", f"testpaths={shlex.join(launch.tests)}"]
        argv += self._restart_args(launch)
        args = arguments.extended(launch.args, *launch.xdist_args)
        return Command([*argv, *args], launch.folder, launch.env)

    def _restart_args(self, launch: Launch) -> list[str]:
        return [f"--max-worker-restart={self.max_crashes}"] if launch.workers else []

    def run(
        self,
        launch: Launch,
        watched: list[Monitor],
        *,
        done: Collection[str] = (),
        only: Collection[str] | None = None,
    ) -> Finished:
        """Runs all but the `done` tests, or as a second try `only` some, which writes no reports.

        Adds its monitor to `watched` first, so that an interrupt loses no result.
        """
        parsed = arguments.parse(launch.args)
        with self.cache.scratch("pytest") as folder:
            plan = {
                "folder": str(folder),
                **self.common,
                "compiled": launch.compiled,
                "durations": launch.durations,
                "sequences": launch.sequences,
                "shard": launch.shard and vars(launch.shard),
                "quick": launch.quick,
                "workers": launch.workers,
                "xdist_args": [*launch.xdist_args, *self._restart_args(launch)],
                "yields_workers": bool(launch.automatic and launch.workers and not launch.slots),
                "spread": launch.spread,
                "slots": launch.slots,
                "marker": launch.marker,
                "without_marker": launch.without_marker,
                "continues": launch.continues or bool(done),
                "is_continued": launch.is_continued,
                "done": list(done),
                "only": None if only is None else list(only),
            }
            self.runner.write(folder / events.LOST, "")
            path = self.runner.write(folder / "plan.json", json.dumps(plan))
            base = self.command(launch)
            command = Command(base.argv, base.cwd, {**base.env, guest.PLAN_VARIABLE: str(path)})
            monitor = Monitor(folder, 0 if parsed.is_interactive else self.timeout)
            watched.append(monitor)
            finished = None
            try:
                if parsed.is_interactive:
                    finished = self.runner.interact(command, reap=True)
                else:
                    echo = parsed.wants_output and only is None
                    finished = self.runner.run(command, echo=echo, watch=monitor.poll, reap=True)
                return finished
            finally:
                monitor.close(finished)
