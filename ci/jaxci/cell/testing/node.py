"""Runs one machine's share of a group of processes: `python -m jaxci.cell.testing.node FOLDER`.

The machines hear of each other only through files in that folder, which they all see.
"""

import io
import json
import os
import pickle
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.config import Backend, Settings
from jaxci.config.backends import hardware
from jaxci.config.settings import values
from jaxci.system import Command, Finished, JaxciError, Journal, Runner, files, launchers, signals
from . import phase
from .monitor import Monitor
from .phase import PhaseResult
from .pytest_runner import PytestCall, PytestRunner, PytestSetup

JOB, _STOP = "job.pickle", "stop"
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
    work: Command | tuple[PytestSetup, PytestCall]


@dataclass
class ProcessResult:
    rank: int
    finished: Finished | None = None
    tests: PhaseResult = field(default_factory=PhaseResult)
    selections: set[str] = field(default_factory=set)
    was_ended: bool = False
    """jaxci has ended it, because of another."""
    ended_at: float = 0.0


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
        self.result = ProcessResult(rank)
        self._job, self._devices, self._folder = job, devices, folder
        runner = Runner(Journal(_Prefixed(rank)), context.settings.environ)
        self._context = replace(context, runner=runner)
        self._watched: list[Monitor] = []
        self._told: list[str] = []
        self._behind: tuple[str, float] = ("", 0.0)
        self._ending_since = 0.0

    def run(self) -> None:
        result, work = self.result, self._job.work
        with suppress(JaxciError):  # The runner's, once it has been stopped.
            if isinstance(work, Command):
                command = replace(work, env=self._variables(work.env))
                result.finished = self._context.runner.run(command, reap=True)
            else:
                call = replace(work[1], env=self._variables(work[1].env))
                pytest = PytestRunner(work[0], self._context, is_quiet=True)
                result.finished = phase.run_once(pytest, call, result.tests, self._watched)
                result.selections = self._watched[0].selections
        result.ended_at = time.time()
        if self._has_ended_early:
            (self._folder / _STOP).touch()
        files.write(result_file(self._folder, result.rank), pickle.dumps(result))

    @property
    def _has_ended_early(self) -> bool:
        """Then the others may be waiting for it."""
        finished, tests = self.result.finished, self.result.tests
        if finished is None or not self._watched:
            return finished is None or finished.status != 0
        return bool(tests.problems or tests.not_run or self._watched[0].losses)

    def _variables(self, given: Mapping[str, str | None]) -> dict[str, str | None]:
        """JAX takes its number and the count only from a launcher that it knows, as Open MPI is."""
        job, rank = self._job, self.result.rank
        env: dict[str, str | None] = {
            **given,
            "JAX_COORDINATOR_ADDRESS": job.coordinator,
            "JAX_COORDINATOR_BIND_ADDRESS": job.coordinator if job.nodes == 1 else None,
            # From version 5 on, JAX would ask mpi4py instead.
            "OMPI_VERSION": None,
            "OMPI_MCA_orte_hnp_uri": f"0.0;tcp://{job.coordinator}",
            "OMPI_COMM_WORLD_SIZE": str(job.count),
            "OMPI_COMM_WORLD_RANK": str(rank),
            "OMPI_COMM_WORLD_LOCAL_RANK": str(rank % (job.count // job.nodes)),
        }
        host = job.coordinator.rpartition(":")[0]
        env |= launchers.without_proxy(host, {**self._context.runner.environ, **given})
        if self._devices and job.backend.visible_devices:
            env |= hardware.variables(job.backend, self._devices)
            env["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(len(self._devices))))
        if rank and not isinstance(job.work, Command):
            env["COVERAGE_FILE"] = str(self._folder / f"coverage{rank}")
        return env

    def poll(self, names: Sequence[str]) -> None:
        """Tells the others of its failures, and ends it if need be. `names` are the folder's."""
        now = time.monotonic()
        if self._ending_since:
            if not self._watched or now - self._ending_since > _ENDING_SECONDS:
                self.kill()
        elif _STOP in names or self._waits_in_vain(names, now):
            self._ending_since = now
            # One that is past its own time limit is being ended for that.
            self.result.was_ended = not any(monitor.has_overdue for monitor in self._watched)
            for monitor in self._watched:
                monitor.end()

    def kill(self) -> None:
        self._context.runner.stop()

    def _waits_in_vain(self, names: Sequence[str], now: float) -> bool:
        if not self._watched:
            return False
        monitor, own = self._watched[0], f"{self.result.rank}.failed"
        if (failed := list(monitor.failed_at)) != self._told:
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
    with Context.open(settings) as context, ThreadPoolExecutor(len(shares)) as pool:
        group = [_Process(job, first + n, own, folder, context) for n, own in enumerate(shares)]
        running = {process: pool.submit(process.run) for process in group}
        try:
            while alive := [process for process, future in running.items() if not future.done()]:
                # Listing the folder also makes NFS look at it again.
                names = [path.name for path in folder.iterdir()]
                for process in alive:
                    process.poll(names)
                time.sleep(0.1)
        finally:
            for process in group:
                process.kill()
        for future in running.values():
            future.result()


if __name__ == "__main__":
    # By its name, under which jaxci can unpickle the results.
    from jaxci.cell.testing import node

    try:
        with signals.as_interrupts():
            node.main(Path(sys.argv[1]))
    except JaxciError as error:
        sys.exit(error.message)
    except KeyboardInterrupt:
        sys.exit(1)
