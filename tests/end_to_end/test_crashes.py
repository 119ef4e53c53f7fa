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


def started(project):
    return Counter((project.path / "started").read_text().split())


def cases(run):
    return {case.get("name"): case for case in run.junit.iter("testcase")}


def assert_children_ended(project):
    wait_for(lambda: not any(map(is_alive, (project.path / "children").read_text().split())), 10)


@pytest.mark.parametrize(("workers", "args"), [(1, []), (2, []), (2, ["--dist=loadfile"])])
def test_the_rest_of_a_file_runs_after_a_crash(project, workers, args):
    tests = """
def test_1(): assert demo.ANSWER
def test_2():
    os.write(2, b"Check failed: the cause")
    os.abort()
def test_3(): assert demo.ANSWER
def test_4(): ctypes.string_at(0)
def test_5(): assert demo.ANSWER
"""
    project.write({"tests/test_demo.py": HEAD + tests})
    run = project.run(TEST, *args, JAXCI_WORKERS=workers).failed(
        "test_2 (SIGABRT)", "test_4 (SIGSEGV)"
    )
    assert run.counts == {"passed": 3, "crashed": 2}
    assert started(project) == {f"test_{n}": 1 for n in range(1, 6)}
    assert (len(list(run.junit.iter("testcase"))), len(list(run.junit.iter("error")))) == (5, 2)
    stack = cases(run)["test_2"].find("error").text
    assert "in test_2" in stack
    assert "Check failed: the cause" in stack


def test_a_killed_worker_does_not_hang_the_run(project):
    tests = """
def test_killed():
    leave_children()
    os.kill(os.getpid(), signal.SIGKILL)

@pytest.mark.parametrize("n", range(6))
def test_other(n): assert demo.ANSWER
"""
    project.write({"tests/test_demo.py": HEAD + tests})
    run = project.run(TEST, JAXCI_WORKERS=2).failed("test_killed (SIGKILL)")
    assert run.counts == {"passed": 6, "crashed": 1}
    assert_children_ended(project)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_hang_in_native_code_is_named_with_its_stack(project, workers):
    tests = """
def test_hangs():
    leave_children()
    while True:
        ctypes.PyDLL(None).sleep(600)

def test_after(): assert demo.ANSWER
"""
    project.write({"tests/test_demo.py": HEAD + tests})
    run = project.run(TEST, JAXCI_WORKERS=workers, JAXCI_TEST_TIMEOUT=4).failed("timed out:")
    assert run.counts == {"passed": 1, "timed_out": 1}
    assert "in test_hangs" in cases(run)["test_hangs"].find("error").text
    assert_children_ended(project)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_file_that_crashes_on_import_costs_no_other(project, workers):
    project.write({"tests/test_a.py": "import os\nos._exit(0)"})
    run = project.run(TEST, JAXCI_WORKERS=workers).failed("tests/test_a.py (exit status 0)")
    assert run.counts == {"passed": 1, "crashed": 1}


@pytest.mark.parametrize("workers", [1, 2])
def test_attempts_are_bounded(project, workers):
    tests = "@pytest.mark.parametrize('n', range(40))\ndef test_all(n): os.abort()\n"
    project.write({"tests/test_demo.py": HEAD + tests})
    run = project.run(TEST, JAXCI_WORKERS=workers, JAXCI_MAX_CRASHES=2).failed("not started again")
    assert 3 <= run.counts["crashed"] <= 2 + workers
    assert run.counts["crashed"] + run.record["phases"][0]["not_run"] == 40


@pytest.mark.parametrize(
    ("workers", "said"), [(1, "pytest ended with SIGABRT"), (2, "(SIGABRT) after its last test")]
)
def test_a_crash_after_the_last_test_is_not_green(project, workers, said):
    test = "import atexit, demo, os\ndef test_loads(): atexit.register(os.abort)"
    project.write({"tests/test_demo.py": test})
    assert project.run(TEST, JAXCI_WORKERS=workers).failed(said).counts == {"passed": 1}


@pytest.mark.parametrize("waits", ["def test_waits(): ", ""])
def test_what_the_request_for_a_stack_wakes_has_timed_out(project, waits):
    project.write({"tests/test_waits.py": f"import ctypes\n{waits}ctypes.CDLL(None).pause()"})
    run = project.run(TEST, JAXCI_TEST_TIMEOUT=2).failed("timed out: tests/test_waits.py")
    assert run.counts == {"passed": 1, "timed_out": 1}
    assert "test_waits.py" in run.record["failures"][0]["output"]


def test_a_retry_does_not_excuse_the_coverage(project):
    project.configure('[dependency-groups]\ntest = ["pytest-cov"]')
    flaky = "def test_flaky(): assert open('started').read().count('test_flaky') > 1"
    project.write({"tests/test_demo.py": HEAD + flaky, "demo/unused.py": "X = 1"})
    run = project.run(TEST, "--cov=demo", "--cov-fail-under=90", JAXCI_TEST_RETRIES=1)
    assert run.failed("a plugin has failed the run").counts == {"passed": 1}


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


@pytest.mark.parametrize("status", [0, 1])
def test_nor_a_plugin_that_sets_the_exit_status(project, status):
    flaky = "def test_flaky(): assert open('started').read().count('test_flaky') > 1"
    gate = f"def pytest_sessionfinish(session): session.exitstatus |= {status}"
    project.write({"tests/test_demo.py": HEAD + flaky, "conftest.py": gate})
    run = project.run(TEST, JAXCI_TEST_RETRIES=1)
    assert (run.status, run.counts) == (status, {"passed": 1})


def test_retries_report_a_flaky_test_and_do_not_hide_a_broken_one(project):
    tests = """
def test_flaky(): assert open("started").read().count("test_flaky") > 1
def test_steady(): assert demo.ANSWER
def test_broken(): assert not demo.ANSWER
"""
    project.write({"tests/test_demo.py": HEAD + tests})
    run = project.run(TEST, JAXCI_TEST_RETRIES=2).failed("flaky:", "passed on try 2")
    assert run.counts == {"passed": 2, "failed": 1}
    assert started(project) == {"test_flaky": 2, "test_steady": 1, "test_broken": 3}
    assert [case["id"] for case in run.record["flaky"]] == ["tests/test_demo.py::test_flaky"]
    assert cases(run)["test_flaky"].find("flakyFailure") is not None

    (project.path / "started").unlink()
    assert project.run(TEST, "-k", "flaky", JAXCI_TEST_RETRIES=1).passed().record["flaky"]
