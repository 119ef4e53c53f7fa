"""One cell in a container, from finding the engine to taking over the record."""

import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from jaxci.backends import hardware
from jaxci.backends.model import Backend
from jaxci.containers import (
    bootstrap,
    commands,
    engines,
    forwarding,
    handoff,
    mounts,
    payload,
    users,
)
from jaxci.containers.commands import Plan
from jaxci.containers.engines import Engine, Image
from jaxci.containers.handoff import Handoff, Request
from jaxci.containers.mounts import Mount
from jaxci.projects.model import Project
from jaxci.results.recording import Recording
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.sources import git
from jaxci.system import console, files
from jaxci.system.cache import Cache
from jaxci.system.errors import ContainerError, DeviceError
from jaxci.system.locks import Lock
from jaxci.system.runner import Runner


def run(
    request: Request,
    project: Project,
    settings: Settings,
    recording: Recording,
    runner: Runner,
    *,
    on_device: bool,
) -> None:
    record = recording.record
    backend = project.backend(request.backend, settings, request.job)
    if on_device:
        with runner.journal.unless_dry_run(DeviceError):
            hardware.require(record.session, backend, settings)
    engine, image = _engine_and_image(request, backend, settings, runner)
    record.container = engines.for_record(engine, image)

    root = settings[declared.DEVICE_ROOT]
    devices = commands.devices_of(backend, root) if on_device else []
    flags = [*backend.container.flags, *commands.device_flags(root, devices)]
    flags += backend.container.device_flags if on_device else []
    user = users.within(engine, users.caller(devices))

    home = Mount(project.home, Path(settings[declared.DOCKER_WORK_DIR]), writable=True)
    variables = forwarding.variables(project, backend, settings, runner.environ)
    wanted = [*mounts.of_settings(settings), *forwarding.named_files(variables, runner.environ)]
    wanted += _history(project, runner)
    wanted += _device_locks(settings, runner) if on_device and backend.platform != "cpu" else []
    shared = mounts.beside(home, wanted)
    lent = payload.mounts(runner.environ)
    pytest_args = [mounts.translated(arg, [*lent, home]) for arg in record.pytest_args]
    variables = {name: mounts.translated(value, [home]) for name, value in variables.items()}
    told = Handoff(request, pytest_args, handoff.origins(settings), record.container)

    # Every project has the same path in there, and Bazel and jaxci both keep state by path.
    state = Path("projects", files.digest(project.home))
    with Cache(settings[declared.CACHE_DIR], runner.journal) as cache:
        cache.sweep()
        lasting = cache.folder("containers", [image.id, os.getuid()])
        with cache.scratch("container") as scratch:
            accounts = users.accounts(user, mounts.CACHE / state / "home")
            for name, text in (payload.files() | accounts).items():
                runner.write(scratch / name, text)
            lent += [Mount(lasting, mounts.CACHE, writable=True), Mount(scratch, mounts.RUN)]
            lent += [Mount(scratch / name, Path("/etc", name)) for name in accounts]
            plan = Plan(
                f"jaxci-{record.session}-{os.urandom(4).hex()}",
                image,
                user,
                home,
                mounts.CACHE / state,
                [*shared, *lent],
                variables | {handoff.VARIABLE: json.dumps(asdict(told))},
                [*flags, *settings[declared.DOCKER_ARGS]],
                terminal=_has_terminal(),
            )
            if runner.dry_run:
                runner.run(commands.run(engine, plan))
                return
            (lasting / state / "home").mkdir(parents=True, exist_ok=True)
            _make_sources(shared)
            with Lock(scratch / bootstrap.HOST_LOCK) as alive:
                alive.acquire(lambda: None)
                _attend(engine, plan, recording, runner)


def _attend(engine: Engine, plan: Plan, recording: Recording, runner: Runner) -> None:
    command = commands.run(engine, plan)
    try:
        finished = runner.interact(command) if plan.terminal else runner.run(command, relay=True)
    finally:
        try:
            engines.remove(engine, plan.name, runner)
        finally:
            recording.adopt()
    if plan.terminal and finished.status == 128 + signal.SIGINT:
        # Ctrl-C has gone to the container alone, and Nox would start the next session.
        raise KeyboardInterrupt
    inner = recording.adopted
    if not inner:
        runner.journal.log(f"{finished.tail}\n")
        raise commands.failure(finished, plan.image)
    if inner.error and inner.outcome == "error":
        inner.error["hint"] = f"{inner.error['hint']} This was in {plan.image.name}.".strip()


def _engine_and_image(
    request: Request, backend: Backend, settings: Settings, runner: Runner
) -> tuple[Engine, Image]:
    name = settings[declared.DOCKER_IMAGE] or backend.container.image
    if not name:
        raise ContainerError(
            f"the backend {backend.name} has no image",
            hint="Set JAXCI_DOCKER_IMAGE, or container.image in the backend's table.",
        )
    engine = Engine(settings[declared.DOCKER_ENGINE] or "docker")
    image = Image(name.replace("{python}", request.python.rstrip("t")))
    with runner.journal.unless_dry_run(ContainerError):
        engine = engines.find(settings, runner)
        image = engines.obtain(engine, image.name, settings[declared.DOCKER_PULL], runner)
    return engine, image


def _history(project: Project, runner: Runner) -> list[Mount]:
    """A linked worktree names its repository by the host's path."""
    checkout = git.inspect(runner, project.home)
    if checkout and checkout.top != project.home:
        runner.journal.note(f"the container sees the project without the rest of {checkout.top}")
        return []
    return [Mount(checkout.common_dir, checkout.common_dir)] if checkout else []


def _device_locks(settings: Settings, runner: Runner) -> list[Mount]:
    folder = settings[declared.DEVICE_LOCK_DIR]
    if not runner.dry_run and not folder.is_dir():
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(PermissionError):
            folder.chmod(0o1777)
    return [Mount(folder, folder, writable=True)]


def _make_sources(shared: Sequence[Mount]) -> None:
    for mount in shared:
        if not mount.source.exists():
            files.make_ignored_folder(mount.source)


def _has_terminal() -> bool:
    """Progress lines and `--pdb` need it. A job in the background would be stopped for using it."""
    with suppress(OSError):
        return console.is_terminal() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False
