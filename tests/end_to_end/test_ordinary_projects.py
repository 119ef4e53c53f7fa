"""Things that real projects do, which must work without any configuration of jaxci."""

from support.running import BUILD, LIBRARY, PYPROJECT, SETUPTOOLS, TEST, commit_all, git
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
    empty.run(BUILD, JAXCI_PROJECT_DIR="python").passed()
    assert (empty.path / "python/dist/demo-2.0-py3-none-any.whl").exists()


def test_requirements_by_path_are_built_and_follow_edits(project):
    project.configure('dependencies = ["core"]\n[tool.uv.sources]\ncore = { workspace = true }')
    project.configure('[tool.uv.workspace]\nmembers = ["packages/*"]')
    test = "import demo, core, linked, tools\ndef test_a(): assert core.X == tools.X"
    make_wheel(project.path / "links", "linked", "1.0")
    project.write(
        {
            "requirements-test.txt": "-e ./tools\n--find-links links\nlinked\n",
            "packages/core/pyproject.toml": PYPROJECT.replace("demo", "core"),
            "packages/core/core.py": "X = 1",
            "tools/pyproject.toml": PYPROJECT.replace("demo", "tools"),
            "tools/tools.py": "X = 1",
            "tests/test_demo.py": test,
        }
    )
    project.run(TEST).passed()
    project.write({"tools/tools.py": "X = 2"})
    project.run(TEST).failed("assert 1 == 2")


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
