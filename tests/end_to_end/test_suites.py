"""`run`, named suites, the packaging check, and coverage over several legs."""

import json
import subprocess
from xml.etree import ElementTree

import pytest

from support import PYTHON
from support.running import BUILD, JAXCI, PYPROJECT, SETUPTOOLS, TEST, commit_all

RUN = f"run-{PYTHON}-cpu"
SHOW = "import demo, os, sys; print('says', demo.__file__, os.environ['MINE'], sys.argv[1:])"
SUITES = """\
    [tool.jaxci]
    tests = ["tests"]
    env = { MINE = "1", BOTH = "project" }

    [tool.jaxci.suite.x64]
    tests = ["more/test_wide.py::test_wide", "more/test_wide.py::test_left_out"]
    pytest-args = ["-k", "not left_out"]
    env = { BOTH = "suite" }
    test-requires = ["six"]
    enable-x64 = true

    [tool.jaxci.suite.lint]
    command = '''
    python -c "import demo"
    test -f
    '''
    """
WIDE = """\
    import demo, jax, os, six
    def test_wide():
        assert jax.config.x64_enabled and (os.environ["MINE"], os.environ["BOTH"]) == ("1", "suite")
    def test_left_out(): assert 0
    def test_unnamed(): assert 0
    """


def suite(project, name, *args, job="test", **env):
    process = project.start(TEST, "--suite", name, *args, **env)
    return project.finish(process, f"{job}-{PYTHON}-cpu-{name}")


def test_a_command_runs_on_the_wheel_and_cannot_make_a_report_green(project):
    project.configure(SUITES)
    run = project.run(RUN, "--env", "default", "python", "-c", SHOW, "--env", "--dry-run").passed()
    assert "site-packages/demo/__init__.py 1 ['--env', '--dry-run']" in run.stdout
    assert "says" in run.log
    assert run.record["command"]["status"] == 0
    assert "the command imported demo from the venv" in run.record["proved"]
    project.run("report").failed("no leg ran a test")
    project.run(TEST).passed()
    project.run("report").passed()

    commit_all(project.path)
    process = project.start("run", "--", "sh", "-c", "exit 7")
    run = project.finish(process, RUN).failed("the command failed (exit status 7)")
    assert (run.record["outcome"], run.record["command"]["status"]) == ("failed", 7)
    project.run("report").failed("the command failed")
    project.run("reproduce", run.folder).failed("exit status 7", "nothing that the record holds")


@pytest.mark.main_path
def test_a_command_runs_where_it_was_typed(project):
    project.write({"examples/show.py": "import demo; print('answer', demo.ANSWER)"})
    assert "answer 42" in project.run(RUN, "python", "show.py", cwd="examples").passed().stdout


def test_a_command_that_is_not_there(project):
    project.configure('[dependency-groups]\ndocs = ["sphinx"]')
    project.run(RUN).failed("there is no command to run")
    project.run(RUN, "sphinx-build").failed("no program sphinx-build", "group docs has sphinx")


def test_the_matrix_expects_each_suite_with_its_own_tests_requirements_and_record(project):
    project.configure(SUITES.replace("test -f", "true"))
    project.configure(
        f'[tool.jaxci.matrix.group.cpu]\npython = "{PYTHON}"\nsuite = ["default", "x64", "lint"]'
    )
    project.write({"more/test_wide.py": WIDE})
    commit_all(project.path)
    rows = project.run("matrix", "--format=shell", "--output=test-artifacts/m.json").passed().stdout
    for line in rows.splitlines():
        project.run("report", "--expect=test-artifacts/m.json").failed()
        script = f'jaxci() {{ {" ".join(JAXCI)} "$@"; }}; {line}'
        subprocess.run(["bash", "-c", script], cwd=project.path, env=project.env, check=True)
    assert "all 4 legs" in project.run("report", "--expect=test-artifacts/m.json").passed().stdout

    records = [json.loads(path.read_text()) for path in project.path.rglob("record.json")]
    usual, wide = sorted((r for r in records if r["job"] == "test"), key=lambda r: r["session"])
    assert [sum(record["tests"].values()) for record in (usual, wide)] == [1, 1]
    assert ("six" in usual["packages"], "six" in wide["packages"]) == (False, True)
    assert "suite.x64" in wide["settings"]["JAXCI_ENABLE_X64"]["origin"]

    assert suite(project, "x64", "tests").passed().counts == {"passed": 1}
    failed = suite(project, "x64", JAXCI_ENABLE_X64=0, JAXCI_COMPILE_CACHE=0).failed("test_wide")
    project.run("reproduce", failed.folder).failed("test_wide", "nothing that the record holds")


