"""From a project, a machine and the user's arguments to pytest's command line and variables."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from jaxci.cell.testing import phase_planner, pytest_command, variables
from jaxci.cell.testing.pytest_command import PytestSetup
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.guest.protocol import PytestPlan
from jaxci.system import resources
from support.running import LIBRARY, PYPROJECT, write

SETUP = PytestSetup(Path("/venv"), Path("/state"), {"platform": "cpu", "vendor": ""}, max_crashes=5)
START = "/venv/bin/pytest -p _jaxci.plugin --continue-on-collection-errors"
CHECKOUT = dict.fromkeys(["jax/version.py", "build/build.py", "tests/a_test.py"], "")


@pytest.fixture
def planner(tmp_path, monkeypatch):
    """For a machine with four cores, and two devices if the backend has any."""
    monkeypatch.setattr(resources, "measure", lambda root: resources.Resources(4, 64 << 30))

    def planner(backend="cpu", files=LIBRARY, **environ):
        write(tmp_path, files)
        environ |= {"PATH": os.defpath, "JAXCI_DEVICE_ROOT": str(tmp_path)}
        settings = values.load(home=tmp_path, start=tmp_path, environ=environ)
        project = discovery.load(tmp_path)
        found = project.backend(backend, settings, "test")
        numbers = [] if backend == "cpu" else ["2", "3"]
        return phase_planner.PhasePlanner(project, found, settings, numbers, 0)

    return planner


def calls(planner, args=""):
    env = variables.for_tests(
        planner.project, planner.backend, planner.settings, planner.backend.platform
    )
    return planner.calls(args.split(), env)


def line(call):
    return " ".join(pytest_command.command(SETUP, call).argv).removeprefix(f"{START} ")


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("", "-o cache_dir=/state"),
        ("-x -k one", "-o cache_dir=/state -x -k one"),
        ("-p no:cacheprovider", "-p no:cacheprovider"),
        ("-s", "-o cache_dir=/state -s -n0"),
        ("-p no:xdist", "-o cache_dir=/state -p no:xdist"),
        ("-n auto -- a.py", "-o cache_dir=/state --max-worker-restart=5 -n auto -n4 -- a.py"),
    ],
)
def test_the_command_line(planner, args, expected):
    [call] = calls(planner(), args)
    assert line(call) == expected


def test_the_projects_tests_are_the_default_and_its_arguments_come_first(planner, tmp_path):
    table = '[tool.jaxci]\ntests = ["tests"]\npytest-args = ["-x"]'
    [call] = calls(planner(files=LIBRARY | {"pyproject.toml": PYPROJECT + table}), "-v")
    assert line(call) == f"-o cache_dir=/state --rootdir {tmp_path} -o testpaths=tests -x -v"
    assert pytest_command.command(SETUP, call).cwd == tmp_path


def test_the_callers_variables_stand_but_for_the_platform(planner):
    table = '[tool.jaxci.env]\nMINE = "project"\nOURS = "project"\nXLA_FLAGS = "--project"'
    files = LIBRARY | {"pyproject.toml": PYPROJECT + table}
    theirs = {
        "MINE": "1",
        "XLA_FLAGS": "--mine",
        "JAX_PLATFORMS": "tpu",
        "JAX_PLATFORM_NAME": "tpu",
    }
    [call] = calls(planner(files=files, **theirs))
    assert pytest_command.command(SETUP, call).env == {
        "PYTHONHASHSEED": "0",
        "OURS": "project",
        "XLA_FLAGS": "--project --mine",
        "JAX_PLATFORMS": "cpu",
        "JAX_PLATFORM_NAME": None,
    }


@pytest.mark.parametrize(
    ("files", "args", "environ", "workers"),
    [
        (LIBRARY, "", {}, None),
        (
            {"pyproject.toml": f'{PYPROJECT}[dependency-groups]\ntest = ["pytest-xdist"]'},
            "",
            {},
            None,
        ),
        (LIBRARY, "-n auto", {"MAX_PROCESSES": "2"}, 2),
        (LIBRARY, "-n 3", {"JAXCI_WORKERS": "2"}, 3),
        (LIBRARY, "", {"JAXCI_WORKERS": "1"}, 0),
        (CHECKOUT, "", {}, 4),
        (CHECKOUT, "--deselect tests/a_test.py::test_one", {}, 4),
        (CHECKOUT, "tests/a_test.py::SomeTests", {}, 4),
        (CHECKOUT, "tests/a_test.py::test_one", {}, None),
    ],
)
def test_who_gets_workers(planner, files, args, environ, workers):
    [call] = calls(planner(files=files, **environ), args)
    assert call.workers == workers


@pytest.mark.parametrize(("args", "has_tip"), [("", True), ("-n 0", False)])
def test_the_tip_is_for_those_who_have_not_chosen(planner, args, has_tip):
    [call] = calls(library := planner(), args)
    assert ("`-- -n auto` uses 4 cores" in library.tip(call)) == has_tip


@pytest.mark.parametrize(
    ("backend", "variable"),
    [("rocm", "ROCR_VISIBLE_DEVICES"), ("xpu", "ZE_AFFINITY_MASK"), ("acme", "ACME_DEVICES")],
)
def test_an_accelerators_workers_get_a_device_each_and_the_second_phase_all(
    planner, backend, variable
):
    acme = '[tool.jaxci.backend.acme]\nhardware = "a card"\nvisible-devices = ["ACME_DEVICES"]'
    single, multi = calls(planner(backend, {"pyproject.toml": PYPROJECT + acme}))
    assert [slot[variable] for slot in single.slots] == ["2", "3"]
    assert (single.without_marker, single.ignores_coverage_threshold) == ("multiaccelerator", True)
    assert (multi.marker, multi.workers, multi.slots) == ("multiaccelerator", 0, ())
    assert (multi.appends_coverage, multi.ignores_coverage_threshold) == (True, False)


def test_the_plugin_gets_the_calls_options(planner):
    [call] = calls(planner(), "-n 2")
    call = replace(call, only=["a.py::test"], durations={"a.py::test": 1})
    sent = json.dumps(vars(pytest_command.plugin_plan(SETUP, call, Path("/events"))))
    plan = PytestPlan(**json.loads(sent))
    assert (plan.events, plan.only, plan.durations) == ("/events", call.only, call.durations)
    assert plan.xdist_args == ["-n2", "--max-worker-restart=5"]
