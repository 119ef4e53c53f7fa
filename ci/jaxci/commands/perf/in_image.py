"""A workload in an image: under Docker or Podman, or on Slurm, where Pyxis has Enroot start it.

The image has the workload's packages, and needs nothing of jaxci. Paths are the same inside.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.cell import defaults
from jaxci.cell.context import Context
from jaxci.cell.venvs import interpreters
from jaxci.commands.images import job as images
from jaxci.config import declared
from jaxci.executors.container import engines, passthrough, run_command
from jaxci.executors.container.mounts import Mount
from jaxci.executors.container.run_command import ContainerPlan
from jaxci.results.record import Record
from jaxci.results.recorder import Recorder
from jaxci.system import Command, ContainerError, PerfError
from .plan import TrainingPlan

# An image that only trains installs nothing, and has no jaxci to set.
_NOT_NEEDED = ("JAXCI_", "UV_", "PIP_", "SSL_", "NETRC", "REQUESTS_CA_", "CURL_CA_", "GIT_SSL_")


@dataclass(frozen=True)
class PyxisContainer:
    image: str
    name: str
    """With a name, only the first step pulls the image."""
    mounts: Sequence[Mount]

    def __post_init__(self) -> None:
        for mount in self.mounts:
            if set(str(mount.source)) & set(",:"):
                raise PerfError(
                    f"Pyxis cannot mount {mount.source}", hint="Use a path without `,` and `:`."
                )

    def command(
        self, argv: Sequence[str | Path], workdir: Path, env: Mapping[str, str | None]
    ) -> Command:
        """What follows srun's own options, to run `argv` in the container."""
        mounts = [f"{m.source}:{m.target}{'' if m.writable else ':ro'}" for m in self.mounts]
        names = sorted(name for name, value in env.items() if value is not None)
        options = [
            f"--container-image={for_enroot(self.image)}",
            f"--container-name={self.name}",
            f"--container-mounts={','.join(mounts)}",
            "--no-container-mount-home",
            # Without these two, the image's own variables and its WORKDIR win.
            f"--container-env={','.join(names)}",
            f"--container-workdir={workdir}",
        ]
        return Command([*options, *argv], workdir, env)


def built(plan: TrainingPlan, context: Context, record: Record) -> Context:
    """Builds the image on this machine, and returns a context that trains in it."""
    settings, link = context.settings, context.settings[declared.PERF_BUILD_IMAGE]
    if settings[declared.SLURM]:
        raise PerfError(
            f"Slurm's nodes cannot take the image {link} from this machine",
            hint="Push it with `images`, and name it with --image. In a matrix, set "
            "`image-repository` under [tool.jaxci].",
        )
    of_build = settings.with_value(declared.IMAGE_LINKS, link)
    of_build = of_build.with_value(declared.IMAGE_REPOSITORY, "")
    python = interpreters.canonical(defaults.python(plan.project, settings, context.runner))
    images.run(python, plan.project, replace(context, settings=of_build), record)
    settings = settings.with_value(declared.PERF_IMAGE, record.images[-1].reference)
    return replace(context, settings=settings.with_value(declared.DOCKER_PULL, "never"))


@contextmanager
def opened(
    plan: TrainingPlan, scratch: Path, context: Context, recorder: Recorder
) -> Iterator[ContainerPlan | PyxisContainer]:
    """The container to train in, which goes into the record. None is left after the block."""
    settings, runner, backend = context.settings, context.runner, plan.backend
    mounts = plan.mounts([scratch, recorder.folder] if recorder.folder else [scratch])
    if settings[declared.SLURM]:
        name = settings[declared.PERF_IMAGE]
        digest = name if "@" in name else ""
        recorder.record.container = {"engine": "pyxis", "image": name, "id": "", "digest": digest}
        yield PyxisContainer(name, f"jaxci-{os.urandom(4).hex()}", mounts)
        return
    try:
        engine, image = engines.with_image(declared.PERF_IMAGE, backend, "", context)
    except ContainerError as error:
        error.hint = error.hint.replace("set JAXCI_RUN_DOCKER_CONTAINER=0", "name no image")
        raise
    recorder.record.container = engines.for_record(engine, image)
    base = run_command.as_caller(
        "perf", engine, image, backend, context, home=scratch, scratch=scratch, with_devices=True
    )
    found = passthrough.variables(plan.project, backend, settings, runner.environ)
    forwarded = {name: value for name, value in found.items() if not name.startswith(_NOT_NEEDED)}
    container = replace(base, mounts=[*mounts, *base.mounts], forwarded=forwarded)
    removal = Command([engine.program, "rm", "--force", container.name], Path("/"))
    with runner.if_killed(removal), run_command.removed_afterwards(container, runner):
        yield container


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
