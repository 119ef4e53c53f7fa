"""`perf` on this machine, with a workload whose figures the test decides."""

import json
import re

import pytest

from support.running import commit_all, git, snapshot, write

GATE, UPDATE = "perf-mine-default", "baseline-mine-default"
# Each run takes the next speed from the list, and writes it with the bundled workload's writer.
TRAIN = """\
    import ast, os, pathlib, struct, sys, time
    import demo, model

    source = pathlib.Path(sys.argv[1], "train_transformer.py").read_text()
    [writer] = [n for n in ast.parse(source).body if getattr(n, "name", "") == "write_events"]
    exec(ast.unparse(writer), scope := {"struct": struct, "time": time.time, "Path": pathlib.Path})

    output = pathlib.Path(os.environ["LOGS"])
    speed = float(os.environ["SPEEDS"].split()[int(output.name.removeprefix("run-")) - 1])
    assert "site-packages" in demo.__file__
    scope["write_events"](output, [{"rate": r, "loss": model.LOSS} for r in (1, speed, speed)])
    """
MINE = """\
    [tool.jaxci.perf.mine]
    command = ["python", "scripts/train.py", "{workloads}"]
    env = { LOGS = "{output}" }
    sources = { model = "../elsewhere#main" }
    metrics.speed = { tag = "rate", better = "higher", tolerance = 0.05, warm-up = 1 }
    metrics.loss = { tag = "loss", better = "lower", of = "last", max = 1 }
    """


def perf(project, name, *args, **env):
    return project.finish(project.start("perf", *args, **env), name)


def trained(run):
    return sum(step["name"].startswith("train") for step in run.record["steps"])


@pytest.fixture
def mine(project, tmp_path):
    (tmp_path / "model.py").write_text("LOSS = 0.5\n")
    commit_all(tmp_path)
    project.configure(MINE)
    project.write({"scripts/train.py": TRAIN})
    project.env |= {"JAXCI_PERF_WORKLOAD": "mine", "SOURCE_OVERRIDES": f"model={tmp_path}"}
    return project


def test_a_workload_is_gated_by_most_of_its_runs(mine):
    assert trained(perf(mine, GATE).failed("there is no baseline", "--update")) == 0
    run = perf(mine, UPDATE, "--update", SPEEDS="99 100 101").passed()
    assert (run.record["job"], run.record["sources"][-1]["name"]) == ("baseline", "model")
    baseline = json.loads((mine.path / "perf-baselines/mine-default-cpu.json").read_text())
    assert (baseline["runs"], baseline["metrics"]["speed"]["values"]) == (3, [1, 100, 100])

    run = perf(mine, GATE, SPEEDS="50 96 120").passed()
    assert (trained(run), run.counts, run.wheel("demo")["origin"]) == (3, {"passed": 2}, "source")
    [speed, _], [curve, _] = (run.record["perf"][0][key] for key in ("metrics", "curves"))
    assert (speed["value"], speed["baseline"], curve["values"]) == (96, 100, [1, 96, 96])

    kept = mine.path / "test-artifacts" / UPDATE / "run-2"
    assert perf(mine, GATE, "--result", kept).passed().record["unproved"]
    run = perf(mine, GATE, "--repeats=x").failed("JAXCI_PERF_REPEATS cannot be")
    assert run.record["outcome"] == "error"


def test_with_no_baseline_the_chain_trains_once_and_says_what_it_did_not_compare(mine, tmp_path):
    mine.configure("[tool.jaxci.perf.mine.cases.default]\nas-of = 2026-12-31")
    mine.env |= {"JAXCI_PERF_NEEDS_BASELINE": "0", "SPEEDS": "50"}
    run = perf(mine, GATE).passed()
    assert (trained(run), run.record["perf"][0]["metrics"][0]["baseline"]) == (1, None)
    assert "speed, loss against a baseline" in run.record["unproved"][0]
    assert "the index is taken as it was on 2026-12-31" in run.record["notes"]
    assert "2 not compared for lack of a baseline" in mine.run("report").passed().stdout

    perf(mine, GATE, SPEEDS="nan").failed("is not finite")
    perf(mine, GATE, "--baseline=misspelt").failed("there is no baseline")
    perf(mine, UPDATE, "--update", "--repeats=1", SPEEDS="100").passed()
    perf(mine, GATE, "--repeats=1").failed("speed is outside the gate")


