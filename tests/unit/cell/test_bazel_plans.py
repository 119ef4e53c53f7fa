"""The commands of a `bazel` job, and what Bazel needs before it starts."""

from pathlib import Path

import pytest

from jaxci.cell.bazel import options
from jaxci.cell.testing.bazel_plan import BazelPlanner
from jaxci.config.backends.hardware import Hardware
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.system import JaxciError
from support.running import PYPROJECT, write

RBE = {"JAXCI_BUILD_ARTIFACT_WITH_RBE": "1"}
PHASES = """
[tool.jaxci.backend.cuda]
workers.count = 4
[tool.jaxci.backend.cuda.bazel]
phases.single = { devices = "each", targets = ["//checks:all", "-//checks:both"] }
phases.multi = { targets = ["//checks:both"], options = ["--in={workspace}"] }
phases.far = { where = "remote" }
additions.here = { when.where = ["local"], options = ["--here"] }
additions.there = { when.where = ["remote"], options = ["--there"] }
additions.x32 = { unless.x64 = ["1"], targets = ["//:x32"] }
"""


@pytest.fixture
def plan(tmp_path):
    def phases(backend_name="cpu", *args, table="", hardware=None, **environ):
        write(tmp_path, {"pyproject.toml": PYPROJECT + table})
        project = discovery.load(tmp_path)
        settings = values.load(home=tmp_path, start=tmp_path, environ=environ)
        backend = project.backend(backend_name, settings, "bazel")
        found = hardware or Hardware()
        planner = BazelPlanner(project.bazel(backend.bazel), backend, found, settings, tmp_path)
        blanks = options.blanks("3.12", "linux_x86_64")
        return planner.phases(args, blanks, [], None, Path("/root"), Path("/slots"))

    return phases


def targets(phase):
    return phase.argv[phase.argv.index("--") + 1 :]


def test_by_default_every_target_runs_and_no_result_is_cached(plan):
    [phase] = plan()
    assert (phase.name, phase.argv[0], targets(phase)) == ("bazel", "test", ["//..."])
    assert {"--nocache_test_results", "--test_env=JAX_PLATFORMS=cpu"} <= {*phase.argv}
    assert plan(JAXCI_BAZEL_CPU_RBE_MODE="build")[0].argv[0] == "build"


def test_the_callers_targets_replace_the_projects_and_its_options_come_last(plan):
    [phase] = plan("cpu", "//a", "--keep_going", "-//a:b", JAXCI_TEST_TIMEOUT="1.5")
    assert phase.argv[-5:] == ["--test_timeout=2", "--keep_going", "--", "//a", "-//a:b"]


def test_a_file_of_targets(plan, tmp_path):
    write(tmp_path, {"list.txt": "//a  # why\n//b\n", "list.sh": "echo //c\n"})
    [phase] = plan(table='[tool.jaxci.bazel]\ntargets = ["list.txt", "list.sh", "//d"]')
    assert targets(phase) == ["//a", "//b", "//c", "//d"]


def test_local_phases_get_the_callers_devices(plan):
    listed = Hardware(numbers=["3", "1"], restricted=True)
    single, multi = plan("cuda", table=PHASES, hardware=listed)
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in single.slots] == ["3", "1", "3", "1"]
    assert {"--run_under=/slots/run", "--local_test_jobs=4", "--here"} <= {*single.argv}
    assert "--there" not in single.argv
    assert not multi.slots
    assert {"--test_env=CUDA_VISIBLE_DEVICES=3,1", "--in=/root"} <= {*multi.argv}
    assert targets(multi) == ["//checks:both", "//:x32"]


def test_remote_phases_get_none(plan):
    phases = plan("cuda", table=PHASES, JAXCI_ENABLE_X64="1", **RBE)
    assert [phase.name for phase in phases] == ["bazel single", "bazel multi", "bazel far"]
    assert not any(phase.slots for phase in phases)
    assert ("--there" in phases[2].argv, targets(phases[2])) == (True, ["//..."])


def test_an_addition_that_depends_on_nothing_known(plan):
    with pytest.raises(JaxciError, match="cannot depend on colour"):
        plan(table='[tool.jaxci.bazel]\nadditions.a.when.colour = ["red"]')


def test_rbe_needs_a_config_or_an_endpoint(tmp_path):
    write(tmp_path, {"pyproject.toml": PYPROJECT})
    settings = values.load(home=tmp_path, start=tmp_path, environ=RBE)
    with pytest.raises(JaxciError, match="define no --config=rbe"):
        options.configs(discovery.load(tmp_path).bazel({}), settings, {}, defined=set())
