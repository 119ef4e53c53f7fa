"""Cleans up after a jaxci that is killed outright, where what it started lives somewhere else."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jaxci.system.runner import Runner


@contextmanager
def if_killed(argv: list[str], runner: Runner) -> Iterator[None]:
    """Has `argv` run if this process dies within the block, which closes the pipe unwritten."""
    if runner.dry_run:
        yield
        return
    # Not the runner's, since it has to outlive the runner.
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || exec "$@"', "jaxci-watchdog", *argv],
        cwd="/",
        env=runner.environ,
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
