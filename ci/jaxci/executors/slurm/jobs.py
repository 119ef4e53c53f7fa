"""One job, from `sbatch` to its end. It never outlives the run that submitted it."""

import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.config import Backend, Settings, declared
from jaxci.system import Command, Runner, SlurmError, launchers

FORGOTTEN = "no longer listed"
_ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT", FORGOTTEN),
)
_ORDINARY_REASONS = ("None", "Priority", "Resources")
_GPU_OPTION = re.compile(r"--gpus|--gres=|--gres$|-G")
_NO_GPUS = "--gres=none"
_GPU_VARIABLES = ("SBATCH_GPUS", "SBATCH_GRES")
# Every question is work for a controller that the whole cluster shares.
_LONGEST_PAUSE_SECONDS = 15
# A controller that restarts is away for a while, and its jobs run on.
_OUTAGE_SECONDS = 600
# Slurm's own default gives a cancelled job 30 seconds to end.
_CANCEL_SECONDS = 60


@dataclass(frozen=True)
class Task:
    """A job, or one element of an array."""

    state: str
    reason: str = ""
    nodes: str = ""
    first_node: str = ""

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


@dataclass
class SlurmJob:
    name: str
    """Unique, so that the job can be cancelled before its id is known."""
    runner: Runner
    id: str = ""
    cluster: str = ""
    """Only where sbatch has sent it to another than the default one."""
    tasks: dict[str, Task] = field(default_factory=dict)
    """By array index, each as it was last seen."""

    @property
    def where(self) -> list[str]:
        """The flag for its cluster, since an id means another job on each one."""
        return [f"--clusters={self.cluster}"] if self.cluster else []

    def submission(
        self, script: str, options: Sequence[str], settings: Settings, env: Mapping[str, str]
    ) -> Command:
        """`sbatch`, for the shell command `script`. The user's arguments win over `options`."""
        # A job that Slurm started again would write over its own results.
        argv = ["sbatch", "--no-requeue", "--export=ALL", *options, *settings[declared.SLURM_ARGS]]
        argv += ["--parsable", f"--job-name={self.name}", f"--wrap={script}"]
        changes = {**launchers.without_outer_job(self.runner.environ), **env}
        return Command(argv, Path.cwd(), changes)

    def command(self, program: str, *options: str) -> Command:
        """`squeue` or `scancel`, for this job alone."""
        argv = [program, f"--name={self.name}", f"--user={os.getuid()}", *self.where, *options]
        # A user's defaults, such as SCANCEL_PARTITION, would hide the job.
        own = (name for name in self.runner.environ if name.startswith(f"{program.upper()}_"))
        return Command(argv, Path("/"), dict.fromkeys(own))

    @property
    def states(self) -> Counter[str]:
        return Counter(task.state for task in self.tasks.values())

    @property
    def has_ended(self) -> bool:
        return bool(self.tasks) and all(task.has_ended for task in self.tasks.values())

    def refresh(self) -> None:
        options = ["--all", "--array", "--states=all", "--noheader", "--format=%K|%T|%N|%B|%r"]
        finished = self.runner.query(self.command("squeue", *options))
        finished.check(SlurmError, f"asking Slurm about job {self.id}")
        listed = {}
        for line in finished.stdout.splitlines():
            if line.count("|") >= 4:
                index, state, nodes, first_node, reason = line.split("|", 4)
                listed[index] = Task(state, reason, nodes, first_node)
        # The controller forgets a job some minutes after its end.
        for index, task in self.tasks.items():
            listed.setdefault(index, task if task.has_ended else Task(FORGOTTEN))
        self.tasks = listed or {"N/A": Task(FORGOTTEN)}

    def wait(self, is_done: Callable[[], bool], seconds: float = float("inf")) -> None:
        journal = self.runner.journal
        began = answered = time.monotonic()
        while time.monotonic() - began < seconds:
            try:
                self.refresh()
                answered = time.monotonic()
            except SlurmError:
                if time.monotonic() - answered > _OUTAGE_SECONDS:
                    raise
            if is_done():
                return
            for task in self.tasks.values():
                if task.state == "PENDING" and task.reason not in _ORDINARY_REASONS:
                    journal.note(f"Slurm holds job {self.id} back: {task.reason}")
            counted = ", ".join(f"{count} {state.lower()}" for state, count in self.states.items())
            journal.progress(f"job {self.id}: {counted}")
            time.sleep(min(0.2 + (time.monotonic() - began) / 10, _LONGEST_PAUSE_SECONDS))

    def cancel(self) -> None:
        """Returns once the job has ended, so that nothing writes to the run's folders any more."""
        finished = self.runner.query(self.command("scancel"))
        if finished.status and self.id:
            by_hand = " ".join(["scancel", *self.where, self.id])
            self.runner.journal.note(f"job {self.id} may still be there: run `{by_hand}`")
        elif self.id:
            with suppress(SlurmError):
                self.wait(lambda: self.has_ended, _CANCEL_SECONDS)


def require(runner: Runner) -> None:
    path = runner.environ.get("PATH")
    with runner.journal.unless_dry_run(SlurmError):
        for program in ("sbatch", "squeue", "scancel", "srun"):
            if not shutil.which(program, path=path):
                raise SlurmError(
                    f"this is to run on Slurm, and there is no {program}",
                    hint="Run it on the cluster's login node, or without --slurm and JAXCI_SLURM.",
                )


def gpus_of_step(backend: Backend, count: int, settings: Settings) -> list[str]:
    has_gpus = "GPU" in backend.hardware and _NO_GPUS not in settings[declared.SLURM_ARGS]
    return [f"--gpus-per-node={count}"] if has_gpus else []


def gpus_of_job(of_step: Sequence[str], settings: Settings) -> Sequence[str]:
    """The job's GPU flags. None where the user gives them, perhaps with a GPU type."""
    by_option = any(map(_GPU_OPTION.match, settings[declared.SLURM_ARGS]))
    by_variable = any(name.startswith(_GPU_VARIABLES) for name in settings.environ)
    return [] if by_option or by_variable else of_step


@contextmanager
def submitted(
    name: str,
    script: str,
    options: Sequence[str],
    settings: Settings,
    runner: Runner,
    env: Mapping[str, str] | None = None,
) -> Iterator[SlurmJob]:
    """A job that runs the shell command `script`, and is cancelled when the block ends."""
    job = SlurmJob(f"jaxci-{name}-{os.urandom(4).hex()}", runner)
    sbatch = job.submission(script, options, settings, env or {})
    with ExitStack() as watched:
        watched.enter_context(runner.if_killed(job.command("scancel")))
        try:
            with runner.journal.step("submit") as step:
                finished = runner.run(sbatch, capture=True)
                hint = "Check JAXCI_SLURM_ARGS. `sinfo` shows what the cluster has."
                finished.check(SlurmError, "sbatch", hint)
                found = re.search(r"^(\d+);?(\S*)$", finished.stdout, re.MULTILINE)
                if not found and not runner.dry_run:
                    raise SlurmError("sbatch submitted no job", hint=hint, output=finished.tail)
                job.id, job.cluster = found.groups() if found else ("JOB", "")
                if job.cluster:
                    # The first one was started before sbatch had chosen it.
                    watched.enter_context(runner.if_killed(job.command("scancel")))
                step.detail = f"Slurm job {job.id}"
            yield job
        finally:
            if not runner.dry_run and not job.has_ended:
                job.cancel()
