"""The engine's `run` command, for a cell, a training and a smoke test alike."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.config import Backend, declared
from jaxci.system import Command, ContainerError, Runner
from . import devices, users
from .engines import Engine, Image
from .mounts import Mount
from .users import User

# Longer than a cell takes to end its own processes and write its record.
_STOP_SECONDS = 30


@dataclass(frozen=True)
class ContainerPlan:
    engine: Engine
    image: Image
    name: str
    flags: Sequence[str] = ()
    """They come after those that the other fields make, and so win."""
    user: User | None = None
    """Default: the image's."""
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    forwarded: Mapping[str, str] = field(default_factory=dict, repr=False)
    """More variables, of which only the names are on the command line."""

    def command(
        self,
        argv: Sequence[str | Path],
        workdir: Path | None = None,
        changes: Mapping[str, str | None] | None = None,
    ) -> Command:
        """Runs `argv` in place of the image's entrypoint, with these changes to the variables."""
        words = ["run", "--rm", "--init", f"--name={self.name}", "--pull=never"]
        if self.engine.selinux and self.mounts:
            # The alternative is to relabel the user's files.
            words.append("--security-opt=label=disable")
        if self.user:
            words += users.flags(self.engine, self.user)
        words += [mount.as_flag() for mount in self.mounts]
        env = {**self.env, **(changes or {})}
        words += [f"--env={name}={value}" for name, value in env.items() if value is not None]
        words += [f"--env={name}" for name in sorted(self.forwarded.keys() - env.keys())]
        if workdir:
            words.append(f"--workdir={workdir}")
        words += [f"--entrypoint={argv[0]}", *self.flags, self.image.reference]
        whole = [self.engine.program, *words, *argv[1:]]
        return Command(whole, Path.cwd(), unshown_env=self.forwarded)


def unique_name(purpose: str) -> str:
    return f"jaxci-{purpose}-{os.urandom(4).hex()}"


def as_caller(
    purpose: str,
    engine: Engine,
    image: Image,
    backend: Backend,
    context: Context,
    *,
    home: Path,
    scratch: Path,
    with_devices: bool,
) -> ContainerPlan:
    """A container for the backend that runs as the caller, whose account goes into `scratch`."""
    settings, runner = context.settings, context.runner
    flags = list(backend.container.flags)
    device_files = []
    if with_devices:
        device_files = devices.files(backend, settings)
        with runner.journal.unless_dry_run(ContainerError):
            flags += devices.flags(engine, backend, device_files, settings)
    flags += settings[declared.DOCKER_ARGS]
    user = users.within(engine, users.caller(device_files))
    accounts = [
        Mount(runner.write(scratch / name, text), Path("/etc", name))
        for name, text in users.accounts(user, home).items()
    ]
    name = unique_name(purpose)
    return ContainerPlan(engine, image, name, flags, user, accounts, {"HOME": str(home)})


@contextmanager
def removed_afterwards(plan: ContainerPlan, runner: Runner) -> Iterator[None]:
    """Stops and removes the container, if it is still there. Ending the client does not end it."""
    try:
        yield
    finally:
        if not runner.dry_run:
            stop = plan.engine.command("stop", "-t", str(_STOP_SECONDS), plan.name)
            runner.query(stop, timeout=2 * _STOP_SECONDS)
            runner.query(plan.engine.command("rm", "--force", "--volumes", plan.name))
