"""The gate, the files that it reads, and the tables that declare it."""

import json
import math
import tomllib
from pathlib import Path

import msgspec
import pytest

from jaxci.commands.perf import baselines, gate, measurements, tensorboard
from jaxci.commands.perf.measurements import Measurement, Series
from jaxci.config import workloads
from jaxci.config.projects import discovery
from jaxci.config.workloads import Metric
from jaxci.system import Journal
from jaxci.system.errors import JaxciError, PerfError

FIXTURES = Path(__file__).with_name("perf")
# In Toolbox's format, where `step_times` is a rate for T5X and Pax, and a time for MaxText.
STEPS = {"start_step": 100, "end_step": 400, "step_interval": 100, "e2e_time_seconds": 200}
TOOLBOX = {
    "t5x": STEPS | {"loss_values": [900, 700, 600, 550], "step_times": [9, 10, 10, 10]},
    "pax": STEPS | {"loss_values": [1e-3, 1e-5, 1e-7, 0], "step_times": [4, 5, 5, 5]},
    "maxtext": STEPS
    | {"start_step": 1, "end_step": 4, "step_interval": 1}
    | {"loss_values": [25, 23.5, 22, 21], "step_times": [2, 0.25, 0.25, 0.25]},
}


@pytest.fixture
def choose(tmp_path):
    def chosen(name, case="any", table=""):
        (tmp_path / "pyproject.toml").write_text(table)
        return workloads.choose(discovery.load(tmp_path), name, case, any_case=case == "any")

    return chosen


@pytest.fixture
def read(tmp_path):
    def measurement(content):
        (tmp_path / "file.json").write_text(json.dumps(content))
        return measurements.read(tmp_path / "file.json")

    return measurement


def failing(chosen, run, baseline):
    metrics = chosen.workload.metrics.items()
    return [name for name, one in metrics if not gate.reading(name, one, run, baseline).passed]


@pytest.mark.parametrize(
    ("name", "changes", "fails"),
    [
        ("t5x", {}, []),
        ("t5x", {"step_times": [9, 9.4, 9.4, 9.4]}, ["speed"]),
        ("t5x", {"step_times": [1, 9.6, 9.6, 9.6]}, []),
        ("t5x", {"step_times": [20] * 4, "e2e_time_seconds": 100}, []),
        ("t5x", {"e2e_time_seconds": 210}, []),
        ("t5x", {"e2e_time_seconds": 211}, ["wall-time"]),
        ("t5x", {"e2e_time_seconds": -100000000}, ["wall-time"]),
        ("t5x", {"e2e_time_seconds": None}, ["wall-time"]),
        ("t5x", {"loss_values": [900, 780, 600, 550]}, ["loss"]),
        ("t5x", {"loss_values": [900, 700, 600, 490]}, ["loss"]),
        ("t5x", {"loss_values": [900, math.nan, 600, 550]}, ["loss"]),
        ("t5x", {"step_times": [9, 10, math.inf, 10]}, ["speed"]),
        ("t5x", {"end_step": 100, "loss_values": [900], "step_times": [9]}, ["loss", "speed"]),
        ("t5x", {"start_step": 200, "end_step": 500}, ["loss", "speed"]),
        ("pax", {"e2e_time_seconds": 999, "loss_values": [5, 5, 5, 1.7e-6]}, []),
        ("pax", {"loss_values": [0, 0, 0, 1.9e-6]}, ["loss"]),
        ("pax", {"loss_values": [0, 0, 0, -1]}, ["loss"]),
        ("pax", {"step_times": [4] * 4}, ["speed"]),
        ("maxtext", {"step_times": [9, 0.1, 0.1, 0.1]}, []),
        ("maxtext", {"step_times": [2, 0.3, 0.3, 0.3]}, ["speed"]),
        ("maxtext", {"step_times": [0] * 4}, ["speed"]),
        ("maxtext", {}, []),
        ("maxtext", {"loss_values": [25, 23.5, 25, 21]}, ["loss"]),
    ],
)
def test_slower_fails_and_so_does_a_missing_value(choose, read, name, changes, fails):
    assert failing(choose(name), read(TOOLBOX[name] | changes), read(TOOLBOX[name])) == fails


