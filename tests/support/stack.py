"""What the tests of real components share: starting servers, and what to do without one."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from support.running import wait_for


def missing(component):
    """`.ci/run` installs every component, so there a missing one is a failure."""
    if os.environ.get("SELFTEST_REQUIRES_STACK"):
        pytest.fail(f"{component} is not installed")
    pytest.skip(f"{component} is not installed")


def refused(reason):
    pytest.skip(f"this machine refuses: {reason}")


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") or missing(name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def server(argv, port, log):
    with log.open("w") as output, subprocess.Popen(argv, stdout=output, stderr=output) as process:
        try:
            wait_for(lambda: listens(port) or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield
        finally:
            process.terminate()
