"""Runs pytest or a command as several processes, which `jax.distributed.initialize()` joins."""

import pickle
import socket
import sys

from jaxci.config import Backend, Settings, declared
from jaxci.config.backends.hardware import Hardware
from jaxci.system import (
    Command,
    DeviceError,
    Finished,
    JaxciError,
    SettingsError,
    bundled,
    console,
    launchers,
)
from . import arguments, node, process_results
from .environment import TestEnvironment
from .phase import PhaseResult
from .process_results import ProcessResult
from .pytest_command import PytestCall
from .pytest_runner import PytestRunner

_FOR_THE_NODE = (declared.CACHE_DIR, declared.DEVICE_ROOT, declared.TEST_TIMEOUT)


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


def run_command(tests: TestEnvironment, command: Command) -> tuple[Finished, str]:
    """How the first to fail has ended, and which one that is."""
    results = _run(tests, command, command, echo=True)
    for result in results:
        if result.finished and result.finished.status and not result.was_ended:
            return result.finished, f"in {process_results.named([result.rank], len(results))}"
    return Finished(0), ""


def run_phase(
    tests: TestEnvironment, pytest: PytestRunner, call: PytestCall, result: PhaseResult
) -> None:
    parsed = arguments.parse(call.args)
    if parsed.is_interactive:
        count = tests.context.settings[declared.PROCESSES]
        raise SettingsError(f"a debugger cannot have the terminal in {count} processes")
    if pytest.setup.retries:
        tests.context.journal.note("a test is not tried again in several processes")
    results = _run(tests, (pytest.setup, call), pytest.command(call), echo=parsed.wants_output)
    result.add(process_results.merged(results))


def _run(
    tests: TestEnvironment, work: node.Work, shown: Command, *, echo: bool
) -> list[ProcessResult]:
    """The result of each process, in the order in which they ended. None in a dry run."""
    settings, runner, nodes = tests.context.settings, tests.context.runner, tests.nodes
    count = settings[declared.PROCESSES]
    runner.journal.action(f"in {count} processes: {shown.as_shell(runner.environ)}")
    if runner.dry_run:
        return []
    argv = [sys.executable, "-P", "-m", node.__name__]
    env: dict[str, str | None] = {}
    if nodes > 1:
        # Several nodes are a job of jaxci's own, whose variables srun needs.
        spread = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
        argv = ["srun", *spread, "--export=ALL", "--kill-on-bad-exit=1", *argv]
    else:
        env |= launchers.without_outer_job(runner.environ)
    env |= {setting.name: settings.values[setting.name].value for setting in _FOR_THE_NODE}
    env |= {"PYTHONPATH": str(bundled.PACKAGE.parent), declared.ENV_FILES.name: ","}
    with tests.context.cache.scratch("processes") as folder:
        job = node.GroupJob(count, nodes, _free_address(nodes), tests.backend, work)
        (folder / node.JOB).write_bytes(pickle.dumps(job))
        finished = runner.run(Command([*argv, folder], shown.cwd, env), echo=echo, reap=True)
        finished.check(JaxciError, f"running {count} processes")
        list(folder.iterdir())  # For NFS, which then looks at it again.
        paths = [node.result_file(folder, rank) for rank in range(count)]
        results: list[ProcessResult] = [pickle.loads(path.read_bytes()) for path in paths]
    return sorted(results, key=lambda result: result.ended_at)


def _free_address(nodes: int) -> str:
    host = socket.gethostname() if nodes > 1 else "127.0.0.1"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return f"{host}:{unused.getsockname()[1]}"
