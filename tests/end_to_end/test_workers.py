"""Tests on the CPU get workers only when asked, or where they are known to be fit for them."""

import pytest

from jaxci.system import resources
from support.running import TEST

pytestmark = pytest.mark.skipif(resources.measure().cores < 2, reason="one core gets no workers")

GROUP = '[dependency-groups]\ntest = ["pytest-xdist"]\n'
ADDOPTS = '[tool.pytest.ini_options]\naddopts = "{}"\n'
TWO_TESTS = "import jax\ndef test_one(): pass\ndef test_two(): pass\n"


@pytest.fixture
def checkout(empty):
    """As little as makes a JAX checkout, which is tested on the released wheels."""
    empty.write(dict.fromkeys(["jax/version.py", "build/build.py", "pyproject.toml"], ""))
    empty.write({"build/test-requirements.txt": "", "tests/a_test.py": TWO_TESTS})
    empty.env |= {"JAXCI_JAX_FROM": "release", "JAXCI_WORKERS": "", "MAX_PROCESSES": "2"}
    return empty


def workers_of(run):
    [phase] = run.passed().record["phases"]
    assert ("-n2" in phase["command"]) == (phase["workers"] == 2)
    return phase["workers"]


@pytest.mark.parametrize(
    ("configuration", "args", "workers"),
    [("", "", 0), (GROUP, "", 0), ("", "-n auto", 2), (ADDOPTS.format("-n 3"), "", 3)],
)
def test_a_library(project, configuration, args, workers):
    project.configure(configuration)
    run = project.run(TEST, *args.split(), JAXCI_WORKERS="", MAX_PROCESSES=2)
    assert workers_of(run) == workers


@pytest.mark.parametrize(
    ("addopts", "args", "workers"),
    [
        ("", "--deselect tests/a_test.py::test_one", 2),
        ("", "tests/a_test.py::test_one", 0),
        ("-n 3", "", 3),
        ("-s", "", 0),
        ("--pdb", "", 0),
        ("--strict-config -p no:cacheprovider", "", 2),
        ("-p no:xdist", "", 0),
    ],
)
def test_a_jax_checkout(checkout, addopts, args, workers):
    checkout.configure(ADDOPTS.format(addopts))
    assert workers_of(checkout.run(TEST, *args.split())) == workers


def test_ids_that_differ_between_processes_fail_only_workers_that_were_asked_for(checkout):
    test = "import jax, os, pytest\n@pytest.mark.parametrize('n', [os.getpid()])\ndef test(n): pass"
    checkout.write({"tests/a_test.py": test})
    run = checkout.run(TEST).passed()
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
    assert "tip:" not in project.run(TEST, JAXCI_WORKERS="").passed().stdout
    project.write({"conftest.py": slow})
    run = project.run(TEST, JAXCI_WORKERS="").passed()
    assert "`-- -n auto` uses" in run.stdout.splitlines()[-2]
    assert "tip:" not in project.run(TEST, "-n", "0", JAXCI_WORKERS="").passed().stdout


def test_a_replay_has_the_recorded_number(project):
    run = project.run(TEST, "-n", "auto", JAXCI_WORKERS="", MAX_PROCESSES=2).passed()
    replay = project.run("reproduce", run.folder, MAX_PROCESSES=1).passed()
    assert "nothing that the record holds differs" in replay.stdout
