"""`bisect` with real cells. tests/unit/commands has the searches that need none."""

import json
import shutil
import signal

import pytest

from support.running import TEST, commit_all, git, snapshot, wait_for
from support.wheels import make_wheel

RECORD = f"test-artifacts/{TEST}"
SOURCE = "demo/__init__.py"


def commit(project, files):
    project.write(files)
    commit_all(project.path)
    return git(project.path, "rev-parse", "HEAD").strip()


def bisect(project, *args, record=RECORD, **env):
    run = project.run("bisect", record, "--json", *args, **env)
    run.answer = json.loads(run.stdout)
    run.found = [(c["kind"], c["name"], c["good"], c["bad"]) for c in run.answer["culprits"]]
    return run


@pytest.fixture
def project(project, request):
    # Another test's last green run is of another repository.
    for path in project.cache.glob("jaxci-1/last-green/*/record.json"):
        if json.loads(path.read_text())["project"].get("folder") == str(project.path):
            path.unlink()
    project.write({"name.txt": request.node.name})
    return project


def test_a_release_of_jax_since_the_last_green_run(project):
    test = """\
        import demo
        from importlib.metadata import version
        def test_it(): assert version("jax") < "0.6"
        """
    commit(project, {"tests/test_demo.py": test})
    project.run(TEST, JAXCI_JAX_VERSION="0.5.3").passed()
    red = project.run(TEST, JAXCI_JAX_VERSION="0.6.1")
    red.failed("changed: jax from 0.5.3 to 0.6.1", f"bisect -- {RECORD}/record.json")
    run = bisect(project).passed()
    assert run.answer["culprits"] == [
        {"kind": "package", "name": "jax", "good": "0.5.3", "bad": "0.6.0"}
    ]
    assert "culprit: jax 0.6.0 (0.5.3 passes)\n" in run.stderr
    assert "pin:     jax<0.6.0\n" in run.stderr
    assert "compare/jax-v0.5.3...jax-v0.6.0" in run.stderr
    assert run.answer["green_with_pins"]


def test_a_new_test_file_finds_an_old_commit_in_a_search_that_is_interrupted(project, tmp_path):
    pyproject = (project.path / "pyproject.toml").read_text()
    commits = [
        commit(project, {SOURCE: "N = 0"}),
        commit(project, {"pyproject.toml": pyproject.replace("flit_core.buildapi", "absent")}),
        commit(project, {"pyproject.toml": pyproject, SOURCE: "N = 2"}),
        commit(project, {SOURCE: "N = 3"}),
    ]
    (runs := tmp_path / "runs").mkdir()
    test = "import demo, tempfile\ndef test_it():\n"
    test += f"    tempfile.mkdtemp(dir={str(runs)!r})\n    assert demo.N < 3"
    project.write({"tests/test_new.py": test})
    project.run(TEST, "tests/test_new.py").failed()
    before = snapshot(project.path)
    process = project.start("bisect", RECORD, "--good", "HEAD~3")
    wait_for(lambda: len(list(runs.iterdir())) >= 5 or process.poll() is not None, 300)
    process.send_signal(signal.SIGINT)
    assert "goes on from here" in project.finish(process, "bisect").output

    run = bisect(project, "--good", "HEAD~3").passed()
    assert run.found == [("commit", "demo", *commits[2:])]
    tested = [trial for trial in run.answer["trials"] if trial["verdict"] != "skipped"]
    assert len(tested) == len(run.answer["trials"]) - 1
    # The red run itself, and at most the one that was interrupted, beyond the trials.
    assert len(list(runs.iterdir())) <= sum(trial["runs"] for trial in tested) + 2
    assert snapshot(project.path) == before


def test_a_setting_and_a_release_in_a_folder_that_fail_only_together(project, tmp_path):
    def release(version):
        make_wheel(tmp_path / "wheels", "demo_helper", version)

    test = """\
        import demo, demo_helper, os
        def test_it(): assert demo_helper.VERSION < "2" or "JAX_ENABLE_X64" not in os.environ
        """
    requirements = f"--find-links {tmp_path}/wheels\ndemo_helper\n"
    commit(project, {"tests/test_demo.py": test, "requirements-test.txt": requirements})
    release("1")
    shutil.copytree(project.run(TEST).passed().folder, tmp_path / "night/leg")
    release("2")
    release("3")
    project.run(TEST, JAXCI_ENABLE_X64=1).failed("demo-helper from 1 to 3")
    run = bisect(project, "--good", tmp_path / "night", record="test-artifacts").passed()
    assert run.found == [
        ("package", "demo-helper", "1", "2"),
        ("setting", "JAXCI_ENABLE_X64", "", "1"),
    ]
    assert (run.answer["pins"], run.answer["green_with_pins"]) == (["demo-helper<2"], True)


def verdicts_on_the_bad_end(project, red):
    """With the red run as its good end too, a search stops once it has confirmed the failure."""
    run = bisect(project, "--good", red.folder, record=red.folder)
    assert "the good end does not pass: it fails in the same way" in run.failed().answer["error"]
    return [trial["verdict"] for trial in run.answer["trials"]], run.answer["notes"]


ORDERED = """\
    import demo
    seen = []
    def test_a(): seen.append(1)
    def test_b(): assert not seen
    """


@pytest.mark.parametrize(
    ("files", "env", "verdicts"),
    [
        ({SOURCE: "import absent"}, {}, ["bad"]),
        ({SOURCE: "import absent", "conftest.py": "import demo"}, {}, ["bad"]),
        ({SOURCE: "import os\nos.abort()"}, {}, ["bad"]),
        ({SOURCE: "import time\ntime.sleep(600)"}, {"JAXCI_TEST_TIMEOUT": 1}, ["bad"]),
        ({"tests/test_demo.py": ORDERED}, {}, ["good", "bad"]),
    ],
    ids=["import", "conftest", "crash", "timeout", "earlier-test"],
)
def test_each_kind_of_failure_comes_again_in_a_trial(project, files, env, verdicts):
    commit(project, files)
    assert verdicts_on_the_bad_end(project, project.run(TEST, **env).failed())[0] == verdicts


@pytest.mark.main_path
def test_a_command_fails_again_with_the_uncommitted_changes(project):
    commit(project, {})
    project.write({SOURCE: "", "data.csv": "1,2"})
    red = project.run(TEST.replace("test", "run"), "python", "-c", "from demo import ANSWER")
    verdicts, [note] = verdicts_on_the_bad_end(project, red.failed())
    assert verdicts == ["bad"]
    assert note.startswith("in the bad run, the change to data.csv was not saved")
