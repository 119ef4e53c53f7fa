"""Runs pytest or a command as several processes, which `jax.distributed.initialize()` joins."""

import pickle
import socket
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.config import Backend, Settings, declared
from jaxci.config.backends.hardware import Hardware
from jaxci.results import cases, coverage
from jaxci.results.cases import Case
from jaxci.system import (
    Command,
    DeviceError,
    Finished,
    JaxciError,
    SettingsError,
    TestsFailedError,
    bundled,
    console,
    launchers,
)
from . import arguments, node
from .node import ProcessResult
from .phase import PhaseResult
from .pytest_runner import PytestCall, PytestSetup

_FOR_THE_NODE = (declared.CACHE_DIR, declared.DEVICE_ROOT, declared.TEST_TIMEOUT)
_WORST_FIRST = ("crashed", "timed_out", "failed")


@dataclass(frozen=True)
class ProcessGroup:
    backend: Backend
    nodes: int
    context: Context

    @property
    def count(self) -> int:
        return self.context.settings[declared.PROCESSES]


def check(backend: Backend, found: Hardware, nodes: int, settings: Settings) -> None:
    """Refuses a number of processes that these machines cannot take."""
    processes, said = settings[declared.PROCESSES], settings.describe(declared.PROCESSES)
    if processes < 2:
        return
    if processes % nodes:
        raise SettingsError(f"{said} cannot be spread evenly over {nodes} nodes")
    if nodes > 1 and settings[declared.RUN_DOCKER_CONTAINER]:
        raise SettingsError(
            "processes in a container cannot span several nodes",
            hint="Add --nodes=1 to JAXCI_SLURM_ARGS, or run without a container.",
        )
    if backend.platform == "cpu" or (each := processes // nodes) == 1:
        return
    if backend.lock_file or not backend.visible_devices:
        raise DeviceError(
            f"{said}, and jaxci cannot share {backend.hardware} among processes",
            hint="With --slurm, each process gets a machine of its own.",
        )
    if len(found.numbers) < each:
        raise DeviceError(
            f"{said}, and this machine offers {console.plural(len(found.numbers), 'device')}",
            hint="Each process needs one. With --slurm, each gets a machine of its own.",
        )


def run_command(group: ProcessGroup, command: Command) -> tuple[Finished, str]:
    """How the first to fail has ended, and which one that is."""
    for result in _run(group, command, command, echo=True):
        if result.finished and result.finished.status and not result.was_ended:
            return result.finished, f"in {_named([result.rank], group.count)}"
    return Finished(0), ""


def run_pytest(
    group: ProcessGroup, setup: PytestSetup, call: PytestCall, shown: Command, into: PhaseResult
) -> None:
    """A test passes only if it passes in every process."""
    parsed, total = arguments.parse(call.args), group.count
    if parsed.is_interactive:
        raise SettingsError(f"a debugger cannot have the terminal in {total} processes")
    if group.context.settings[declared.TEST_RETRIES]:
        group.context.journal.note("a test is not tried again in several processes")
    into.call = call
    results = _run(group, (setup, call), shown, echo=parsed.wants_output)
    for name in dict.fromkeys(name for result in results for name in result.tests.cases):
        if case := _merged(name, results):
            cases.add(into.cases, case)
    for result in results:
        for problem in () if result.was_ended else result.tests.problems:
            message = f"{_named([result.rank], total)}: {problem.message}"
            into.problems.append(TestsFailedError(message, output=problem.output))
        ran = sum("::" in name for name in result.tests.cases) + result.tests.not_run
        into.not_run = max(into.not_run, ran - sum("::" in name for name in into.cases))
        into.narrowed |= result.tests.narrowed
        into.unproved |= result.tests.unproved
        into.collected = into.collected or result.tests.collected
        into.stopped = into.stopped or result.tests.stopped
    if len({digest for result in results for digest in result.selections}) > 1:
        message = "the processes collected different tests, or in different orders"
        into.problems.append(TestsFailedError(message))
    into.coverage = coverage.combined(result.tests.coverage for result in results)


def _merged(name: str, results: Sequence[ProcessResult]) -> Case | None:
    """One result from those of the processes. None if some have none, and no other has failed."""
    found = {r.rank: r.tests.cases[name] for r in results if name in r.tests.cases}
    ended = {r.rank for r in results if r.was_ended}
    waiting = {rank for rank in ended & found.keys() if found[rank].outcome in _WORST_FIRST[:2]}
    bad = {rank: case for rank, case in found.items() if case.is_bad and rank not in waiting}
    if not bad:
        is_whole = len(found) == len(results) and not waiting
        skipped = next((case for case in found.values() if case.outcome == "skipped"), None)
        return skipped or (max(found.values(), key=lambda c: c.seconds) if is_whole else None)
    rank = min(bad, key=lambda rank: _WORST_FIRST.index(bad[rank].outcome))
    worst = bad[rank]
    blamed = [each for each in bad if bad[each].outcome == worst.outcome]
    if worst.outcome == "crashed":
        # JAX then aborts the others.
        blamed = [rank]
    elif worst.outcome == "timed_out":
        blamed = _hanging({each: found[each] for each in (*blamed, *waiting)})
    order = sorted({*bad, *waiting}, key=lambda each: (each not in blamed, each))
    output = "\n".join(
        f"--- process {each}{', which jaxci then ended' if each in waiting - {*blamed} else ''} ---"
        f"\n{found[each].output}"
        for each in order
    )
    message = f"{_named(blamed, len(results))}: {worst.message}"
    return Case(name, worst.outcome, worst.seconds, message, output, worst.line)


def _hanging(stuck: Mapping[int, Case]) -> list[int]:
    """A process whose innermost frame is JAX's is waiting for one that is elsewhere."""

    def is_in_jax(case: Case) -> bool:
        frames = case.output.partition("Current thread")[2].splitlines()[1:2]
        return any("/site-packages/jax/" in frame for frame in frames)

    return [rank for rank, case in stuck.items() if not is_in_jax(case)] or list(stuck)


def _named(ranks: Sequence[int], total: int) -> str:
    if len(ranks) == total:
        return f"all {total} processes"
    return f"process{'es' if ranks[1:] else ''} {', '.join(map(str, sorted(ranks)))}"


def _run(
    group: ProcessGroup,
    work: Command | tuple[PytestSetup, PytestCall],
    shown: Command,
    *,
    echo: bool,
) -> list[ProcessResult]:
    """The result of each process, in the order in which they ended. None in a dry run."""
    settings, runner, nodes = group.context.settings, group.context.runner, group.nodes
    total = group.count
    runner.journal.action(f"in {total} processes: {shown.as_shell(runner.environ)}")
    if runner.dry_run:
        return []
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
    host = socket.gethostname() if nodes > 1 else "127.0.0.1"
    with group.context.cache.scratch("processes") as folder:
        job = node.GroupJob(total, nodes, f"{host}:{port}", group.backend, work)
        (folder / node.JOB).write_bytes(pickle.dumps(job))
        argv: list[str | Path] = [sys.executable, "-P", "-m", node.__name__, folder]
        if nodes > 1:
            spread = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
            argv[:0] = ["srun", *spread, "--export=ALL", "--kill-on-bad-exit=1"]
        env: dict[str, str | None] = {}
        if nodes == 1:
            # Several nodes are a job of jaxci's own, whose variables srun needs.
            env |= launchers.without_outer_job(runner.environ)
        env |= {setting.name: settings.values[setting.name].value for setting in _FOR_THE_NODE}
        env |= {"PYTHONPATH": str(bundled.PACKAGE.parent), declared.ENV_FILES.name: ","}
        finished = runner.run(replace(shown, argv=argv, env=env), echo=echo, reap=True)
        finished.check(JaxciError, f"running {total} processes")
        list(folder.iterdir())  # For NFS, which then looks at it again.
        paths = [node.result_file(folder, rank) for rank in range(total)]
        results: list[ProcessResult] = [pickle.loads(path.read_bytes()) for path in paths]
    return sorted(results, key=lambda result: result.ended_at)
