"""Runs a cell in a container, from finding the engine to taking over the record."""

import os
import re
import signal
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxci.cell import spec
from jaxci.cell.cell import Cell
from jaxci.cell.context import Context
from jaxci.cell.halt import server
from jaxci.cell.sources import git
from jaxci.cell.venvs import uv_project
from jaxci.config import declared
from jaxci.results.recorder import Recorder
from jaxci.system import Command, ContainerError, Finished, Runner, console, files
from jaxci.system.locks import Lock
from . import bootstrap, engines, mounts, passthrough, payload, run_command
from .mounts import CACHE, RUN, Mount
from .run_command import ContainerPlan

_USAGE = re.compile(r"^Usage:|--help'")
_KILLED = 137
_NOT_STARTED = (125, 126, 127)


def run(cell: Cell, context: Context, recorder: Recorder) -> None:
    runner, cache = context.runner, context.cache
    cell.require_hardware(runner.journal)
    engine, image = engines.with_image(
        declared.DOCKER_IMAGE, cell.backend, cell.spec.python, context
    )
    recorder.record.container = engines.for_record(engine, image)
    # A member of a uv workspace needs the root's settings, its lock and the other members.
    workspace = uv_project.find(cell.project.home, runner.environ).root
    history = _history(workspace, runner)
    cache.sweep()
    lasting = cache.folder("containers", [image.id, os.getuid()])
    home = _state(cell) / "home"
    with cache.scratch("container") as scratch:
        base = run_command.as_caller(
            str(cell.name),
            engine,
            image,
            cell.backend,
            context,
            home=CACHE / home,
            scratch=scratch,
            with_devices=cell.uses_device,
        )
        own = [Mount(lasting, CACHE, writable=True), Mount(scratch, RUN)]
        plan = plan_cell(cell, replace(base, mounts=[*own, *base.mounts]), workspace, history)
        has_terminal = console.has_keyboard()
        takes_input = cell.spec.job == "run" and console.has_piped_input()
        if has_terminal:
            plan = replace(plan, flags=["--interactive", "--tty", *plan.flags])
        elif takes_input:
            plan = replace(plan, flags=["--interactive", *plan.flags])
        command = plan.command(["/bin/sh", RUN / "start.sh"], Path(plan.env["JAXCI_PROJECT_DIR"]))
        command = replace(command, takes_input=takes_input)
        if runner.dry_run:
            runner.run(command)
            return
        for name, text in payload.files().items():
            runner.write(scratch / name, text)
        (lasting / home).mkdir(parents=True, exist_ok=True)
        if _takes_turns_on_devices(cell):
            files.make_shared_folder(cell.settings[declared.DEVICE_LOCK_DIR])
        for mount in plan.mounts:
            if not mount.source.exists():
                files.make_ignored_folder(mount.source)
        with Lock(scratch / bootstrap.HOST_LOCK) as alive:
            alive.acquire(lambda: None)
            _run_and_adopt(plan, command, recorder, runner, has_terminal=has_terminal)


