"""The names and flags, and the sessions that run no cell."""

import json
import re
import subprocess
import sys

import pytest

from jaxci.cli import registry
from jaxci.system import Cache, Journal
from support import PYTHON
from support.running import BUILD, JAXCI, TEST, snapshot

NOX = [sys.executable, "-P", "-m", "nox"]


def listed(project, *flags, command=JAXCI, **env):
    argv = [*command, "-l", "--json", *flags]
    printed = subprocess.check_output(argv, cwd=project.path, env=project.env | env)
    return [session["session"] for session in json.loads(printed)]


def test_listing_follows_the_project_and_evaluates_no_env_file(project):
    project.configure('requires-python = ">=3.13"')
    project.write({"envs/trap.env": "touch evaluated"})
    names = listed(project, "-k", "test and cpu", JAXCI_ENV_FILES="trap")
    assert names == ["test-3.13-cpu", "test-3.14-cpu", "test-3.14t-cpu", "test-3.15-cpu"]
    assert listed(project) == ["test"]
    assert listed(project, "-t", "build", "-p", "3.13")[0] == "build-3.13-cpu"
    assert not (project.path / "evaluated").exists()


def test_the_listing_fits_a_screen_and_v_has_every_cell(project):
    short, whole = (
        subprocess.check_output([*JAXCI, *flags], cwd=project.path, env=project.env, text=True)
        for flags in (["-l"], ["-l", "-v"])
    )
    assert len(short.splitlines()) <= 32
    assert "test-PY-BACKEND" in short
    assert ("bazel-3.14t-xpu" in short, "bazel-3.14t-xpu" in whole) == (False, True)


def test_pytests_arguments_before_the_separator_get_a_hint(project):
    # Nox has one exit status for a flag that it does not know, and one for no session.
    for flags in ("--lf", "-k answer"):
        argv = [*JAXCI, "-s", TEST, *flags.split()]
        done = subprocess.run(argv, cwd=project.path, env=project.env, capture_output=True)
        assert done.returncode
        assert f"go after `--`: jaxci -s {TEST} -- {flags}" in done.stderr.decode()


@pytest.mark.main_path
def test_register_in_ones_own_noxfile(project):
    noxfile = """\
        import nox, jaxci

        @nox.session(python=False)
        def clean(session):
            print("their own")

        jaxci.register()
        """
    project.write({"noxfile.py": noxfile})
    assert project.run(TEST, command=NOX).passed().counts == {"passed": 1}
    assert project.run("clean", command=NOX).passed().stdout == "their own\n"
    project.write({"pyproject.toml": "[broken"})
    project.run("clean", command=NOX).passed()
    project.run(TEST, command=NOX).failed("pyproject.toml is not valid TOML")


def test_the_test_session_and_a_forced_python(project):
    project.configure(f'[tool.jaxci]\npythons = ["3.77", "{PYTHON}"]')
    for session, nox in (("test", []), ("test-3.77-cpu", ["-P", PYTHON])):
        run = project.finish(
            project.start(session, nox=nox, JAXCI_HERMETIC_PYTHON_VERSION=""), TEST
        ).passed()
        assert run.record["interpreter"]["name"] == PYTHON
        (run.folder / "record.json").unlink()


def test_cells_run_in_parallel_and_share_a_pure_wheel(project):
    project.write({"demo/unique.py": f"# {project.cache} in parallel"})
    other = "build-3.11-cpu"
    subprocess.run(
        [*JAXCI, "-j2", "-s", BUILD, other], cwd=project.path, env=project.env, check=True
    )
    records = [json.loads(p.read_text()) for p in project.path.glob("test-artifacts/*/record.json")]
    assert sorted(record["steps"][0]["cached"] for record in records) == [False, True]


@pytest.mark.main_path
def test_every_session_answers_help(project):
    sessions = ["test", TEST, BUILD, *registry.TOOLS]
    argv = [*JAXCI, "-s", *sessions, "--", "--help"]
    printed = subprocess.check_output(argv, cwd=project.path, env=project.env, text=True)
    assert re.findall(r"usage: jaxci -s (\S+) --", printed) == sessions
    assert not (project.path / "test-artifacts").exists()


def test_a_wrong_flag_gets_a_hint(project):
    project.run(BUILD, "--frsh").failed("--frsh", "--help")


@pytest.mark.main_path
def test_a_dry_run_prints_the_commands_and_changes_nothing(project, tmp_path):
    before = snapshot(project.path)
    cold = project.run(
        TEST, "--dry-run", "-k", "answer", JAXCI_CACHE_DIR=tmp_path / "cache"
    ).passed()
    for phrase in ("-m build --wheel", "uv pip install", "_jaxci.proof", "-k answer"):
        assert phrase in cold.stdout
    assert snapshot(project.path) == before
    assert not (tmp_path / "cache").exists()

    real = project.run(TEST, "-k", "answer").passed()
    warm = project.run(TEST, "--dry-run", "-k", "answer").passed()
    [planned] = (line.strip() for line in warm.stdout.splitlines() if "/bin/pytest" in line)
    assert planned in real.log
    assert "uv pip" not in warm.stdout


@pytest.mark.main_path
def test_settings_as_json(project):
    project.configure("[tool.jaxci]\ntest-retries = 2")
    project.write({"envs/slow.env": "echo noise\n\nJAXCI_TEST_TIMEOUT = 99\nJAXCI_WROKERS=1\n"})
    run = project.run("settings", "--json", "--env", "slow").passed()
    shown = json.loads(run.stdout)
    assert shown["JAXCI_TEST_TIMEOUT"] == {"value": "99", "origin": "envs/slow.env:3"}
    assert shown["JAXCI_TEST_RETRIES"]["origin"].startswith("pyproject.toml")
    assert shown["JAXCI_OUTPUT_DIR"] == {"value": str(project.path / "dist"), "origin": "default"}
    assert "Did you mean JAXCI_WORKERS?" in run.stderr


def test_an_env_file_that_sources_itself(project):
    project.write({"a.env": "OK=1\n\nsource a.env\n"})
    project.run("settings", "--env", "a.env").failed("a.env:3: files source each other more than")


def test_doctor_names_what_can_run(project):
    project.configure(f'[tool.jaxci]\npythons = ["3.77", "{PYTHON}"]')
    output = project.run("doctor").passed().stdout
    assert "✗ python 3.77" in output
    assert output.endswith(f"This machine can run: {TEST}\n")


def test_clean_removes_only_what_jaxci_made(project, tmp_path):
    project.env["JAXCI_CACHE_DIR"] = str(project.path / "cache")
    theirs = {"cache/wheels/theirs.whl": "", "test-artifacts/theirs/record.json": "{}"}
    project.write(theirs)
    project.run(BUILD).passed()
    project.run("clean", "--dry-run", "--artifacts").passed()
    assert list(project.path.glob("cache/jaxci-1/wheels/*/*.whl"))
    with Cache(project.path / "cache", Journal()) as cache:
        cache.keep(edited := cache.folder("replays", "key"))
    project.run("clean", "--artifacts").passed()
    assert list(project.path.glob("cache/jaxci-1/*/*/")) == [edited]
    project.run("clean", "--replays").passed()
    assert not list(project.path.glob("cache/jaxci-1/*/*/"))
    assert not (project.path / "test-artifacts" / BUILD).exists()
    assert all((project.path / name).exists() for name in theirs)
    assert list(project.path.glob("dist/*.whl"))
