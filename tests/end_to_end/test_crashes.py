"""No result is lost to a test that takes its process down, or never ends."""

from collections import Counter

import pytest

from support.running import TEST, is_alive, wait_for

HEAD = """\
import ctypes, os, signal, subprocess, time
import demo, pytest

@pytest.fixture(autouse=True)
def count(request):
    with open("started", "a") as file:
        file.write(request.node.name + "\\n")

def leave_children():
    detached = subprocess.Popen(["sleep", "600"], start_new_session=True).pid
    # A fork keeps the worker's pipe to the controller open.
    forked = os.fork() or (time.sleep(600), os._exit(0))
    with open("children", "a") as file:
        file.write(f"{detached} {forked} ")
"""
FLAKY = "def test_flaky(): assert open('started').read().count('test_flaky') > 1"
GATE = "def pytest_sessionfinish(session): session.exitstatus |= {status}"


def started(project):
    return Counter((project.path / "started").read_text().split())


def cases(run):
    return {case.get("name"): case for case in run.junit.iter("testcase")}


def assert_children_ended(project):
    wait_for(lambda: not any(map(is_alive, (project.path / "children").read_text().split())), 10)


@pytest.mark.parametrize(
    ("workers", "args"),
    [pytest.param(1, [], marks=pytest.mark.main_path), (2, []), (2, ["--dist=loadfile"])],
)
def test_the_rest_runs_after_a_crash_in_a_test_or_an_import(project, workers, args):
    tests = """
def test_1(): assert demo.ANSWER
def test_2():
    os.write(2, b"Check failed: the cause")
    os.abort()
def test_3(): assert demo.ANSWER
def test_4(): ctypes.string_at(0)
def test_5():
    leave_children()
    os.kill(os.getpid(), signal.SIGKILL)
def test_6(): assert demo.ANSWER
"""
    project.write({"tests/test_demo.py": HEAD + tests, "tests/test_a.py": "import os\nos._exit(0)"})
    run = project.run(TEST, *args, JAXCI_WORKERS=workers).failed(
        "test_2 (SIGABRT)", "test_4 (SIGSEGV)", "test_5 (SIGKILL)", "test_a.py (exit status 0)"
    )
    assert run.counts == {"passed": 3, "crashed": 4}
    assert started(project) == {f"test_{n}": 1 for n in range(1, 7)}
    assert (len(list(run.junit.iter("testcase"))), len(list(run.junit.iter("error")))) == (7, 4)
    stack = cases(run)["test_2"].find("error").text
    assert "in test_2" in stack
    assert "Check failed: the cause" in stack
    assert_children_ended(project)


@pytest.mark.parametrize("workers", [pytest.param(1, marks=pytest.mark.main_path), 2])
def test_a_hang_in_native_code_is_named_with_its_stack(project, workers):
    tests = """
def test_hangs():
    leave_children()
    while True:
        ctypes.PyDLL(None).sleep(600)

def test_after(): assert demo.ANSWER
"""
    project.write({"tests/test_demo.py": HEAD + tests})
    run = project.run(TEST, JAXCI_WORKERS=workers, JAXCI_TEST_TIMEOUT=2).failed("timed out:")
    assert run.counts == {"passed": 1, "timed_out": 1}
    assert "in test_hangs" in cases(run)["test_hangs"].find("error").text
    assert_children_ended(project)


@pytest.mark.parametrize("workers", [1, 2])
def test_attempts_are_bounded(project, workers):
    tests = "@pytest.mark.parametrize('n', range(40))\ndef test_all(n): os.abort()\n"
    project.write({"tests/test_demo.py": HEAD + tests})
    run = project.run(TEST, JAXCI_WORKERS=workers, JAXCI_MAX_CRASHES=1).failed("not started again")
    assert 2 <= run.counts["crashed"] <= 1 + workers
    assert run.counts["crashed"] + run.record["phases"][0]["not_run"] == 40


@pytest.mark.parametrize(
    ("workers", "said"), [(1, "pytest ended with SIGABRT"), (2, "(SIGABRT) after its last test")]
)
def test_a_crash_after_the_last_test_is_not_green(project, workers, said):
    test = "import atexit, demo, os\ndef test_loads(): atexit.register(os.abort)"
    project.write({"tests/test_demo.py": test})
    assert project.run(TEST, JAXCI_WORKERS=workers).failed(said).counts == {"passed": 1}