def plan_cell(
    cell: Cell, base: ContainerPlan, workspace: Path, history: Sequence[Mount]
) -> ContainerPlan:
    """`base` with what the cell needs: jaxci, the project, its other paths and its variables."""
    settings, environ = cell.settings, cell.settings.environ
    top = Mount(workspace, Path(settings[declared.DOCKER_WORK_DIR]), writable=True)
    project_dir = top.target / cell.project.home.relative_to(workspace)
    variables = passthrough.variables(cell.project, cell.backend, settings, environ)
    wanted = [*mounts.of_settings(settings), *passthrough.named_files(variables, environ), *history]
    if _takes_turns_on_devices(cell):
        locks = settings[declared.DEVICE_LOCK_DIR]
        wanted.append(Mount(locks, locks, writable=True))
    lent = payload.mounts(environ)

    # The settings travel as variables, which keeps secrets out of the spec.
    inner = replace(
        cell.spec,
        project=project_dir,
        args=[mounts.translated(arg, [*lent, top]) for arg in cell.spec.args],
        env_files=(),
        settings={},
        env={},
        origins=settings.origins(),
        container=engines.for_record(base.engine, base.image),
    )
    forwarded = {name: mounts.translated(value, [top]) for name, value in variables.items()}
    forwarded[spec.VARIABLE] = inner.to_json()
    assert base.user
    env = {
        **base.env,
        engines.MARKER: "1",
        server.EXEC_PREFIX: f"{base.engine.program} exec -it {base.name}",
        "XDG_CACHE_HOME": f"{base.env['HOME']}/.cache",
        "USER": base.user.name,
        "LOGNAME": base.user.name,
        "UV_CACHE_DIR": str(CACHE / "uv"),
        "JAXCI_CACHE_DIR": str(CACHE / _state(cell)),
        "JAXCI_PROJECT_DIR": str(project_dir),
    }
    shared = [top, *mounts.beside(top, wanted), *lent, *base.mounts]
    return replace(base, mounts=shared, env=env, forwarded=forwarded)


def _state(cell: Cell) -> Path:
    """The project's own part of the image's cache.

    Every project has the same path in a container, and Bazel and jaxci both keep state by path.
    """
    return Path("projects", files.digest(cell.project.home))


def _takes_turns_on_devices(cell: Cell) -> bool:
    return cell.uses_device and cell.backend.platform != "cpu"


def _history(folder: Path, runner: Runner) -> list[Mount]:
    """A linked worktree names its repository by the host's path."""
    checkout = git.inspect(runner, folder)
    if checkout and checkout.top != folder:
        runner.journal.note(f"the container sees the project without the rest of {checkout.top}")
        return []
    return [Mount(checkout.common_dir, checkout.common_dir)] if checkout else []


def _run_and_adopt(
    plan: ContainerPlan, command: Command, recorder: Recorder, runner: Runner, *, has_terminal: bool
) -> None:
    try:
        with run_command.removed_afterwards(plan, runner):
            finished = runner.interact(command) if has_terminal else runner.run(command, relay=True)
    finally:
        recorder.adopt()
    if has_terminal and finished.status == 128 + signal.SIGINT:
        # Ctrl-C has gone to the container alone, and Nox would start the next session.
        raise KeyboardInterrupt
    inner = recorder.adopted
    if not inner:
        runner.journal.log(f"{finished.tail}\n")
        raise _failure(finished, plan.image.name)
    if inner.error and inner.outcome == "error":
        inner.error["hint"] = f"{inner.error['hint']} This was in {plan.image.name}.".strip()


def _failure(finished: Finished, image: str) -> ContainerError:
    """Why a container ended without a verdict of its own."""
    if finished.status == payload.NO_PYTHON:
        return ContainerError(
            f"the image {image} has no Python 3.11 or later, which jaxci needs",
            hint="Put one on the image's PATH. The cell's own Python can be another.",
        )
    if finished.status == bootstrap.NO_DEPENDENCIES:
        return ContainerError(
            f"jaxci's dependencies could not be installed in {image}",
            hint="The first run in an image needs your package index. If only the host reaches "
            "it, set JAXCI_DOCKER_ARGS=--network=host.",
        )
    if finished.status == _KILLED:
        return ContainerError(
            "the container was killed (SIGKILL), which usually means that it ran out of memory",
            hint="Lower JAXCI_WORKERS, or raise the engine's memory limit.",
        )
    said = [line for line in finished.tail.splitlines() if line.strip() and not _USAGE.search(line)]
    reason = f": {said[-1].strip()}" if said else ""
    if finished.status in _NOT_STARTED:
        return ContainerError(
            f"the container did not start{reason}",
            hint="Check JAXCI_DOCKER_ARGS, the engine's support for the device, and that the "
            "engine sees this machine's files. `--dry-run` prints the command.",
        )
    return ContainerError(f"the container ended without a result ({finished.ending}){reason}")
