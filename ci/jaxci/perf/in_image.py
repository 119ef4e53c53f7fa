"""A workload in an image: under Docker or Podman.

The image has the workload's packages, and needs nothing of jaxci. Paths are the same inside.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from jaxci.backends.model import Backend
from jaxci.containers import commands, engines, forwarding, users
from jaxci.containers.engines import Engine, Image
from jaxci.containers.mounts import Mount
from jaxci.projects.model import Project
from jaxci.results.record import Record
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.system.errors import ContainerError
from jaxci.system.runner import Command, Runner

# An image that only trains installs nothing, and has no jaxci to set.
_NOT_NEEDED = ("JAXCI_", "UV_", "PIP_", "SSL_", "NETRC", "REQUESTS_CA_", "CURL_CA_", "GIT_SSL_")


@contextmanager
def with_engine(
    name: str,
    mounts: Sequence[Mount],
    scratch: Path,
    project: Project,
    backend: Backend,
    settings: Settings,
    runner: Runner,
    record: Record,
) -> Iterator[Callable[[Command], Command]]:
    """What makes a command run in a container of the image. None is left after the block."""
    engine, image = Engine(settings[declared.DOCKER_ENGINE] or "docker"), Image(name)
    with runner.journal.unless_dry_run(ContainerError):
        try:
            engine = engines.find(settings, runner)
        except ContainerError as error:
            error.hint = error.hint.replace("set JAXCI_RUN_DOCKER_CONTAINER=0", "name no image")
            raise
        pull = settings[declared.DOCKER_PULL]
        image = engines.obtain(engine, name, pull, runner, setting=declared.PERF_IMAGE.name)
    record.container = engines.for_record(engine, image)
    root, container = settings[declared.DEVICE_ROOT], f"jaxci-perf-{os.urandom(4).hex()}"
    devices = commands.devices_of(backend, root)
    user = users.within(engine, users.caller(devices))
    accounts = [
        Mount(runner.write(scratch / file, text), Path("/etc", file))
        for file, text in users.accounts(user, scratch).items()
    ]
    flags = ["--rm", "--init", f"--name={container}", "--pull=never", *users.flags(engine, user)]
    flags += ["--security-opt=label=disable"] if engine.selinux else []
    flags += [mount.as_flag() for mount in (*mounts, *accounts)]
    flags += [*backend.container.flags, *commands.device_flags(root, devices)]
    flags += [*backend.container.device_flags, f"--env=HOME={scratch}"]
    forwarded = _forwarded(project, backend, settings, runner)

    def wrap(command: Command) -> Command:
        program, *args = command.argv
        argv: list[str | Path] = [engine.program, "run", *flags, f"--workdir={command.cwd}"]
        argv += [f"--env={key}" for key in sorted(forwarded) if key not in command.env]
        argv += [f"--env={key}={value}" for key, value in command.env.items() if value is not None]
        argv += [f"--entrypoint={program}", *settings[declared.DOCKER_ARGS], image.id or name]
        return Command([*argv, *args], Path.cwd(), unshown_env=forwarded)

    removal = Command([engine.program, "rm", "--force", container], Path("/"))
    with runner.if_killed(removal):
        try:
            yield wrap
        finally:
            if not runner.dry_run:
                engines.remove(engine, container, runner)


def _forwarded(
    project: Project, backend: Backend, settings: Settings, runner: Runner
) -> Mapping[str, str]:
    found = forwarding.variables(project, backend, settings, runner.environ)
    return {name: value for name, value in found.items() if not name.startswith(_NOT_NEEDED)}
