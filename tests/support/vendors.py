"""Vendors' packages, which not every package index serves."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from jaxci.cell.venvs import indexes
from support import PYTHON, REPOSITORY


def require_on_index(name, environ):
    """Skips the test if the index says that it has no such package. Any other failure fails it."""
    argv = [find_uv_bin(), "pip", "compile", "-", "--no-deps", "--python", sys.executable]
    finished = subprocess.run(
        [*argv, "--python-version", PYTHON],
        input=name,
        env=environ | indexes.configured(environ, REPOSITORY).uv_env,
        capture_output=True,
        text=True,
    )
    said = " ".join(finished.stderr.split())
    # uv also takes an index that wants a login for an empty one.
    if f"{name} was not found in the package registry" in said and "401" not in said:
        pytest.skip(f"the package index has no {name}")
    assert finished.returncode == 0, finished.stderr
