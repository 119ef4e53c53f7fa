"""The record, the JUnit file and the log, however a run ends."""

import signal

import pytest

from support import JAX, PYTHON
from support.records import leave
from support.running import TEST, is_alive, wait_for

MIXED = """\
    import demo, pytest

    @pytest.fixture
    def leaky():
        yield
        raise OSError("in teardown")

    def test_passes(): assert demo.ANSWER
    def test_skips(): pytest.skip("not today")
    @pytest.mark.xfail
    def test_known(): assert not demo.ANSWER
    def test_fails(leaky):
        print("<b>\\x00\\x1b[31m & more")
        assert demo.ANSWER == 0
    def test_tears_down(leaky): assert demo.ANSWER
    """


@pytest.mark.main_path
def test_each_test_counts_under_one_key(project):
    project.write({"tests/test_demo.py": MIXED, "tests/test_broken.py": "import missing"})
    run = project.run(TEST, JAXCI_WORKERS=2).failed("assert 42 == 0", "tests/test_broken.py")
    record = run.record
    assert (record["schema"], record["session"], record["outcome"]) == (1, TEST, "failed")
    assert record["tests"] == {"passed": 1, "failed": 3, "skipped": 2, "crashed": 0, "timed_out": 0}
    assert [step["name"] for step in record["steps"]] == [
        "build demo",
        "environment",
        "devices",
        "pytest",
    ]
    assert {(w["name"], w["origin"], len(w["sha256"])) for w in record["wheels"]} == {
        ("demo", "source", 64),
        ("jax", "release", 64),
        ("jaxlib", "release", 64),
    }
    assert record["packages"]["jax"] == JAX
    assert record["interpreter"]["name"] == PYTHON
    assert record["settings"]["JAXCI_WORKERS"] == {"value": "2", "origin": "environment"}
    assert record["devices"][0]["kind"] == "cpu"
    suite = run.junit.find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("6", "3", "2")
    assert "<b>\\x00 & more" in suite.find("testcase[@name='test_fails']/failure").text
    assert "short test summary info" in run.log


@pytest.mark.parametrize(
    "number", [pytest.param(signal.SIGINT, marks=pytest.mark.main_path), signal.SIGTERM]
)
def test_an_interrupted_run_keeps_its_results_and_leaves_no_process(project, number):
    test = """\
        import demo, os, pathlib, subprocess, time
        def test_first(): assert demo.ANSWER
        def test_waits():
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            pathlib.Path("pids.part").write_text(f"{os.getpid()} {child.pid}")
            os.rename("pids.part", "pids")
            time.sleep(600)
        """
    project.write({"tests/test_demo.py": test})
    process = project.start(TEST)
    wait_for(lambda: (project.path / "pids").exists() or process.poll() is not None)
    unfinished = (project.path / "test-artifacts" / TEST / "record.json").read_text()
    process.send_signal(number)
    run = project.finish(process, TEST)
    assert '"outcome": "interrupted"' in unfinished
    assert (run.status, run.record["outcome"], run.counts) == (130, "interrupted", {"passed": 1})
    assert run.record["error"]["message"] == f"interrupted by {number.name}"
    assert "Traceback" not in run.output
    wait_for(lambda: not any(map(is_alive, (project.path / "pids").read_text().split())), 10)


def test_bad_settings_replace_a_passing_record(project):
    leave(project.path / "test-artifacts")
    project.write({"envs/mine.env": "\nJAXCI_TEST_RETRIES=many\n"})
    run = project.run(TEST, "--env", "mine").failed("envs/mine.env:2", "a whole number")
    assert run.record["outcome"] == "error"
    assert "Traceback" not in run.output


def test_a_traceback_and_a_syntax_error_name_the_projects_file(project):
    test = "import demo\ndef test(subtests):\n    with subtests.test('second'): demo.fail()\n"
    project.write({"demo/__init__.py": "def fail(): raise OSError", "tests/test_demo.py": test})
    project.write({"demo/broken.py": "def broken(", "tests/test_broken.py": "import demo.broken"})
    run = project.run(TEST, "--continue-on-collection-errors").failed()
    broken, subtest = (failure["output"] for failure in run.record["failures"])
    assert 'File "demo/broken.py", line 1' in broken
    assert "[second]" in subtest.partition("\n")[0]
    assert "\ndemo/__init__.py:1: OSError" in subtest
