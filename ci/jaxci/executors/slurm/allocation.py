"""Whole nodes that a run keeps, so that all its commands run on the same ones, and queue once."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.config import Settings
from jaxci.system import Command, Runner, SlurmError, launchers
from . import jobs
from .jobs import SlurmJob


@dataclass(frozen=True)
class Allocation:
    job: SlurmJob
    nodes: int
    gpus: Sequence[str]
    """Each step asks again, since an exclusive job has all the GPUs of its nodes."""

    def step(self, command: Command, per_node: int) -> Command:
        """`command`, as that many processes on each node. They all end when one fails."""
        argv: list[str | Path] = ["srun", f"--jobid={self.job.id}", *self.job.where]
        argv += [f"--nodes={self.nodes}", f"--ntasks={self.nodes * per_node}"]
        argv += [f"--ntasks-per-node={per_node}", *self.gpus]
        argv += ["--export=ALL", "--kill-on-bad-exit=1", *command.argv]
        environ = self.job.runner.environ
        env = {**launchers.without_outer_job(environ), **command.env}
        for task in self.job.tasks.values():
            env |= launchers.without_proxy(task.first_node, {**environ, **env})
        return replace(command, argv=argv, env=env)

    def check(self) -> None:
        """Raises if Slurm has ended the job, which would explain a step that has failed."""
        self.job.wait(lambda: "COMPLETING" not in self.job.states, 60)
        for state in self.job.states:
            if state != "RUNNING":
                raise _ended(self.job, state)


@contextmanager
def allocated(
    name: str,
    nodes: int,
    per_node: int,
    gpus: Sequence[str],
    seconds: float,
    settings: Settings,
    runner: Runner,
) -> Iterator[Allocation]:
    options = [f"--nodes={nodes}", f"--ntasks-per-node={per_node}"]
    options += jobs.gpus_of_job(gpus, settings)
    # A neighbour on the node would be part of the measurement.
    options += ["--exclusive", f"--time={math.ceil(seconds / 60)}", "--output=/dev/null"]
    with jobs.submitted(name, "exec sleep infinity", options, settings, runner) as job:
        if not runner.dry_run:
            with runner.journal.step("wait for nodes") as step:
                job.wait(lambda: job.has_ended or "RUNNING" in job.states)
                task = next(iter(job.tasks.values()))
                if task.has_ended:
                    raise _ended(job, task.state)
                step.detail = task.nodes
        yield Allocation(job, nodes, gpus)


def _ended(job: SlurmJob, state: str) -> SlurmError:
    asking = " ".join(["scontrol", *job.where, "show", "job", job.id])
    return SlurmError(
        f"Slurm has ended job {job.id} ({state})",
        hint=f"`{asking}` says more. JAXCI_SLURM_ARGS can set its --time.",
    )
