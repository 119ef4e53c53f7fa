"""Helpers for tests of what a cell installs."""

import subprocess

from uv import find_uv_bin

from jaxci.cell.venvs import interpreters
from jaxci.system import Journal, Runner
from support import PYTHON
from support.running import PYPROJECT, TEST


def depend(project, *lines, more=""):
    text = f'{PYPROJECT}requires-python = ">={PYTHON}"\ndependencies = {list(lines)!r}\n{more}'
    project.write({"pyproject.toml": text})


def install(project, *args, session=TEST, **env):
    process = project.start(session, *args, nox=["--install-only"], **env)
    return project.finish(process, session.replace("test", "install").replace("check", "install"))


def uv(project, *args):
    python = interpreters.find(PYTHON, Runner(Journal(), project.env)).executable
    argv = [find_uv_bin(), *args, "--quiet", "--python", python]
    subprocess.run(argv, cwd=project.path, env=project.env, check=True)


def versions(run, *names):
    return [run.record["packages"][name] for name in names]
