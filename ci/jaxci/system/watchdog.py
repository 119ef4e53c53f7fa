"""Cleans up after a jaxci that is killed outright."""

import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def if_killed(argv: Sequence[str | Path], cwd: Path, env: Mapping[str, str]) -> Iterator[None]:
    """Has `argv` run if this process dies within the block, which closes the pipe unwritten."""
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || exec "$@"', "jaxci-watchdog", *argv],
        cwd=cwd,
        env=env,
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
