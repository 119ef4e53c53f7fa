"""Workloads and cells on a real Slurm."""

import json
import platform
import signal
from pathlib import Path

import pytest

from support import docker, slurm
from support.distributed import JOINED
from support.running import TEST, Run, commit_all, is_alive, wait_for

pytestmark = pytest.mark.xdist_group("slurm")
cluster, engine, image = slurm.cluster, docker.engine, docker.image

# Every step ends on a tick, as a frame does on a display, so that a busy machine changes no step's
# time unless it costs a whole period. The gate takes the median.
PACED = """\
    import os, sys, time

    sys.path.insert(0, sys.argv.pop(1))
    import train_transformer

    def next_tick(period=float(os.environ["PERIOD"])):
        tick = (time.perf_counter() // period + 1) * period
        time.sleep(max(tick - time.perf_counter(), 0))
        return tick

    train_transformer.perf_counter = next_tick
    train_transformer.main()
    """
TRANSFORMER = """\
    [tool.jaxci]
    wheels = []
    slurm = true

    [tool.jaxci.perf.transformer]
    command = ["python3", "paced.py", "{workloads}", "--output={output}", "--processes={processes}"]
    args = ["--steps=21", "--layers=1", "--width=32", "--length=8"]
    repeats = 1
    metrics.wall-time = false

    [tool.jaxci.perf.waits]
    command = ["sh", "-c", "echo $$ > pid.new && mv pid.new pid && exec sleep 600"]
    metrics.wall-time = { better = "lower", tolerance = 0.1 }
    """
SHARDED = """\
    import demo, os, pathlib, pytest, signal, time

    @pytest.mark.parametrize("number", range(6))
    def test_on_a_node(number):
        assert os.environ["SLURM_ARRAY_TASK_COUNT"] == "2"

    def test_waits():
        if "WAITS" in os.environ:
            pathlib.Path("pid.new").write_text(str(os.getpid()))
            os.rename("pid.new", "pid")
            time.sleep(600)
    """


@pytest.fixture
def training(project, cluster):
    project.env |= cluster.env
    project.configure(TRANSFORMER)
    project.write({"paced.py": PACED})
    return project


def perf(project, name, *args, **env):
    return project.finish(project.start("perf", *args, **env), name)


def test_the_default_workload_passes_and_fails_when_slowed_by_a_fifth(training, cluster):
    perf(training, "baseline-transformer-small", "--update", PERIOD=0.1).passed()
    run = perf(training, "perf-transformer-small", PERIOD=0.1).passed()
    assert "srun --jobid=" in run.log
    loss = run.record["perf"][0]["curves"][0]
    assert loss["values"][-1] < loss["values"][0]

    run = perf(training, "perf-transformer-small", PERIOD=0.125).failed("speed is outside")
    metrics = {metric["name"]: metric for metric in run.record["perf"][0]["metrics"]}
    assert metrics["speed"]["value"] == pytest.approx(0.8 * metrics["speed"]["baseline"])
    assert (metrics["loss"]["passed"], run.record["outcome"]) == (True, "failed")
    assert cluster.jobs() == []


def test_a_workload_trains_across_two_nodes(training):
    args = ("--case", "two-nodes", "--update")
    # JAX would take the first node's name, which is no host's. The port is the namespace's.
    training.env["JAX_COORDINATOR_ADDRESS"] = "127.0.0.1:7003"
    run = perf(training, "baseline-transformer-two-nodes", *args, PERIOD=0.001).passed()
    assert "first,second" in run.stdout
    path = training.path / "perf-baselines/transformer-two-nodes-cpu.json"
    assert json.loads(path.read_text())["devices"] == {"cpu": 2}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_job_ends_with_the_run(training, cluster, number):
    process = training.start("perf", "waits", "--update")
    wait_for(lambda: (training.path / "pid").exists() or process.poll() is not None)
    assert cluster.jobs() == ["RUNNING"]
    process.send_signal(number)
    run = training.finish(process, "baseline-waits-default")
    assert (run.status != 0, run.record["outcome"]) == (True, "interrupted")
    if number == signal.SIGKILL:
        wait_for(lambda: not cluster.jobs())
    assert cluster.jobs() == []
    assert not is_alive(int((training.path / "pid").read_text()))


