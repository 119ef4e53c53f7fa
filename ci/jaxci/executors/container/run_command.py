"""The engine's `run` command for a cell, and what its exit status means."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.cell.halt import server
from jaxci.system import Command, ContainerError, Finished
from . import bootstrap, engines, payload, users
from .engines import Engine, Image
from .mounts import CACHE, RUN, Mount
from .users import User

_USAGE = re.compile(r"^Usage:|--help'")
_KILLED = 137
_NOT_STARTED = (125, 126, 127)


@dataclass(frozen=True)
class ContainerPlan:
    name: str
    image: Image
    user: User
    project: Mount
    state: Path
    """In the container: the project's own part of the image's cache."""
    mounts: Sequence[Mount] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    flags: Sequence[str] = ()
    terminal: bool = False


def start(engine: Engine, name: str, user: User, mounts: Sequence[Mount]) -> list[str]:
    """The first words of a command that runs a container as the caller, and removes it after."""
    argv = [engine.program, "run", "--rm", "--init", f"--name={name}", "--pull=never"]
    # The alternative is to relabel the user's files.
    argv += ["--security-opt=label=disable"] if engine.selinux else []
    return [*argv, *users.flags(engine, user), *(mount.as_flag() for mount in mounts)]


def for_cell(engine: Engine, plan: ContainerPlan) -> Command:
    own = {
        engines.MARKER: "1",
        server.EXEC_PREFIX: f"{engine.program} exec -it {plan.name}",
        "HOME": plan.state / "home",
        "XDG_CACHE_HOME": plan.state / "home/.cache",
        "USER": plan.user.name,
        "LOGNAME": plan.user.name,
        "UV_CACHE_DIR": CACHE / "uv",
        "JAXCI_CACHE_DIR": plan.state,
        "JAXCI_PROJECT_DIR": plan.project.target,
    }
    argv = start(engine, plan.name, plan.user, [plan.project, *plan.mounts])
    argv += ["--interactive", "--tty"] if plan.terminal else []
    argv += [f"--env={name}={value}" for name, value in own.items()]
    argv += [f"--env={name}" for name in sorted(plan.variables)]
    argv += [f"--workdir={plan.project.target}", "--entrypoint=/bin/sh", *plan.flags]
    # By id, since the name can move to another image between the record and the run.
    argv += [plan.image.id or plan.image.name, str(RUN / "start.sh")]
    return Command(argv, Path.cwd(), unshown_env=plan.variables)


def failure(finished: Finished, image: Image) -> ContainerError:
    """Why a container ended without a verdict of its own."""
    if finished.status == payload.NO_PYTHON:
        return ContainerError(
            f"the image {image.name} has no Python 3.11 or later, which jaxci needs",
            hint="Put one on the image's PATH. The cell's own Python can be another.",
        )
    if finished.status == bootstrap.NO_DEPENDENCIES:
        return ContainerError(
            f"jaxci's dependencies could not be installed in {image.name}",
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