def test_what_the_request_for_a_stack_wakes_has_timed_out(project):
    waits = "import ctypes\n{}ctypes.CDLL(None).pause()"
    files = {"tests/test_a.py": waits.format(""), "tests/test_b.py": waits.format("def test(): ")}
    project.write(files)
    run = project.run(TEST, JAXCI_TEST_TIMEOUT=2).failed(*(f"timed out: {name}" for name in files))
    assert run.counts == {"passed": 1, "timed_out": 2}
    for name, failure in zip(files, run.record["failures"], strict=True):
        assert name in failure["output"]


def test_a_retry_does_not_excuse_the_coverage(project):
    project.configure('[dependency-groups]\ntest = ["pytest-cov"]')
    project.write({"tests/test_demo.py": HEAD + FLAKY, "demo/unused.py": "X = 1"})
    run = project.run(TEST, "--cov=demo", "--cov-fail-under=90", JAXCI_TEST_RETRIES=1)
    assert run.failed("Required test coverage of 90%").counts == {"passed": 1}


def test_nor_a_limit_that_pytest_judges_only_when_all_have_passed(project):
    project.configure('[dependency-groups]\ntest = ["pytest>=9.1"]')
    tests = """
import warnings
def test_flaky(): assert open("started").read().count("test_flaky") > 1
def test_warns(): warnings.warn("one too many")
"""
    project.write({"tests/test_demo.py": HEAD + tests})
    run = project.run(TEST, "--max-warnings=0", JAXCI_TEST_RETRIES=1)
    assert run.failed("maximum allowed warnings exceeded").counts == {"passed": 2}
    (project.path / "started").unlink()
    run = project.run(TEST, "--max-warnings=1", "--lf", JAXCI_TEST_RETRIES=1).passed()
    assert (run.counts, len(run.record["flaky"])) == ({"passed": 2}, 1)


def test_nor_a_plugin_that_sets_the_exit_status(project):
    project.write({"tests/test_demo.py": HEAD + FLAKY, "conftest.py": GATE.format(status=1)})
    assert project.run(TEST, JAXCI_TEST_RETRIES=1).failed().counts == {"passed": 1}


def test_nor_one_that_judges_only_a_run_with_no_failure(project):
    gate = "def pytest_sessionfinish(session): session.exitstatus |= not session.testsfailed"
    project.write({"tests/test_demo.py": HEAD + FLAKY, "conftest.py": gate})
    assert project.run(TEST, JAXCI_TEST_RETRIES=1).failed().counts == {"passed": 1}


def test_a_failure_at_teardown_is_not_retried(project):
    tests = """
@pytest.fixture(scope="session")
def shared():
    used = []
    yield used
    assert not used
def test_first(shared): shared.append(1)
def test_last(shared): pass
"""
    project.write({"tests/test_demo.py": HEAD + tests})
    project.run(TEST, JAXCI_TEST_RETRIES=1).failed("nothing excuses a failure at teardown")


@pytest.mark.main_path
def test_retries_report_a_flaky_test_and_do_not_hide_a_broken_one(project):
    tests = """
def test_flaky(): assert open("started").read().count("test_flaky") > 1
def test_steady(): assert demo.ANSWER
def test_broken(): assert not demo.ANSWER
"""
    project.write({"tests/test_demo.py": HEAD + tests, "conftest.py": GATE.format(status=0)})
    run = project.run(TEST, JAXCI_TEST_RETRIES=2).failed("flaky:", "passed on try 2")
    assert run.counts == {"passed": 2, "failed": 1}
    assert started(project) == {"test_flaky": 2, "test_steady": 1, "test_broken": 3}
    assert [case["id"] for case in run.record["flaky"]] == ["tests/test_demo.py::test_flaky"]
    assert cases(run)["test_flaky"].find("flakyFailure") is not None

    (project.path / "started").unlink()
    assert project.run(TEST, "-k", "flaky", JAXCI_TEST_RETRIES=1).passed().record["flaky"]
