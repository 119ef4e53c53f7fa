"""One cell from start to finish: sources, wheels, venv, device proof, pytest."""

from collections.abc import Sequence
from functools import partial

from jaxci.backends import hardware
from jaxci.backends.hardware import Hardware
from jaxci.backends.model import Backend
from jaxci.bazel.client import Client
from jaxci.bazel.workspace import Workspace
from jaxci.halting.halts import Halts
from jaxci.projects.model import Cell, Project
from jaxci.results.recording import Recording
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.sources import pinned
from jaxci.system.cache import Cache
from jaxci.system.errors import DeviceError, ProjectError, SettingsError
from jaxci.system.runner import Runner
from jaxci.testing import guest_files, off_device, on_device, planning
from jaxci.testing.bench import Bench
from jaxci.venvs import cache_cleanup, toolchain
from jaxci.wheels.supply import Supply

_TEST_TOOLS = ("pytest>=7.4", "pytest-xdist>=3.2")


def run(
    cell: Cell,
    project: Project,
    settings: Settings,
    recording: Recording,
    runner: Runner,
    *,
    pytest_args: Sequence[str],
    fresh: bool,
    install_only: bool,
) -> None:
    record = recording.record
    backend = project.backend(cell.backend, settings, cell.job)
    halts = Halts(record.session, project.root, settings, runner)
    with halts.on_error():
        # Whatever can refuse the run at once comes before any download.
        needs_device = uses_device(cell, project, settings) and not install_only
        devices = _hardware(cell, backend, settings, runner) if needs_device else Hardware()
        target = off_device.describe_target(backend, project.home) if cell.job == "check" else {}

    with (
        Cache(settings[declared.CACHE_DIR], runner.journal, fresh=fresh) as cache,
        cache_cleanup.around(cache, settings[declared.CACHE_LIMIT]),
        halts.on_error(),
    ):
        project, jax = pinned.for_cell(project, settings, cache, runner)
        record.sources += [jax.record] if jax else []
        halts.cwd = project.root
        if cell.job in ("test", "check") and not install_only:
            with runner.journal.unless_dry_run(SettingsError, ProjectError):
                planning.check_selection(project, settings, pytest_args)
        if cell.job in ("build", "bazel") and not halts.goes_on("the build"):
            return
        if cell.job == "bazel":
            from jaxci.testing import in_bazel

            client = Client(settings, cache, runner, record.bazel)
            workspace = Workspace(project, cell.python, client, record.sources)
            if not install_only:
                in_bazel.run(workspace, backend, devices, pytest_args, recording)
            return
        installer = toolchain.choose(cell.python, project.home, settings, runner)
        record.interpreter = installer.interpreter.described() | {"installer": installer.name}
        supply = Supply(project, backend, settings, installer, cache, runner, record, jax)
        if cell.job == "build":
            supply.export(supply.gather())
            return
        with supply.prefetching():
            gathered = supply.gather()
        recording.wheels = [wheel.path for wheel in gathered.wheels]
        with (
            supply.install(gathered, _TEST_TOOLS, guest_files.for_site_packages()) as venv,
            supply.environments.running_in(venv, gathered.tree.top) as env,
        ):
            recording.checkpoint()
            bench = Bench(project, backend, settings, venv, env, cache, runner)
            with halts.on_error(partial(bench.by_hand, record)):
                if not halts.goes_on("its tests") or install_only:
                    runner.journal.note(f"the venv is {venv.path}")
                elif cell.job == "check":
                    off_device.run(bench, target, pytest_args, recording)
                else:
                    on_device.run(
                        bench, devices, pytest_args, gathered.own, supply.required, recording
                    )


def uses_device(cell: Cell, project: Project, settings: Settings) -> bool:
    if cell.job != "bazel":
        return cell.job == "test"
    from jaxci.testing import in_bazel

    table = project.bazel(project.backend(cell.backend, settings, cell.job).bazel)
    return in_bazel.runs_tests_here(table, settings)


def _hardware(cell: Cell, backend: Backend, settings: Settings, runner: Runner) -> Hardware:
    with runner.journal.unless_dry_run(DeviceError):
        return hardware.require(str(cell), backend, settings)
    return Hardware()
