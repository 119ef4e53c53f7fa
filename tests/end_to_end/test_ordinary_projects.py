"""Things that real projects do, which must work without any configuration of jaxci."""

import subprocess

import pytest

from support import PYTHON
from support.resolving import build, evaluate, install, resolve, use_empty_jax
from support.running import (
    JAXCI,
    LIBRARY,
    PYPROJECT,
    SETUPTOOLS,
    TEST,
    clean_environment,
    commit_all,
    git,
)
from support.wheels import make_wheel


def test_a_tagged_project_in_a_subfolder_gets_its_plain_version(empty):
    pyproject = SETUPTOOLS.replace('version = "1.0"', 'dynamic = ["version"]')
    pyproject = pyproject.replace('["setuptools"]', '["setuptools", "setuptools-scm"]')
    pyproject += '[tool.setuptools_scm]\nroot = ".."\n'
    empty.write(
        {"python/pyproject.toml": pyproject, "python/demo/__init__.py": "", "other.txt": ""}
    )
    commit_all(empty.path)
    git(empty.path, "tag", "v2.0")
    build(empty, JAXCI_PROJECT_DIR="python").passed()
    assert (empty.path / "python/dist/demo-2.0-py3-none-any.whl").exists()


def test_requirements_by_path_are_built_and_follow_edits(project, tmp_path):
    use_empty_jax(project, tmp_path)
    project.configure('dependencies = ["core"]\n[tool.uv.sources]\ncore = { workspace = true }')
    project.configure('[tool.uv.workspace]\nmembers = ["packages/*"]')
    make_wheel(project.path / "links", "linked", "1.0")
    project.write(
        {
            "requirements-test.txt": "-e ./tools\n--find-links links\nlinked\n",
            "packages/core/pyproject.toml": PYPROJECT.replace("demo", "core"),
            "packages/core/core.py": "X = 1",
            "tools/pyproject.toml": PYPROJECT.replace("demo", "tools"),
            "tools/tools.py": "X = 1",
        }
    )
    run = install(project).passed()
    assert run.record["packages"].keys() >= {"core", "linked", "tools"}
    assert [evaluate(run, name, "X") for name in ("core", "tools")] == ["1", "1"]
    project.write({"tools/tools.py": "X = 2"})
    assert evaluate(install(project).passed(), "tools", "X") == "2"


def test_coverage_measures_the_wheel(project):
    project.configure('[dependency-groups]\ntest = ["pytest-cov"]')
    project.configure('[tool.pytest.ini_options]\naddopts = "--cov=demo --cov-fail-under=90"')
    project.run(TEST, JAXCI_WORKERS=2).passed()
    project.write({"demo/unused.py": "A = 1\nB = 2\n"})
    project.run(TEST).failed("no test accounts for it", "Required test coverage of 90% not reached")


def test_a_project_that_switches_plugins_off(project):
    project.configure(
        '[tool.pytest.ini_options]\naddopts = "-p no:xdist"\nfilterwarnings = ["error"]'
    )
    assert project.run(TEST, JAXCI_WORKERS=2).passed().counts == {"passed": 1}


def test_the_oldest_pytest_and_xdist(project):
    project.configure('[dependency-groups]\ntest = ["pytest==7.4.0", "pytest-xdist==3.2.0"]')
    project.write({"tests/test_more.py": "import os\ndef test_crashes(): os.abort()"})
    run = project.run(TEST, "-n", "2").failed("test_crashes (SIGABRT)")
    assert (run.counts, run.record["packages"]["pytest"]) == ({"passed": 1, "crashed": 1}, "7.4.0")


def test_helpers_that_need_the_project_on_the_path_get_a_hint(project):
    test = "from tests import helpers\n" + LIBRARY["tests/test_demo.py"]
    project.write({"tests/helpers.py": "", "tests/test_demo.py": test})
    project.run(TEST).failed('pythonpath = ["."]')


def test_from_a_folder_without_tests_the_whole_project_is_tested(project):
    assert project.run(TEST, cwd="demo").passed().counts == {"passed": 1}


@pytest.mark.parametrize(
    "table", ['tests = ["tests/test_demo.py"]', 'pytest-args = ["tests", "--ignore=tests/gpu"]']
)
def test_in_a_subfolder_the_projects_own_paths_keep_their_meaning(project, table):
    project.configure(f"[tool.jaxci]\n{table}")
    project.write({"tests/gpu/test_gpu.py": "def test_gpu(): assert 0"})
    assert project.run(TEST, cwd="tests").passed().counts == {"passed": 1}


def test_a_wheel_that_excludes_the_cells_python_fails(project):
    project.configure(f'requires-python = "<{PYTHON}"\n[tool.jaxci]\npythons = ["{PYTHON}"]')
    resolve(project).failed(f"requires Python <{PYTHON}, and this cell has {PYTHON}.")


def test_a_wrong_path_fails_before_the_build(project):
    run = project.run(TEST, "-x", "tests/test_deno.py").failed("Did you mean tests/test_demo.py?")
    assert run.record["steps"] == []


def test_a_conftest_that_cannot_be_imported_is_named(project):
    project.write({"tests/conftest.py": "import absent"})
    run = project.run(TEST).failed(
        "tests/conftest.py could not be imported (ModuleNotFoundError: No module named 'absent')"
    )
    assert "import absent" in run.record["error"]["output"]


@pytest.mark.parametrize(
    ("flag", "said"), [("--pdb", "of 2 tests, 1 failed, and 1 did"), ("--trace", "2 tests did")]
)
def test_quitting_the_debugger(project, flag, said):
    project.write({"tests/test_a.py": "def test_fails(): assert 0"})
    done = subprocess.run(
        [*JAXCI, "-s", TEST, "--", flag],
        cwd=project.path,
        env=project.env,
        input="q\ny\n",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert f"pytest was stopped (Quitting debugger): {said} not run" in done.stderr


def test_the_recorded_command_runs_by_hand(project):
    [phase] = project.run(TEST, "-k", "answer").passed().record["phases"]
    said = subprocess.check_output(phase["command"], cwd=project.path, env=clean_environment())
    assert b"1 passed" in said