def test_the_cache_is_kept_to_its_limit_after_a_failure(mine, tmp_path):
    unused = tmp_path / "cache/jaxci-1/wheels/unused"
    write(unused, {"old.whl": "x" * 2000})
    env = {"JAXCI_CACHE_DIR": tmp_path / "cache", "JAXCI_CACHE_LIMIT": "1K"}
    mine.configure("nodes = 2")
    perf(mine, UPDATE, "--update", **env).failed("Add --slurm", "JAXCI_CACHE_LIMIT")
    assert not unused.exists()


@pytest.mark.main_path
def test_a_run_that_fails_leaves_the_baseline_alone(mine):
    mine.write({"notes.json": '{"not": "a baseline"}'})
    perf(mine, UPDATE, "--update", "--baseline=notes.json").failed("replaces only a baseline")
    perf(mine, UPDATE, "--update", SPEEDS="100").failed("training mine failed", "IndexError")
    assert (mine.path / "notes.json").read_text() == '{"not": "a baseline"}'
    assert not (mine.path / "perf-baselines").exists()


def test_an_accelerators_gate_cannot_pass_on_the_cpu(mine):
    mine.configure('[tool.jaxci.backend.acme]\nhardware = "an Acme card"\nplatform = "acme"')
    run = perf(mine, UPDATE, "--update", "--backend=acme", JAX_PLATFORMS="cpu", SPEEDS="1 1 1")
    assert trained(run.failed("expected acme")) == 0


def test_results_that_exist_are_gated_by_the_case_in_their_name(empty):
    def toolbox(speed):
        steps = {"start_step": 100, "end_step": 300, "step_interval": 100}
        return json.dumps(steps | {"loss_values": [1e-3, 1e-5, 0], "step_times": [speed] * 3})

    case = "8DP1FSDP1TP1PP"
    empty.write({f"upstream/{case}.json": toolbox(8), f"{case}_metrics.json": toolbox(7.5)})
    args = ("pax", "--baseline=upstream", f"--result={case}_metrics.json")
    run = perf(empty, f"perf-pax-{case}", *args).failed("7.5 steps/s, against 8")
    assert run.counts == {"passed": 1, "failed": 1}


def test_a_dry_run_shows_the_slurm_job_of_an_image(empty):
    before = snapshot(empty.path)
    args = ("t5x", "--case=4G2N", "--image=registry.invalid/t5x:1", "--update", "--dry-run")
    shown = perf(empty, "none", *args, "--slurm").passed().stdout
    assert "--nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --exclusive" in shown
    assert "--ntasks=8 --ntasks-per-node=4" in shown
    assert "--container-image=registry.invalid#t5x:1" in shown
    assert "--processes=8" in shown
    perf(empty, "none", *args).failed("has 8 processes, on 2 nodes", "--slurm")
    assert snapshot(empty.path) == before


def test_bisect_finds_a_slowdown_in_spite_of_noise(mine):
    noisy = 'demo.SPEED * __import__("random").uniform(0.97, 1.03)'
    mine.write({"scripts/train.py": re.sub(r"speed = .*", f"speed = {noisy}", TRAIN)})
    commits = []
    # The second is slower too, but by much less than the whole.
    for n, speed in enumerate((100, 98, 70, 70)):
        mine.write({"demo/__init__.py": f"SPEED = {speed}  # {n}"})
        if not commits:
            perf(mine, UPDATE, "--update").passed()
        commit_all(mine.path)
        commits.append(git(mine.path, "rev-parse", "HEAD").strip())
    # An earlier run's third training, which two that agree make needless.
    mine.write({f"test-artifacts/{GATE}/run-3/result.json": ""})
    run = perf(mine, GATE).failed("speed is outside the gate", "0 of 2 runs")
    assert (trained(run), run.record["outcome"]) == (2, "failed")
    assert not (run.folder / "run-3").exists()
    run = mine.run("bisect", f"test-artifacts/{GATE}", "--good", commits[0], "--json")
    [culprit] = json.loads(run.passed().stdout)["culprits"]
    assert (culprit["good"], culprit["bad"]) == (commits[1], commits[2])
