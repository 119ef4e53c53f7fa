"""`ci/nox` and the action, started by Python 3.6: the system Python of many GPU hosts."""

import json
import os
import shutil
import subprocess
import sys

from support import REPOSITORY, stack
from support.running import clean_environment


def start(*argv, **env):
    command = [stack.program("python3.6"), *argv]
    return subprocess.run(command, env=clean_environment() | env, capture_output=True, text=True)


def test_nox_finds_a_newer_python_or_says_what_it_needs(tmp_path, shared_cache):
    refused = start(REPOSITORY / "ci/nox", "--version", PATH=str(tmp_path))
    assert "needs Python 3.11 or later, and this is 3.6." in refused.stderr
    (tmp_path / "python3.11").symlink_to(shutil.which("false"))
    (tmp_path / "python3.12").symlink_to(sys.executable)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "JAXCI_CACHE_DIR": str(shared_cache)}
    found = start(REPOSITORY / "ci/nox", "--version", **env)
    assert found.returncode == 0, found.stderr


def test_the_action_runs_a_rows_setup_and_stops_where_that_fails(tmp_path):
    row = {"session": "doctor", "setup": "echo $JAXCI_LEG; false; echo on"}
    row = json.dumps(row | {"settings": {"JAXCI_LEG": "a-row"}})
    done = start("-I", REPOSITORY / "ci/action.py", "setup", INPUT_ROW=row)
    assert (done.returncode, done.stdout) == (1, "a-row\n")
    assert "`setup` command failed" in done.stderr
