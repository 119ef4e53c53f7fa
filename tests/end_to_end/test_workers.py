"""Tests on the CPU get workers only when asked, or where they are known to be fit for them."""

import pytest

from jaxci.system import resources
from support.running import TEST

pytestmark = pytest.mark.skipif(resources.measure().cores < 2, reason="one core gets no workers")

ADDOPTS = '[tool.pytest.ini_options]\naddopts = "{}"\n'
# A narrowed selection need not import JAX, which takes a while.
ALL = ("-k", "test")


@pytest.fixture
def checkout(empty):
    """As little as makes a JAX checkout, which is tested on the released wheels."""
    empty.write(dict.fromkeys(["jax/version.py", "build/build.py", "pyproject.toml"], ""))
    empty.write({"build/test-requirements.txt": "", "tests/a_test.py": "def test_one(): pass"})
    empty.env |= {"JAXCI_JAX_FROM": "release", "JAXCI_WORKERS": "", "MAX_PROCESSES": "2"}
    return empty


def workers_of(run):
    [phase] = run.passed().record["phases"]
    assert ("-n2" in phase["command"]) == (phase["workers"] == 2)
    return phase["workers"]


def test_a_library_gets_the_workers_of_its_addopts(project):
    project.configure(ADDOPTS.format("-n 3"))
    assert workers_of(project.run(TEST, JAXCI_WORKERS="", MAX_PROCESSES=2)) == 3


@pytest.mark.parametrize(
    ("addopts", "workers"),
    [("-n 3", 3), ("-s", 0), ("--strict-config -p no:cacheprovider", 2), ("-p no:xdist", 0)],
)
def test_a_jax_checkout(checkout, addopts, workers):
    checkout.configure(ADDOPTS.format(addopts))
    assert workers_of(checkout.run(TEST, *ALL)) == workers


def test_ids_that_differ_between_processes_fail_only_workers_that_were_asked_for(checkout):
    test = "import os, pytest\n@pytest.mark.parametrize('n', [os.getpid()])\ndef test(n): pass"
    checkout.write({"tests/a_test.py": test})
    run = checkout.run(TEST, *ALL).passed()
    assert "differ between processes, so they run without workers" in run.stdout
    assert (run.counts, run.record["phases"][0]["command"][-1]) == ({"passed": 1}, "-n0")
    checkout.run(TEST, "-n", "2").failed("differ between processes")
    checkout.run(TEST, PYTEST_ADDOPTS="-n 2").failed("differ between processes")


def test_a_long_run_without_workers_ends_with_a_tip(project):
    slow = """\
        import pytest
        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_makereport():
            (yield).get_result().duration = 60
        """
    run = project.run(TEST, JAXCI_WORKERS="")
    assert (workers_of(run), "tip:" in run.stdout) == (0, False)
    project.write({"conftest.py": slow})
    run = project.run(TEST, JAXCI_WORKERS="").passed()
    assert "`-- -n auto` uses" in run.stdout.splitlines()[-2]


def test_a_replay_has_the_recorded_number(project):
    run = project.run(TEST, "-n", "auto", JAXCI_WORKERS="", MAX_PROCESSES=2)
    assert workers_of(run) == 2
    replay = project.run("reproduce", run.folder, MAX_PROCESSES=1).passed()
    assert "nothing that the record holds differs" in replay.stdout