@pytest.mark.parametrize(
    ("speeds", "needed", "passes"),
    [
        ([10, 10, 1], 2, True),
        ([1, 10, 10], 3, True),
        ([1, 99, 1], 3, False),
        ([1, 1, 99], 2, False),
        ([10, 1], 2, False),
        ([10, None, 10, 10, 10], 2, False),
    ],
)
def test_runs_stop_once_most_agree(speeds, needed, passes):
    def run(speed):
        return Measurement(metrics={"speed": Series([1], [speed])})

    metric = Metric("higher", "tag", tolerance=0.1)
    readings = [gate.reading("speed", metric, run(speed), run(10)) for speed in speeds]
    counts = range(1, len(speeds) + 1)
    assert needed == next(n for n in counts if gate.is_settled({"": readings[:n]}, len(speeds)))
    assert gate.verdict(readings[:needed]).passed == gate.verdict(readings).passed == passes


def test_a_baseline_of_schema_1_opens(choose):
    chosen = choose("transformer", "small")
    baseline = baselines.load(FIXTURES / "baseline-1.json", chosen, "cpu")
    assert (baseline.runs, baseline.devices, baseline.metrics["loss"].steps[-1]) == (
        3,
        {"cpu": 1},
        14,
    )
    slower = msgspec.structs.replace(baseline, seconds=2 * baseline.seconds)
    assert (failing(chosen, baseline, baseline), failing(chosen, slower, baseline)) == (
        [],
        ["wall-time"],
    )
    with pytest.raises(PerfError, match="is of transformer, case small"):
        baselines.load(FIXTURES / "baseline-1.json", choose("transformer", "large"), "cpu")
    with pytest.raises(PerfError, match="is of 1 × cpu, and this is 1 × H100"):
        baselines.require_same_devices(baseline, {"H100": 1})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "Expected `object`"),
        ({"schema": 2}, "reads up to 1"),
        ({"schema": 1, "session": "a record"}, "missing required field `metrics`"),
        ({"schema": 1, "metrics": {"loss": {"steps": [1], "values": []}}}, "0 values for 1 steps"),
        ({"schema": 1, "metrics": {}}, "loss is missing"),
        (TOOLBOX["t5x"] | {"end_step": 10**30}, "not a baseline"),
        (TOOLBOX["t5x"] | {"step_interval": 0}, "step_interval"),
        (TOOLBOX["t5x"] | {"step_time_avg": 5}, "step_time_avg is 5"),
        (TOOLBOX["t5x"] | {"step_times": [0] * 4}, "speed is 0 at step 200"),
        (TOOLBOX["t5x"] | {"loss_values": [None] * 4}, "loss is not finite"),
        (TOOLBOX["t5x"] | {"loss_values": [9, math.nan, 6, 5]}, r"loss_values\[1\] is NaN"),
        (TOOLBOX["t5x"] | {"step_times": [math.nan, 10, 10, 10]}, r"step_times\[0\] is NaN"),
        (TOOLBOX["t5x"] | {"e2e_time_seconds": math.inf}, "e2e_time_seconds is Infinity"),
    ],
)
def test_a_baseline_that_cannot_gate_is_refused(choose, tmp_path, content, message):
    (tmp_path / "any.json").write_text(json.dumps(content))
    with pytest.raises(PerfError, match=message):
        baselines.load(tmp_path, choose("t5x"), "cpu")


def test_an_update_averages_runs_and_refuses_bad_ones(choose, read, tmp_path):
    path, journal = tmp_path / "new/pax.json", Journal()

    def update(**changes):
        runs = [read(TOOLBOX["pax"]), read(TOOLBOX["pax"] | changes)]
        baselines.update(path, choose("pax"), "cuda", runs, journal)

    update(step_times=[6, 7, 7, 7], e2e_time_seconds=100)
    assert "1 of these 2 runs would fail on speed" in journal.notes[0]
    for changes, message in [
        ({"loss_values": [1, 2, 4, 8]}, "in run 2, loss does not fall: it goes from 1 to 8"),
        ({"loss_values": [2, 1, 1, 1]}, "has to be at least 0 and at most 1.8e-06"),
        ({"loss_values": [1, math.nan, 0, 0]}, "in run 2, loss is not finite at step 200"),
        ({"start_step": 200, "end_step": 500}, "same steps"),
    ]:
        with pytest.raises(PerfError, match=message):
            update(**changes)
    written = measurements.read(path)
    assert (written.runs, written.seconds, written.metrics["speed"].values) == (
        2,
        150,
        [5, 6, 6, 6],
    )


