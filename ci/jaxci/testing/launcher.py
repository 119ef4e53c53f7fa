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
class Launch:
    """One phase, made definite for this machine."""

    name: str
    root: Path
    tests: Sequence[str]
    """The default selection, which a path among `args` replaces."""
    args: Sequence[str]
    workers: int
    """0 runs the tests in pytest's own process."""
    env: Mapping[str, str | None] = field(default_factory=dict)
    marker: str = ""
    without_marker: str = ""
    quick: bool = False
    """Imports only the files whose text names the marker."""
    slots: Sequence[Mapping[str, str | None]] = ()
    """The variables that pin a worker to a device, for each device."""
    flexible: bool = False
    """Nobody has asked for this number of workers, so fewer will do."""
    shortcuts: Mapping[str, object] = field(default_factory=dict)
    """More of the guest's plan. Without it, pytest runs as it would by itself."""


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
        if not any(arg.endswith("no:cacheprovider") for arg in launch.args):
            argv += ["-o", f"cache_dir={self.state}"]
        if launch.tests:
            argv += ["--rootdir", str(launch.root), "-o", f"testpaths={shlex.join(launch.tests)}"]
        argv += [f"-n{launch.workers}", f"--max-worker-restart={self.max_crashes}"]
        return Command([*argv, *launch.args], launch.root, launch.env)

    def run(
        self,
        launch: Launch,
        watched: list[Monitor],
        *,
        done: Collection[str] = (),
        only: Collection[str] | None = None,
    ) -> Finished:
        """Adds its monitor to `watched` first, so that an interrupt loses no result."""
        with self.cache.scratch("pytest") as folder:
            plan = {
                "folder": str(folder),
                **self.common,
                **launch.shortcuts,
                "quick": launch.quick,
                "workers": launch.workers,
                "slots": launch.slots,
                "marker": launch.marker,
                "without_marker": launch.without_marker,
                "done": list(done),
                "only": None if only is None else list(only),
            }
            self.runner.write(folder / events.LOST, "")
            path = self.runner.write(folder / "plan.json", json.dumps(plan))
            base = self.command(launch)
            command = Command(base.argv, base.cwd, {**base.env, guest.PLAN_VARIABLE: str(path)})
            monitor = Monitor(folder, self.timeout)
            watched.append(monitor)
            finished = None
            try:
                if arguments.is_interactive(launch.args):
                    finished = self.runner.interact(command)
                else:
                    echo = arguments.wants_output(launch.args)
                    finished = self.runner.run(command, echo=echo, watch=monitor.poll, reap=True)
                return finished
            finally:
                monitor.close(finished)
