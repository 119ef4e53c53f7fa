"""Helpers for tests of what a cell builds and installs.

`build`, `install` and `resolve` run in this process, which saves jaxci's start each time.
"""

import io
import os
import re
import subprocess
import zipfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

from uv import find_uv_bin

from jaxci import CellSpec, run_cell
from jaxci.cell import runs
from jaxci.cell.cell import Cell
from jaxci.cell.provision import provision
from jaxci.cell.venvs import interpreters
from jaxci.system import Journal, Runner
from support import JAX, PYTHON
from support.running import PYPROJECT, TEST, Run
from support.wheels import make_wheel

LOCKED = {"JAXCI_RESOLUTION": "locked"}
OLDEST = {"JAXCI_RESOLUTION": "oldest"}
HIGHEST = {"JAXCI_RESOLUTION": "highest"}
_BACKEND = """\
import os, pathlib
from flit_core import buildapi

def build_wheel(folder, config_settings=None, metadata_directory=None):
    {}
    return buildapi.build_wheel(folder)
"""


def depend(project, *lines, more=""):
    text = f'{PYPROJECT}requires-python = ">={PYTHON}"\ndependencies = {list(lines)!r}\n{more}'
    project.write({"pyproject.toml": text})


def build_with(project, *statements):
    """Gives it a build backend that runs these first. That is quicker than a setup.py."""
    text = PYPROJECT.replace('"flit_core.buildapi"', '"backend"\nbackend-path = ["."]')
    project.write({"pyproject.toml": text, "backend.py": _BACKEND.format("; ".join(statements))})


def use_empty_jax(project, folder):
    """For tests that import no JAX: two empty wheels, which install at once."""
    for name in ("jax", "jaxlib"):
        make_wheel(folder, name, JAX)
        project.env[f"JAXCI_{name.upper()}_FROM"] = "prebuilt"
    project.env["JAXCI_OUTPUT_DIR"] = str(folder)


def build(project, **options):
    return _in_process(run_cell, project, "build", **options)


def install(project, **options):
    return _in_process(run_cell, project, "test", **options)


def resolve(project, **options):
    """Like `install`, up to the versions. It makes no venv for the tests."""

    def work(cell, context, recorder):
        record = recorder.record
        with provision(cell.project, cell.backend, cell.spec.python, context, record) as stages:
            stages.require_jax()
            found = stages.collect()
            wanted = stages.dependencies(found, stages.requirements(found), ["pytest-xdist>=3.2"])
            solution = stages.resolve(wanted)
        record.packages = solution.versions

    def run(spec):
        return runs.of_cell(Cell.of(spec, *spec.load()), work)

    return _in_process(run, project, "test", **options)


def _in_process(run, project, job, *, backend="cpu", fresh=False, cwd=".", **env):
    env = project.env | {name: str(value) for name, value in env.items()}
    # On the shared cache, a cell's `--fresh` would take every other test's bytecode.
    assert not (fresh and run is run_cell and env["JAXCI_CACHE_DIR"] == str(project.cache))
    artifacts = project.path / "test-artifacts"
    spec = CellSpec(
        job=job,
        python=PYTHON,
        backend=backend,
        project=project.path / cwd,
        env=dict.fromkeys(os.environ) | env | {"JAXCI_ARTIFACTS_DIR": str(artifacts)},
        fresh=fresh,
        install_only=job == "test",
    )
    stdout, stderr = io.StringIO(), io.StringIO()
    with chdir(spec.project), redirect_stdout(stdout), redirect_stderr(stderr):
        record = run(spec)
    status = int(record.outcome != "passed")
    return Run(status, stdout.getvalue(), stderr.getvalue(), artifacts / record.session)


def install_by_command(project, *args, session=TEST, **options):
    process = project.start(session, *args, nox=["--install-only"], **options)
    return project.finish(process, session.replace("test", "install"))


def venv_of(run):
    return Path(re.search("the venv is (.*)", run.stdout)[1])


def evaluate(run, module, expression):
    """What a test would get in the venv that `run` has made, with the same bytecode."""
    venv = venv_of(run)
    [mirror] = venv.parents[2].glob(f"bytecode/*{venv}")
    prefix = {"PYTHONPYCACHEPREFIX": str(mirror).removesuffix(str(venv))}
    argv = [venv / "bin/python", "-c", f"from {module} import *; print({expression})"]
    return subprocess.check_output(argv, cwd=venv, env=prefix, text=True).strip()


def built_file(project, run, name):
    with zipfile.ZipFile(project.path / "dist" / run.wheel("demo")["filename"]) as wheel:
        return wheel.read(name).decode()


def uv(project, *args):
    python = interpreters.find(PYTHON, Runner(Journal(), project.env)).executable
    argv = [find_uv_bin(), *args, "--quiet", "--python", python]
    subprocess.run(argv, cwd=project.path, env=project.env, check=True)


def versions(run, *names):
    return [run.record["packages"][name] for name in names]
