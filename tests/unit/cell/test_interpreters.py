import json
import os
import sys
import venv

import pytest

from jaxci.cell.venvs import interpreters
from jaxci.system import Journal, Runner
from jaxci.system.errors import InterpreterError

# No machine has this version, so only what a test puts in place is found.
NAME = "3.77"


def plant(path, *, free_threaded=False):
    """A real Python, whose account of itself is rewritten."""
    changes = {"minor": 77, "system_executable": str(path), "free_threaded": free_threaded}
    script = ";".join(rf's#"{k}": [^,]*#"{k}": {json.dumps(v)}#' for k, v in changes.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{os.path.realpath(sys.executable)} \"$@\" | sed '{script}'\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def runner(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    search = f"{tmp_path}/shims:{tmp_path}/first:{tmp_path}/second:{os.defpath}"
    return Runner(Journal(), {"HOME": str(tmp_path), "PATH": search})


@pytest.mark.parametrize(
    "folder",
    [
        "second",
        ".pyenv/versions/3.77.1/bin",
        ".local/share/uv/python/cpython-3.77.1-linux-x86_64-gnu/bin",
        ".local/share/mise/installs/python/3.77.1/bin",
        ".asdf/installs/python/3.77.1/bin",
        "miniforge3/envs/work/bin",
        "elsewhere/bin",
    ],
)
def test_found_where_people_keep_them(tmp_path, runner, folder):
    plant(tmp_path / f"shims/python{NAME}").write_text("#!/bin/sh\nexit 127\n")
    (tmp_path / ".conda").mkdir()
    (tmp_path / ".conda/environments.txt").write_text(f"{tmp_path}/elsewhere\n")
    path = plant(tmp_path / folder / f"python{NAME}")
    path.with_name("python").symlink_to(path.name)
    assert interpreters.find(NAME, runner).executable == path


def test_free_threading_is_asked_not_read_from_the_name(tmp_path, runner):
    free = plant(tmp_path / f"first/python{NAME}", free_threaded=True)
    assert interpreters.find(NAME, runner) is None
    usual = plant(tmp_path / f"second/python{NAME}")
    assert interpreters.find(NAME, runner).executable == usual
    assert interpreters.find(f"{NAME}t", runner).executable == free


def test_a_real_one_is_described(runner):
    found = interpreters.describe(sys.executable, runner)
    assert found.build == sys.version
    assert found.executable.is_relative_to(os.path.realpath(sys.base_prefix))


def test_a_named_interpreter_of_another_version_is_not_used(runner):
    with pytest.raises(InterpreterError):
        interpreters.require(NAME, runner, preferred=sys.executable, uv=None)
    assert f"is not used for {NAME}" in runner.journal.notes[0]


def test_an_active_venv_comes_before_the_python_that_runs_jaxci(tmp_path, runner):
    venv.create(tmp_path / "active", symlinks=True)
    runner.environ["PATH"] = f"{tmp_path}/active/bin:{runner.environ['PATH']}"
    found = interpreters.find("{}.{}".format(*sys.version_info), runner)
    assert found.found_at.startswith(f"{tmp_path}/active/bin/")
