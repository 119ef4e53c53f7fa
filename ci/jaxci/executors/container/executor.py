"""Runs a cell in a container, from finding the engine to taking over the record."""

import os
import signal
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from jaxci.cell import runs, spec
from jaxci.cell.cell import Cell
from jaxci.cell.context import Context
from jaxci.cell.sources import git
from jaxci.cell.venvs import uv_project
from jaxci.config import Settings, declared
from jaxci.results.record import Record
from jaxci.results.recorder import Recorder
from jaxci.system import ContainerError, Runner, console, files
from jaxci.system.locks import Lock
from . import bootstrap, devices, engines, mounts, passthrough, payload, run_command, users
from .engines import Engine
from .mounts import Mount
from .run_command import ContainerPlan


def run(cell: Cell) -> Record:
    return runs.of_cell(cell, _run)


def _run(cell: Cell, context: Context, recorder: Recorder) -> None:
    project, backend, settings, runner = cell.project, cell.backend, cell.settings, context.runner
    on_device = cell.uses_device
    cell.require_hardware(runner.journal)
    engine, image = engines.with_image(declared.DOCKER_IMAGE, backend, cell.spec.python, context)
    recorder.record.container = engines.for_record(engine, image)
    device_files = devices.files(backend, settings) if on_device else []
    flags = list(backend.container.flags)
    if on_device:
        with runner.journal.unless_dry_run(ContainerError):
            flags += devices.flags(engine, backend, device_files, settings)
    user = users.within(engine, users.caller(device_files))

    # A member of a uv workspace needs the root's settings, its lock and the other members.
    workspace = uv_project.find(project.home, runner.environ).root
    top = Mount(workspace, Path(settings[declared.DOCKER_WORK_DIR]), writable=True)
    home = Mount(project.home, top.target / project.home.relative_to(workspace), writable=True)
    variables = passthrough.variables(project, backend, settings, runner.environ)
    wanted = [*mounts.of_settings(settings), *passthrough.named_files(variables, runner.environ)]
    wanted += _history(workspace, runner)
    wanted += _device_locks(settings, runner) if on_device and backend.platform != "cpu" else []
    shared = mounts.beside(top, wanted) + ([] if top == home else [top])
    own = payload.mounts(runner.environ)
    # The settings travel as variables, which keeps secrets out of the spec.
    inner = replace(
        cell.spec,
        project=home.target,
        args=[mounts.translated(arg, [*own, top]) for arg in cell.spec.args],
        env_files=(),
        settings={},
        env={},
        origins=settings.origins(),
        container=recorder.record.container,
    )
    variables = {name: mounts.translated(value, [top]) for name, value in variables.items()}
    # Every project has the same path in there, and Bazel and jaxci both keep state by path.
    state = Path("projects", files.digest(project.home))
    context.cache.sweep()
    lasting = context.cache.folder("containers", [image.id, os.getuid()])
    with context.cache.scratch("container") as scratch:
        accounts = users.accounts(user, mounts.CACHE / state / "home")
        for name, text in (payload.files() | accounts).items():
            runner.write(scratch / name, text)
        own += [Mount(lasting, mounts.CACHE, writable=True), Mount(scratch, mounts.RUN)]
        own += [Mount(scratch / name, Path("/etc", name)) for name in accounts]
        plan = ContainerPlan(
            f"jaxci-{cell.name}-{os.urandom(4).hex()}",
            image,
            user,
            home,
            mounts.CACHE / state,
            [*shared, *own],
            variables | {spec.VARIABLE: inner.to_json()},
            [*flags, *settings[declared.DOCKER_ARGS]],
            terminal=_has_terminal(),
        )
        if runner.dry_run:
            runner.run(run_command.for_cell(engine, plan))
            return
        (lasting / state / "home").mkdir(parents=True, exist_ok=True)
        for mount in (mount for mount in shared if not mount.source.exists()):
            files.make_ignored_folder(mount.source)
        with Lock(scratch / bootstrap.HOST_LOCK) as alive:
            alive.acquire(lambda: None)
            _run_and_wait(engine, plan, recorder, runner)


def _run_and_wait(engine: Engine, plan: ContainerPlan, recorder: Recorder, runner: Runner) -> None:
    command = run_command.for_cell(engine, plan)
    try:
        finished = runner.interact(command) if plan.terminal else runner.run(command, relay=True)
    finally:
        try:
            engines.remove(engine, plan.name, runner)
        finally:
            recorder.adopt()
    if plan.terminal and finished.status == 128 + signal.SIGINT:
        # Ctrl-C has gone to the container alone, and Nox would start the next session.
        raise KeyboardInterrupt
    inner = recorder.adopted
    if not inner:
        runner.journal.log(f"{finished.tail}\n")
        raise run_command.failure(finished, plan.image)
    if inner.error and inner.outcome == "error":
        inner.error["hint"] = f"{inner.error['hint']} This was in {plan.image.name}.".strip()


def _history(folder: Path, runner: Runner) -> list[Mount]:
    """A linked worktree names its repository by the host's path."""
    checkout = git.inspect(runner, folder)
    if checkout and checkout.top != folder:
        runner.journal.note(f"the container sees the project without the rest of {checkout.top}")
        return []
    return [Mount(checkout.common_dir, checkout.common_dir)] if checkout else []


def _device_locks(settings: Settings, runner: Runner) -> list[Mount]:
    folder = settings[declared.DEVICE_LOCK_DIR]
    if not runner.dry_run:
        files.make_shared_folder(folder)
    return [Mount(folder, folder, writable=True)]


def _has_terminal() -> bool:
    """Progress lines and `--pdb` need it. A job in the background would be stopped for using it."""
    with suppress(OSError):
        return console.is_terminal() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False