def test_events_that_tensorflow_wrote_are_read(tmp_path):
    """It has `tf.summary` scalars of several types, a `simple_value`, text and a histogram."""
    whole = (FIXTURES / "events.out.tfevents.1").read_bytes()
    tags = ("loss", "timing/steps_per_second", "double", "count", "text", "histogram")

    def scalars(content):
        (tmp_path / "events").write_bytes(content)
        return tensorboard.read([tmp_path / "events"], tags)

    found = scalars(whole)
    assert math.isnan(found["double"].pop(2))
    assert found == {
        "loss": {100: 2.5, 200: 1.5, 300: 0.75},
        "timing/steps_per_second": {100: 8, 200: 10, 300: 10},
        "double": {0: 0.1},
        "count": {1: -3},
        "text": {},
        "histogram": {},
    }
    assert list(scalars(whole[:-5])["timing/steps_per_second"]) == [100, 200]
    in_a_value = whole.replace(b"\x00\x00\x20\x40", b"\x00\x00\x20\x41")
    in_a_tag = whole.replace(b"steps_per_second", b"steps_per_secont", 1)
    for damaged in (in_a_value, in_a_tag, b"some other file"):
        with pytest.raises(PerfError, match="is damaged"):
            scalars(damaged)


def test_a_folder_of_toolbox_has_its_time_beside_it(choose, tmp_path):
    workload, events = choose("t5x").workload, (FIXTURES / "events.out.tfevents.1").read_bytes()
    for name in ("train", "training_eval"):
        (tmp_path / "1G1N" / name).mkdir(parents=True)
        (tmp_path / "1G1N" / name / "events.out.tfevents.1").write_bytes(events)
    assert measurements.read_result(tmp_path / "1G1N", workload).seconds is None
    (tmp_path / "1G1N.log").write_text("really done\n\nreal\t3m56.500s\nuser\t0m0.1s\n")
    result = measurements.read_result(tmp_path / "1G1N", workload)
    assert (result.seconds, result.metrics["speed"].values) == (236.5, [8, 10, 10])
    with pytest.raises(PerfError, match="logged both in"):
        measurements.read_result(tmp_path / "1G1N", choose("transformer").workload)
    with pytest.raises(PerfError, match="no scalar Steps/sec"):
        measurements.read_result(tmp_path / "1G1N/train", choose("pax").workload)


def test_every_bundled_case_loads(choose):
    for path in workloads.FOLDER.glob("*.toml"):
        for case in tomllib.loads(path.read_text()).get("cases", ["default"]):
            workload = choose(path.stem, case).workload
            assert workload.metrics.keys() >= {"loss", "speed"}
            script = workload.command[1].format(workloads=workloads.FOLDER)
            assert script == "-m" or Path(script).is_file()
            # Or else a release could break it.
            assert not workload.requires or (workload.as_of and workload.jax_version)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("mine = 1", "mine must be a table"),
        ('"../up" = {}', "cannot have the name"),
        ("mine.comand = []", "has no key comand"),
        ("mine = {}", "has no metrics"),
        ("mine.metrics.speed = { tag = 't', tolerance = 0.1 }", "field `better`"),
        ("mine.metrics.speed = { tag = 't', better = 'higher' }", "could not fail"),
        ("mine.metrics.speed = { tag = 't', better = 'higher', tolerance = 5 }", "< 1"),
        ("mine.metrics.speed = { better = 'higher', min = 1 }", "needs a tag"),
        (
            "mine = { command = ['x'], metrics.a = { tag = 't', better = 'same', max = 1 } }",
            "where",
        ),
        ("my = { cases = 3 }", "there is no workload mine"),
    ],
)
def test_a_bad_table_is_refused(choose, table, message):
    with pytest.raises(JaxciError, match=message):
        choose("mine", "", f"[tool.jaxci.perf]\n{table}")
