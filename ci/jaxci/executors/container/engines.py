"""Docker or Podman: which one there is, whether it answers, and the images that it has."""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxci.cell.context import Context
from jaxci.config import Backend, Settings, declared
from jaxci.config.settings import values
from jaxci.system import Command, ContainerError, Runner, files

MARKER = "_JAXCI_IN_CONTAINER"
"""A variable that is set in the containers that jaxci starts."""
_LEFT_BY_ENGINES = (".dockerenv", "run/.containerenv")
_PROGRAMS = ("docker", "podman")


@dataclass(frozen=True)
class Engine:
    program: str
    name: str = "docker"
    """What answers, which for a `docker` command can be Podman."""
    version: str = ""
    rootless: bool = False
    remaps_users: bool = False
    selinux: bool = False

    def command(self, *argv: str) -> Command:
        return Command([self.program, *argv], Path.cwd())


@dataclass(frozen=True)
class Image:
    name: str
    id: str = ""
    digest: str = ""
    """`NAME@sha256:...`, which only an image from a registry has."""
    architecture: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def reference(self) -> str:
        """Its id, since the name can move to another image. A dry run may have only the name."""
        return self.id or self.name


def is_inside(settings: Settings, root: Path = Path("/")) -> bool:
    """Whether this process is in a container, and is not meant to start another."""
    if settings.environ.get(MARKER):
        return True
    # A CI job's container that has been given an engine is meant to use it.
    pointed = any(settings.environ.get(name) for name in ("DOCKER_HOST", "CONTAINER_HOST"))
    if pointed or settings[declared.DOCKER_ENGINE]:
        return False
    return any(os.path.lexists(root / name) for name in _LEFT_BY_ENGINES)


def with_image(
    setting: declared.Setting[str], backend: Backend, python: str, context: Context
) -> tuple[Engine, Image]:
    """The engine, with the image that `setting` names, or else the backend's, pulled if need be."""
    settings, runner = context.settings, context.runner
    name = settings[setting] or backend.container.image
    origin = settings.values[setting.name].origin
    if origin != values.ENVIRONMENT and files.matches(name, *backend.container.unfit_images):
        runner.journal.note(f"the image of {origin} is not for {backend.hardware}")
        name = backend.container.image
    if not name:
        raise ContainerError(
            f"the backend {backend.name} has no image",
            hint=f"Set {setting.name}, or container.image in the backend's table.",
        )
    engine = Engine(settings[declared.DOCKER_ENGINE] or "docker")
    image = Image(name.replace("{python}", python.rstrip("t")))
    with runner.journal.unless_dry_run(ContainerError):
        engine = find(settings, runner)
        image = _obtain(engine, image.name, settings[declared.DOCKER_PULL], setting.name, runner)
    return engine, image


def find(settings: Settings, runner: Runner) -> Engine:
    named = settings[declared.DOCKER_ENGINE]
    programs = [named] if named else _PROGRAMS
    program = next((p for p in programs if shutil.which(p, path=runner.environ.get("PATH"))), None)
    if not program:
        sought = settings.describe(declared.DOCKER_ENGINE) if named else " or ".join(_PROGRAMS)
        raise ContainerError(
            f"there is no container engine: no program was found for {sought}",
            hint="Install Docker or Podman, or set JAXCI_RUN_DOCKER_CONTAINER=0 to run here.",
        )
    finished = runner.query(Engine(program).command("info", "--format", "{{json .}}"))
    info = _object(finished.stdout)
    # Some Docker clients exit with 0 when there is no daemon.
    if finished.status != 0 or not info or info.get("ServerErrors"):
        raise ContainerError(
            f"{program} is installed, and its daemon does not answer",
            hint=f"Start it, and check DOCKER_HOST and that you may run `{program} info`.",
            output="\n".join(info.get("ServerErrors") or [finished.tail]),
        )
    return described(program, info)


def described(program: str, info: Mapping[str, Any]) -> Engine:
    """The engine that has given this answer to `info`."""
    if "host" in info:
        security = info["host"].get("security", {})
        return Engine(
            program,
            "podman",
            info.get("version", {}).get("Version", ""),
            rootless=bool(security.get("rootless")),
            selinux=bool(security.get("selinuxEnabled")),
        )
    options = {option.partition(",")[0] for option in info.get("SecurityOptions") or ()}
    return Engine(
        program,
        "docker",
        info.get("ServerVersion", ""),
        rootless="name=rootless" in options,
        remaps_users="name=userns" in options,
        selinux="name=selinux" in options,
    )


def _obtain(engine: Engine, name: str, pull: str, setting: str, runner: Runner) -> Image:
    with runner.journal.step("image") as step:
        image = inspect(engine, name, runner)
        step.cached = bool(image) and pull != "always"
        if not step.cached and pull != "never":
            runner.run(engine.command("pull", name)).check(
                ContainerError,
                f"pulling the image {name}",
                f"Check its name in {setting}, and `{engine.program} login`.",
            )
            image = Image(name) if runner.dry_run else inspect(engine, name, runner)
        if not image:
            raise ContainerError(
                f"{engine.name} has no image {name}, and JAXCI_DOCKER_PULL is {pull}",
                hint=f"Build, load or pull it, or name another in {setting}.",
            )
        step.detail = f"{name} {image.id.removeprefix('sha256:')[:12]}"
        return image


def for_record(engine: Engine, image: Image) -> dict[str, str]:
    return {
        "engine": engine.name,
        "engine_version": engine.version,
        "image": image.name,
        "id": image.id,
        "digest": image.digest,
    }


def inspect(engine: Engine, name: str, runner: Runner) -> Image | None:
    finished = runner.query(engine.command("image", "inspect", "--format", "{{json .}}", name))
    facts = _object(finished.stdout)
    if "Id" not in facts:
        return None
    digests = facts.get("RepoDigests") or [""]
    own = (digest for digest in digests if name.startswith(digest.partition("@")[0]))
    labels = (facts.get("Config") or {}).get("Labels") or {}
    return Image(name, facts["Id"], next(own, digests[0]), facts.get("Architecture", ""), labels)


def _object(text: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict):
            return value
    return {}
