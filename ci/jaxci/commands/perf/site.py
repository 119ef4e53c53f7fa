"""Where a workload's commands run: a venv or an image, on this machine or on Slurm's nodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxci.executors.slurm.allocation import Allocation
from jaxci.system import Command, Finished, Runner


def _as_it_is(command: Command) -> Command:
    return command


def _none(command: Command) -> Sequence[str]:
    return ()


@dataclass(frozen=True)
class TrainingSite:
    runner: Runner
    env: Mapping[str, str | None]
    wrap: Callable[[Command], Command] = _as_it_is
    """Puts a command into its container."""
    allocation: Allocation | None = None
    srun_options: Callable[[Command], Sequence[str]] = _none

    def run(
        self,
        argv: Sequence[str | Path],
        cwd: Path,
        *,
        timeout: float,
        env: Mapping[str, str | None] | None = None,
        per_node: int = 1,
        capture: bool = False,
    ) -> Finished:
        command = self.wrap(Command(argv, cwd, {**self.env, **(env or {})}))
        if self.allocation:
            command = self.allocation.step(command, per_node, self.srun_options(command))
        finished = self.runner.run(command, capture=capture, timeout=timeout, reap=True)
        if finished.status and self.allocation:
            self.allocation.check()
        return finished
