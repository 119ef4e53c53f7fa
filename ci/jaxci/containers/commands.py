"""The engine's `run` command for a cell, and what its exit status means."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.backends.model import Backend
from jaxci.containers import bootstrap, handoff, payload, users
from jaxci.containers.engines import Engine, Image
from jaxci.containers.mounts import CACHE, RUN, Mount
from jaxci.containers.users import User
from jaxci.halting import waiting
from jaxci.system.errors import ContainerError
from jaxci.system.runner import Command, Finished

_USAGE = re.compile(r"^Usage:|--help'")
_KILLED = 137
_NOT_STARTED = (125, 126, 127)


@dataclass(frozen=True)
class Plan:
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


def run(engine: Engine, plan: Plan) -> Command:
    own = {
        handoff.MARKER: "1",
        waiting.WAY_IN: f"{engine.program} exec -it {plan.name}",
        "HOME": plan.state / "home",
        "XDG_CACHE_HOME": plan.state / "home/.cache",
        "USER": plan.user.name,
        "LOGNAME": plan.user.name,
        "UV_CACHE_DIR": CACHE / "uv",
        "JAXCI_CACHE_DIR": plan.state,
        "JAXCI_PROJECT_DIR": plan.project.target,
    }
    argv = [engine.program, "run", "--rm", "--init", f"--name={plan.name}", "--pull=never"]
    argv += ["--interactive", "--tty"] if plan.terminal else []
    # The alternative is to relabel the user's files.
    argv += ["--security-opt=label=disable"] if engine.selinux else []
    argv += users.flags(engine, plan.user)
    argv += [mount.as_flag() for mount in (plan.project, *plan.mounts)]
    argv += [f"--env={name}={value}" for name, value in own.items()]
    argv += [f"--env={name}" for name in sorted(plan.variables)]
    argv += [f"--workdir={plan.project.target}", "--entrypoint=/bin/sh", *plan.flags]
    # By id, since the name can move to another image between the record and the run.
    argv += [plan.image.id or plan.image.name, str(RUN / "start.sh")]
    return Command(argv, Path.cwd(), unshown_env=plan.variables)


def devices_of(backend: Backend, root: Path) -> list[Path]:
    patterns = [*backend.container.devices, *backend.device_files]
    return sorted({path for pattern in patterns for path in root.glob(pattern.lstrip("/"))})


def device_flags(root: Path, devices: Sequence[Path]) -> list[str]:
    return [f"--device={path.resolve()}:/{path.relative_to(root)}" for path in devices]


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
