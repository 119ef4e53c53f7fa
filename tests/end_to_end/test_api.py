"""Cells through `jaxci.run_cell`."""

import re
import subprocess
import sys

import pytest

from support import JAX, REPOSITORY
from support.running import TEST, Run

[SCRIPT] = re.findall(r"(?s)```python\n(.*?)```", (REPOSITORY / "docs/sessions.md").read_text())


def run(project, script):
    argv = [sys.executable, "-Pc", f"{script}\nimport sys; assert 'nox' not in sys.modules"]
    done = subprocess.run(argv, cwd=project.path, env=project.env, capture_output=True, text=True)
    return Run(done.returncode, done.stdout, done.stderr, project.path / "test-artifacts" / TEST)


@pytest.mark.main_path
def test_the_manuals_script_reads_a_pass_and_a_failure_without_nox(project):
    assert len(SCRIPT.splitlines()) <= 10
    green = run(project, SCRIPT).passed()
    assert green.stdout.endswith(f"passed 1 on jax {JAX}\n")
    assert green.record["test_env"]["JAX_ENABLE_X64"] == "1"

    project.write({"demo/__init__.py": "ANSWER = 41\n"})
    red = run(project, SCRIPT).passed()
    assert f"failed 0 on jax {JAX}\ntests/test_demo.py::test_answer assert 41 == 42" in red.stdout
    assert red.record["failures"][0]["output"].startswith("    def test_answer():\n>       assert")


def test_a_cell_that_cannot_start_returns_its_record(project):
    spec = "CellSpec(python='3.12', backend='cpu', env_files=['absent'])"
    done = run(project, f"from jaxci import *; print(run_cell({spec}).error['message'])").passed()
    assert done.stdout.endswith("there is no env file absent\n")
    assert done.record["outcome"] == "error"