def test_a_suite_that_cannot_start_leaves_no_pass_and_a_typo_no_failure(project):
    project.configure(SUITES)
    suite(project, "lint", "pyproject.toml", job="run").passed()
    run = suite(project, "lint", job="run", JAXCI_WORKERS="many").failed()
    assert run.record["outcome"] == "error"
    suite(project, "lint", "no such file", job="run").failed("exit status 1")
    suite(project, "lint", "pyproject.toml", job="run").passed()
    suite(project, "x65").failed("no suite x65", "x64")
    project.run(TEST).passed()
    assert "all 2 legs passed" in project.run("report").passed().stdout


@pytest.mark.parametrize("session", [BUILD, TEST])
def test_a_release_is_imported_with_its_own_dependencies_alone(project, session):
    project.write({"demo/__init__.py": "import six\nANSWER = 42\n"})
    project.configure('[dependency-groups]\ntest = ["six"]')
    project.run(session).passed()
    for wheel in project.path.glob("dist/*.whl"):
        wheel.unlink()
    project.run(session, "--env", "release").failed("own dependencies alone", "named 'six'")
    assert not list(project.path.glob("dist/*.whl"))

    project.write({"pyproject.toml": f'{PYPROJECT}dependencies = ["six"]'})
    proved = project.run(session, JAXCI_PACKAGING=1).passed().record["proved"]
    assert {"demo builds from its sdist", "demo imports with its own dependencies alone"} <= {
        *proved
    }


def test_a_suite_of_other_code_than_the_wheels(project):
    project.write({"docs/test_extension.py": "def test_it(): assert 1 + 1 == 2"})
    project.configure('[tool.jaxci.suite.docs]\ntests = ["docs"]')
    process = project.start(TEST, "--suite", "docs")
    record = project.finish(process, f"{TEST}-docs").passed().record
    assert record["unproved"] == ["the selected tests never imported demo"]


def test_a_folder_that_the_wheel_ships_by_accident_is_not_imported(project):
    pyproject = SETUPTOOLS.replace('["demo"]', '["demo", "scripts"]')
    project.write({"pyproject.toml": pyproject, "scripts/__init__.py": "import absent"})
    assert "demo, with no test" in project.run(TEST, JAXCI_PACKAGING=1).passed().output


def test_a_file_that_the_sdist_lacks(project):
    setup = "import setuptools; open('needed.cfg'); setuptools.setup()"
    project.write({"pyproject.toml": SETUPTOOLS, "setup.py": setup, "needed.cfg": ""})
    project.run(TEST).passed()
    project.run(TEST, JAXCI_PACKAGING=1).failed("needed.cfg")


COVERED = {
    "demo/__init__.py": """\
        def sign(x):
            if x > 0:
                return 1
            if x < 0:
                return -1
            return 0

        def unused(x):
            if x:  # pragma: no cover
                return 1
            return 2
        """,
    "tests/test_demo.py": "import demo\ndef test_a(): assert demo.sign(1) == 1",
    "tests/test_b.py": "import demo\ndef test_b(): assert demo.sign(-1) == -1",
    "zero.py": "import demo; demo.sign(0)",
}


def test_coverage_of_shards_and_commands_is_that_of_one_whole_run(project):
    project.write(COVERED)
    project.configure('[tool.jaxci]\ntest-requires = ["pytest-cov"]')
    project.configure('[tool.coverage.run]\nbranch = true\nsource = ["demo"]')
    for shard in (1, 2):
        place = f"test-artifacts/{shard}"
        project.run(TEST, "--cov", f"--shard={shard}/2", JAXCI_ARTIFACTS_DIR=place).passed()
    project.run(RUN, "coverage", "run", "zero.py").passed()
    said = project.run("report").passed().stdout
    combined = ElementTree.parse(project.path / "test-artifacts/report/coverage.xml")
    page = (project.path / "test-artifacts/report/report.html").read_text()

    project.write({"tests/test_c.py": "import demo\ndef test_c(): demo.sign(0)"})
    project.run(TEST, "--cov", "--cov-report=xml", "--cov-report=json", "-n2").passed()
    whole = ElementTree.parse(project.path / "coverage.xml")

    def lines(tree):
        keys = ("number", "hits", "condition-coverage")
        return [[*map(line.get, keys)] for line in tree.iter("line")]

    assert lines(combined) == lines(whole)
    assert [each.get("filename") for each in combined.iter("class")] == ["demo/__init__.py"]
    totals = json.loads((project.path / "coverage.json").read_text())["totals"]
    percent = f"{totals['percent_covered']:.1f}%"
    assert f"{percent} covered" in said
    assert f"Coverage: {percent}" in page

    assert (project.path / f"test-artifacts/{TEST}/coverage.json").exists()
    assert not (project.run(TEST).passed().folder / "coverage.json").exists()