@pytest.fixture
def sharded(project, cluster):
    project.env |= cluster.env
    project.write({"tests/test_demo.py": SHARDED})
    # The nodes reach no index.
    project.run(TEST, "--slurm", nox=["--install-only"]).passed()
    return project


def shards(project):
    folders = sorted((project.path / "test-artifacts").glob(f"shard-*/{TEST}"))
    return [Run(0, "", "", folder).record for folder in folders]


def test_shards_run_as_an_array_that_the_report_merges(sharded, cluster):
    sharded.write({f"test-artifacts/shard-3-of-3/{TEST}/record.json": "of an earlier run"})
    sharded.run(TEST, "--slurm", "--shards", 2).passed()
    records = shards(sharded)
    assert [(r["shard"]["index"], r["outcome"]) for r in records] == [(1, "passed"), (2, "passed")]
    assert sum(record["tests"]["passed"] for record in records) == 7
    assert len({record["host"]["slurm_job"] for record in records}) == 2
    assert "7 passed" in sharded.run("report", "test-artifacts").passed().stdout

    process = sharded.start(TEST, "-k", "waits", JAXCI_SLURM=1, WAITS=1)
    wait_for(lambda: (sharded.path / "pid").exists() or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    run = sharded.finish(process, TEST)
    assert (run.record["error"]["message"], cluster.jobs()) == ("interrupted by SIGTERM", [])
    assert not is_alive(int((sharded.path / "pid").read_text()))
    assert shards(sharded) == []


def test_a_job_that_is_refused_or_never_runs_is_not_green(project, cluster):
    project.env |= cluster.env | {"JAXCI_SLURM": "1"}
    run = project.run(TEST, JAXCI_SLURM_ARGS="--partition=none").failed("sbatch failed", "none")
    assert run.record["outcome"] == "error"

    process = project.start(TEST, "--shards=2", JAXCI_SLURM_ARGS="--hold")
    wait_for(lambda: cluster.jobs() == ["PENDING"] * 2 or process.poll() is not None)
    cluster.run("scancel", *cluster.jobs("%i"))
    project.finish(process, TEST).failed("without a result")
    assert [record["outcome"] for record in shards(project)] == ["error", "error"]


def test_a_container_on_a_node_keeps_the_job_and_noxs_flags(project, cluster, engine, image):
    project.env |= cluster.env | engine.settings(image)
    del project.env["UV_PYTHON_DOWNLOADS"]
    test = "import demo, os\ndef test(): assert os.environ['UV_PYTHON_DOWNLOADS'] == 'never'"
    project.write({"tests/test_demo.py": test})
    never = ["--download-python", "never"]
    record = project.run(f"test-{docker.PYTHON}-cpu", "--slurm", nox=never).passed().record
    assert record["container"]["image"] == image
    assert record["host"]["slurm_job"].isdecimal()
    assert record["host"]["node"] == platform.node()


def test_processes_span_the_nodes(sharded):
    sharded.write(JOINED)
    run = sharded.run(TEST, "--slurm", "-rP", JAXCI_PROCESSES=2).passed()
    assert run.counts == {"passed": 3}
    assert all(f"[{rank}] on {node}" in run.log for rank, node in enumerate(slurm.NODES))
    sharded.run(TEST, "--slurm", JAXCI_PROCESSES=2, IN_ONE="os._exit(3)").failed("process 1: ")


def test_the_trials_of_bisect_are_jobs(project, cluster):
    project.env |= cluster.env
    commit_all(project.path)
    project.write({"demo/__init__.py": "ANSWER = 0"})
    run = project.run(TEST).failed()
    args = (run.folder, "--good", "HEAD", "--slurm", "--json")
    trials = json.loads(project.run("bisect", *args).passed().stdout)["trials"]
    records = [Path(trial["folder"], "run-1/record.json").read_text() for trial in trials]
    assert all("slurm_job" in json.loads(record)["host"] for record in records)
