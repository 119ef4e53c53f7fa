"""A workload in an image: under Docker or Podman, or on Slurm, where Pyxis has Enroot start it.

The image has the workload's packages, and needs nothing of jaxci. Paths are the same inside.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.config import Backend, Project, declared
from jaxci.executors.container import devices, engines, passthrough, run_command, users
from jaxci.executors.container.mounts import Mount
from jaxci.system import Command, ContainerError, PerfError

# An image that only trains installs nothing, and has no jaxci to set.
_NOT_NEEDED = ("JAXCI_", "UV_", "PIP_", "SSL_", "NETRC", "REQUESTS_CA_", "CURL_CA_", "GIT_SSL_")


@contextmanager
def with_engine(
    mounts: Sequence[Mount], scratch: Path, project: Project, backend: Backend, context: Context
) -> Iterator[tuple[Callable[[Command], Command], dict[str, str]]]:
    """What makes a command run in a container of the image, and the image for the record.

    No container is left after the block.
    """
    settings, runner = context.settings, context.runner
    try:
        engine, image = engines.with_image(declared.PERF_IMAGE, backend, "", context)
    except ContainerError as error:
        error.hint = error.hint.replace("set JAXCI_RUN_DOCKER_CONTAINER=0", "name no image")
        raise
    container = f"jaxci-perf-{os.urandom(4).hex()}"
    device_files = devices.files(backend, settings)
    user = users.within(engine, users.caller(device_files))
    accounts = [
        Mount(runner.write(scratch / file, text), Path("/etc", file))
        for file, text in users.accounts(user, scratch).items()
    ]
    flags = run_command.start(engine, container, user, [*mounts, *accounts])
    flags += [*backend.container.flags, f"--env=HOME={scratch}"]
    with runner.journal.unless_dry_run(ContainerError):
        flags += devices.flags(engine, backend, device_files, settings)
    found = passthrough.variables(project, backend, settings, runner.environ)
    forwarded = {name: value for name, value in found.items() if not name.startswith(_NOT_NEEDED)}

    def wrap(command: Command) -> Command:
        program, *args = command.argv
        argv: list[str | Path] = [*flags, f"--workdir={command.cwd}"]
        argv += [f"--env={key}" for key in sorted(forwarded) if key not in command.env]
        argv += [f"--env={key}={value}" for key, value in command.env.items() if value is not None]
        argv += [f"--entrypoint={program}", *settings[declared.DOCKER_ARGS], image.id or image.name]
        return Command([*argv, *args], Path.cwd(), unshown_env=forwarded)

    removal = Command([engine.program, "rm", "--force", container], Path("/"))
    with runner.if_killed(removal):
        try:
            yield wrap, engines.for_record(engine, image)
        finally:
            if not runner.dry_run:
                engines.remove(engine, container, runner)


def pyxis_record(image: str) -> dict[str, str]:
    return {"engine": "pyxis", "image": image, "id": "", "digest": image if "@" in image else ""}


def pyxis_options(image: str, mounts: Sequence[Mount]) -> Callable[[Command], list[str]]:
    """srun's options for a command. The container has a name, so only one step pulls the image."""
    for mount in mounts:
        if set(str(mount.source)) & set(",:"):
            raise PerfError(
                f"Pyxis cannot mount {mount.source}", hint="Use a path without `,` and `:`."
            )
    listed = [f"{m.source}:{m.target}{'' if m.writable else ':ro'}" for m in mounts]
    shared = [
        f"--container-image={for_enroot(image)}",
        f"--container-name=jaxci-{os.urandom(4).hex()}",
        f"--container-mounts={','.join(listed)}",
        "--no-container-mount-home",
    ]

    def of(command: Command) -> list[str]:
        # Without these two, the image's own variables and its WORKDIR win.
        names = sorted(name for name, value in command.env.items() if value is not None)
        return [*shared, f"--container-env={','.join(names)}", f"--container-workdir={command.cwd}"]

    return of


def for_enroot(image: str) -> str:
    """The image as Enroot spells it: `REGISTRY#IMAGE:TAG`. A file or a URI stays as it is."""
    if image.startswith(("/", ".")) or "://" in image:
        return image
    name, pinned, digest = image.partition("@sha256:")
    host, slash, rest = name.partition("/")
    if slash and "#" not in name and (host == "localhost" or set(host) & set(".:")):
        name = f"{host}#{rest}"
    if not pinned:
        return name
    # To older Enroots an @ ends a user's name. Every one takes a digest in the place of the tag.
    registry, mark, tagged = name.rpartition("#")
    return f"{registry}{mark}{tagged.partition(':')[0]}:sha256:{digest}"
