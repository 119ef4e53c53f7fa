"""Cleans up after a jaxci that is killed outright, where what it started lives somewhere else."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jaxci.system.runner import Command, Runner


@contextmanager
def if_killed(command: Command, runner: Runner) -> Iterator[None]:
    """Has `command` run if this process dies within the block, which closes the pipe unwritten."""
    if runner.dry_run:
        yield
        return
    merged = {**runner.environ, **command.unshown_env, **command.env}
    # Not the runner's, since it has to outlive the runner.
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || exec "$@"', "jaxci-watchdog", *command.argv],
        cwd=command.cwd,
        env={name: value for name, value in merged.items() if value is not None},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            yield
        finally:
            with suppress(OSError):
                process.communicate(b"\n")
