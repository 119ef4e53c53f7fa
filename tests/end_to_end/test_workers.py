"""When tests on the CPU get workers that nobody has asked for, and when they do not."""

import pytest

from jaxci.system import resources
from support.running import TEST

pytestmark = pytest.mark.skipif(resources.measure().cores < 2, reason="one core gets no workers")

GROUP = '[dependency-groups]\ntest = ["pytest-xdist"]\n'
EXTRA = '[project.optional-dependencies]\ntest = ["demo[more]"]\nmore = ["pytest_xdist>=3"]\n'
ADDOPTS = '[tool.pytest.ini_options]\naddopts = "{}"\n'


@pytest.mark.parametrize(
    ("configuration", "args", "workers"),
    [
        ("", "", 0),
        ("", "-n auto", 2),
        (ADDOPTS.format("-n 3"), "", 3),
        (EXTRA, "", 2),
        (GROUP, "--deselect tests/test_other.py::test_it", 2),
        (GROUP, "tests/test_demo.py::test_answer", 0),
        (GROUP + ADDOPTS.format("-n 3"), "", 3),
        (GROUP + ADDOPTS.format("-s"), "", 0),
        (GROUP + ADDOPTS.format("--pdb"), "", 0),
        (GROUP + ADDOPTS.format("--strict-config -p no:cacheprovider"), "", 2),
        (GROUP + ADDOPTS.format("-p no:xdist"), "", 0),
    ],
)
def test_how_many(project, configuration, args, workers):
    project.configure(configuration)
    run = project.run(TEST, *args.split(), JAXCI_WORKERS="", MAX_PROCESSES=2).passed()
    [phase] = run.record["phases"]
    assert (phase["workers"], "-n2" in phase["command"]) == (workers, workers == 2)


def test_ids_that_differ_between_processes_fail_only_workers_that_were_asked_for(project):
    project.configure(GROUP)
    test = (
        "import demo, os, pytest\n@pytest.mark.parametrize('n', [os.getpid()])\ndef test(n): pass"
    )
    project.write({"tests/test_demo.py": test})
    run = project.run(TEST, JAXCI_WORKERS="").passed()
    assert "differ between processes, so they run without workers" in run.stdout
    assert (run.counts, run.record["phases"][0]["command"][-1]) == ({"passed": 1}, "-n0")
    project.run(TEST, "-n", "2").failed("differ between processes")
    project.run(TEST, JAXCI_WORKERS="", PYTEST_ADDOPTS="-n 2").failed("differ between processes")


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
    project.configure(GROUP)
    run = project.run(TEST, JAXCI_WORKERS="", MAX_PROCESSES=2).passed()
    replay = project.run("reproduce", run.folder, MAX_PROCESSES=1).passed()
    assert "nothing that the record holds differs" in replay.stdout
