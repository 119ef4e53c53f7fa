"""What a training is given, as values."""

from pathlib import Path

import pytest

from jaxci.commands.perf import plan
from jaxci.config import workloads
from jaxci.config.backends.hardware import Hardware
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.system import Journal, PerfError, Runner
from support.running import write

MINE = """\
    [tool.jaxci.perf.mine]
    command = ["train", "--processes={processes}", "{other}"]
    env = { LOGS = "{output}/logs", XLA_FLAGS = "--own" }
    backend = "cuda"
    python = "3.12"
    nodes = 2
    processes = 4
    mounts = ["data"]
    metrics.wall-time = { better = "lower", tolerance = 0.1 }
    """


def decided(home, **environ):
    write(home, {"pyproject.toml": MINE})
    environ["JAXCI_PERF_WORKLOAD"] = "mine"
    project, settings = discovery.load(home), values.load(home=home, start=home, environ=environ)
    chosen = plan.choose_case(project, settings, [])
    return plan.decide(chosen, project, settings, Runner(Journal(), {}), trains=True), settings


def test_the_settings_win_over_the_workload_and_an_image_needs_no_python(tmp_path):
    made, _ = decided(tmp_path)
    assert (made.backend.name, made.python, made.repeats) == ("cuda", "3.12", 3)
    made, _ = decided(
        tmp_path, JAXCI_PERF_BACKEND="cpu", JAXCI_PERF_IMAGE="a", JAXCI_PERF_REPEATS="5"
    )
    assert (made.backend.name, made.python, made.repeats) == ("cpu", "", 5)


def test_the_workloads_variables_win_over_the_callers_and_are_filled_in(tmp_path):
    made, settings = decided(tmp_path, LOGS="mine", XLA_FLAGS="--theirs")
    env = made.variables(settings, Hardware())
    assert not [name for name in env if name.startswith("XLA_PYTHON_CLIENT_")]
    command = made.command(Path("/out"), env)
    assert (command.argv, command.cwd) == (["train", "--processes=8", "{other}"], tmp_path)
    assert command.env == {"LOGS": "/out/logs", "XLA_FLAGS": "--own --theirs"}


def test_an_image_may_write_only_to_its_output_and_the_workloads_mounts(tmp_path):
    made, _ = decided(tmp_path)
    with pytest.raises(PerfError, match="data, which does not exist"):
        made.mounts([])
    (tmp_path / "data").mkdir()
    assert {mount.target: mount.writable for mount in made.mounts([Path("/out")])} == {
        tmp_path: False,
        workloads.FOLDER: False,
        tmp_path / "data": True,
        Path("/out"): True,
    }
