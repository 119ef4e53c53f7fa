"""Runs one machine's share of a group of processes: `python -m jaxci.cell.testing.node FOLDER`.

The machines hear of each other only through files in that folder, which they all see.
"""

import io
import json
import os
import pickle
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.config import Backend, Settings
from jaxci.config.backends import hardware
from jaxci.config.settings import values
from jaxci.system import Command, Finished, JaxciError, Journal, Runner, files, launchers, signals
from . import side_by_side
from .monitor import Monitor
from .process_results import ProcessResult
from .pytest_command import PytestCall, PytestSetup
from .pytest_runner import PytestRunner

Work = Command | tuple[PytestSetup, PytestCall]

JOB = "job.pickle"
_STOP = "stop"
# How long a process gets to finish a test that has failed in another, for which it may be waiting.
_PATIENCE_SECONDS = 20
# From the request for its stack to its end, for one that pytest's monitor does not know yet.
_ENDING_SECONDS = 3


@dataclass(frozen=True)
class GroupJob:
    count: int
    nodes: int
    coordinator: str
    backend: Backend
    work: Work

    def variables(self, rank: int, devices: Sequence[str]) -> dict[str, str | None]:
        """JAX takes its number and the count only from a launcher that it knows, as Open MPI is."""
        env = {
            "JAX_COORDINATOR_ADDRESS": self.coordinator,
            "JAX_COORDINATOR_BIND_ADDRESS": self.coordinator if self.nodes == 1 else None,
            # From version 5 on, JAX would ask mpi4py instead.
            "OMPI_VERSION": None,
            "OMPI_MCA_orte_hnp_uri": f"0.0;tcp://{self.coordinator}",
            "OMPI_COMM_WORLD_SIZE": str(self.count),
            "OMPI_COMM_WORLD_RANK": str(rank),
            "OMPI_COMM_WORLD_LOCAL_RANK": str(rank % (self.count // self.nodes)),
        }
        if devices and self.backend.visible_devices:
            env |= hardware.variables(self.backend, devices)
            env["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(len(devices))))
        return env


def result_file(folder: Path, rank: int) -> Path:
    return folder / f"{rank}.pickle"


class _Prefixed(io.StringIO):
    """Passes a process's log on to jaxci, with its number before each line."""

    def __init__(self, rank: int) -> None:
        super().__init__()
        self._rank = rank

    def write(self, text: str) -> int:
        if not text.startswith("$ cd "):
            lines = "".join(f"[{self._rank}] {line}\n" for line in text.splitlines())
            sys.stdout.buffer.write(lines.encode(errors="replace"))
            sys.stdout.buffer.flush()
        return len(text)


class _Process:
    def __init__(
        self, job: GroupJob, rank: int, devices: Sequence[str], folder: Path, context: Context
    ) -> None:
        runner = Runner(Journal(_Prefixed(rank)), context.settings.environ)
        self.context = replace(context, runner=runner)
        self._result = ProcessResult(rank)
        self._job, self._devices, self._folder = job, devices, folder
        self._monitors: list[Monitor] = []
        self._told: list[str] = []
        """Its failures, as the others know them."""
        self._behind: tuple[str, float] = ("", 0.0)
        """The test that it is still in, which has failed in another process, and since when."""
        self._ending_since = 0.0

    def run(self) -> None:
        result, work = self._result, self._job.work
        with suppress(JaxciError):  # The runner's, once it has been stopped.
            if isinstance(work, Command):
                command = replace(work, env=self._variables(work.env))
                result.finished = self.context.runner.run(command, reap=True)
            else:
                result.finished = self._run_pytest(*work)
        result.ended_at = time.time()
        if self._has_ended_early:
            (self._folder / _STOP).touch()
        files.write(result_file(self._folder, result.rank), pickle.dumps(result))

    def _run_pytest(self, setup: PytestSetup, call: PytestCall) -> Finished:
        env = self._variables(call.env)
        if self._result.rank:
            env["COVERAGE_FILE"] = str(self._folder / f"coverage{self._result.rank}")
        pytest = PytestRunner(setup, self.context, is_quiet=True, monitors=self._monitors)
        finished = pytest.run(replace(call, env=env), self._result.tests)
        self._result.selections = self._monitors[0].selections
        return finished

    @property
    def _has_ended_early(self) -> bool:
        """Then the others may be waiting for it."""
        finished, tests = self._result.finished, self._result.tests
        if finished is None:
            return True
        if not self._monitors:
            return finished.status != 0
        return bool(tests.problems or tests.not_run or self._monitors[0].losses)

    def _variables(self, given: Mapping[str, str | None]) -> dict[str, str | None]:
        env = {**given, **self._job.variables(self._result.rank, self._devices)}
        host = self._job.coordinator.rpartition(":")[0]
        env |= launchers.without_proxy(host, {**self.context.runner.environ, **given})
        return env

    def poll(self, names: Sequence[str]) -> None:
        """Tells the others of its failures, and ends it if need be. `names` are the folder's."""
        now = time.monotonic()
        if self._ending_since:
            if not self._monitors or now - self._ending_since > _ENDING_SECONDS:
                self.context.runner.stop()
        elif _STOP in names or self._waits_in_vain(names, now):
            self._ending_since = now
            # One that is past its own time limit is being ended for that.
            self._result.was_ended = not any(monitor.has_overdue for monitor in self._monitors)
            for monitor in self._monitors:
                monitor.end()

    def _waits_in_vain(self, names: Sequence[str], now: float) -> bool:
        if not self._monitors:
            return False
        monitor = self._monitors[0]
        own = f"{self._result.rank}.failed"
        if (failed := list(monitor.result.failed_at)) != self._told:
            self._told = failed
            files.write_json(self._folder / own, failed)
        others = (self._folder / name for name in names if name.endswith(".failed") and name != own)
        current = monitor.current
        if not any(current in json.loads(path.read_bytes()) for path in others):
            current = ""
        if current != self._behind[0]:
            self._behind = current, now
        return bool(current) and now - self._behind[1] > _PATIENCE_SECONDS


def _shares(job: GroupJob, settings: Settings) -> list[Sequence[str]]:
    """This machine's devices, for each of its processes."""
    count = job.count // job.nodes
    numbers = hardware.require("this node", job.backend, settings).numbers
    each = len(numbers) // count
    return [numbers[index * each : (index + 1) * each] for index in range(count)]


def main(folder: Path) -> None:
    job: GroupJob = pickle.loads((folder / JOB).read_bytes())
    settings = values.load(home=Path.cwd(), start=Path.cwd(), environ=os.environ)
    shares = _shares(job, settings)
    first = len(shares) * int(os.environ["SLURM_PROCID"]) if job.nodes > 1 else 0

    def poll(alive: Collection[_Process]) -> None:
        # Listing the folder also makes NFS look at it again.
        names = [path.name for path in folder.iterdir()]
        for process in alive:
            process.poll(names)

    with Context.open(settings) as context:
        group = [_Process(job, first + n, own, folder, context) for n, own in enumerate(shares)]
        list(side_by_side.run(_Process.run, group, len(group), poll))


if __name__ == "__main__":
    try:
        with signals.as_interrupts():
            main(Path(sys.argv[1]))
    except JaxciError as error:
        sys.exit(error.message)
    except KeyboardInterrupt:
        sys.exit(1)
