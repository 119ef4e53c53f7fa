"""What one run measured, or several on average: a result and a baseline are the same kind of file.

Users keep these, so a field is never removed or given a new meaning. See docs/records.md.
"""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from jaxci.config.workloads import LOSS, SPEED, Workload
from jaxci.system import PerfError, files, tables

SCHEMA = 1
RESULT = "result.json"
_LARGEST = 64 << 20
_LOG_END = 1 << 20
_HINT = "It takes a file that `perf` wrote, or a baseline or metrics file of JAX-Toolbox."

# Small enough that no sum of them overflows.
_HUGE = 1e300


class Series(Struct):
    steps: list[int]
    values: list[float | None]
    """None where it was not finite."""

    def __post_init__(self) -> None:
        if len(self.steps) != len(self.values):
            raise ValueError(f"there are {len(self.values)} values for {len(self.steps)} steps")
        if self.steps != sorted(set(self.steps)):
            raise ValueError("the steps do not rise")
        self.values = [v if v is not None and abs(v) < _HUGE else None for v in self.values]

    def after(self, warm_up: int) -> dict[int, float | None]:
        pairs = zip(self.steps, self.values, strict=True)
        return {step: value for step, value in pairs if step > warm_up or not warm_up}


class Measurement(Struct, kw_only=True):
    schema: int = SCHEMA
    workload: str = ""
    case: str = ""
    backend: str = ""
    devices: dict[str, int] = {}
    """How many of each kind, on all nodes."""
    date: str = ""
    runs: int = 1
    packages: dict[str, str] = {}
    seconds: float | None = None
    metrics: dict[str, Series]

    def __post_init__(self) -> None:
        # Toolbox writes -100000000 for a time that it could not find.
        if self.seconds is not None and not 0 < self.seconds < _HUGE:
            self.seconds = None

    def series(self, metric: str) -> Series:
        return self.metrics.get(metric, Series([], []))


class _Toolbox(Struct):
    start_step: int
    end_step: int
    step_interval: Annotated[int, Meta(ge=1)]
    loss_values: list[float | None]
    step_times: list[float | None]
    """Seconds for MaxText, and steps a second for T5X and Pax."""
    step_time_avg: float | None = None
    e2e_time_seconds: float | None = None
    date: str = ""


def read(path: Path, *, is_baseline: bool = False) -> Measurement:
    text = files.read_text(path, PerfError, _LARGEST)
    try:
        # Unlike msgspec, this takes the NaN that Python wrote for a run that diverged.
        content = json.loads(text)
        if is_baseline:
            _require_finite(content, "")
        if isinstance(content, dict) and "schema" not in content:
            return _from_toolbox(msgspec.convert(content, _Toolbox))
        tables.require_schema(content, SCHEMA, path, PerfError)
        return msgspec.convert(content, Measurement)
    except (ValueError, OverflowError, RecursionError, msgspec.ValidationError) as error:
        raise PerfError(f"{path} is not a baseline or a result: {error}", hint=_HINT) from None


def _require_finite(value: object, place: str) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{place.lstrip('.')} is {json.dumps(value)}, which is not finite")
    if isinstance(value, dict):
        for key, item in value.items():
            _require_finite(item, f"{place}.{key}")
    if isinstance(value, list):
        for number, item in enumerate(value):
            _require_finite(item, f"{place}[{number}]")


def _from_toolbox(found: _Toolbox) -> Measurement:
    steps = range(found.start_step, found.end_step + 1, found.step_interval)
    metrics = {}
    for name, key in ((LOSS, "loss_values"), (SPEED, "step_times")):
        values = getattr(found, key)
        if len(values) != len(steps):
            raise ValueError(f"{key} has {len(values)} values for {len(steps)} steps")
        metrics[name] = Series(list(steps), values)
    mean, stated = _mean(metrics[SPEED].values), found.step_time_avg
    # Toolbox gates on the stated mean, and jaxci on the values, so neither may be edited alone.
    if mean is not None and stated is not None and not math.isclose(mean, stated, rel_tol=0.005):
        raise ValueError(f"step_time_avg is {stated:g}, and the mean of step_times is {mean:g}")
    return Measurement(date=found.date, seconds=found.e2e_time_seconds, metrics=metrics)


def read_result(path: Path, workload: Workload) -> Measurement:
    """Reads a run from a JSON file, an event file, or the folder that it wrote to."""
    if (path / RESULT).is_file():
        return read(path / RESULT)
    if not path.is_dir() and "tfevents" not in path.name:
        return read(path)
    # Toolbox keeps the output of `time` beside each case's folder.
    log = files.read_end(path.with_name(f"{path.name}.log"), _LOG_END) if path.name else ""
    times = re.findall(r"^real\s+(\d+)m(\d+)[.,](\d+)s", log, re.MULTILINE)
    seconds = None
    if times:
        minutes, whole, part = times[-1]
        seconds = int(minutes) * 60 + float(f"{whole}.{part}")
    return Measurement(seconds=seconds, metrics=from_events(path, workload))


def from_events(path: Path, workload: Workload) -> dict[str, Series]:
    tags = {name: metric.tag for name, metric in workload.metrics.items() if metric.tag}
    if not tags:
        return {}
    from . import tensorboard  # protobuf is slow to import.

    folder = path / workload.events if (path / workload.events).is_dir() else path
    paths = tensorboard.files_in(folder) if path.is_dir() else [path]
    if not paths:
        raise PerfError(f"{folder} holds no TensorBoard event file")
    logged = tensorboard.read(paths, set(tags.values()))
    for name, tag in tags.items():
        if not logged.get(tag):
            others = ", ".join(sorted(set(logged) - {tag})[:30]) or "none"
            raise PerfError(
                f"the events in {folder} have no scalar {tag}, which is the metric {name}",
                hint=f"Their tags: {others}.",
            )
    return {name: Series([*logged[tag]], [*logged[tag].values()]) for name, tag in tags.items()}


def average(runs: Sequence[Measurement]) -> Measurement:
    """The mean of the runs, step by step."""
    first = runs[0]
    steps = [{name: series.steps for name, series in run.metrics.items()} for run in runs]
    if any(each != steps[0] for each in steps):
        raise PerfError("these runs did not log the same steps, so they cannot be averaged")
    if any(run.devices != first.devices for run in runs):
        raise PerfError("these runs were not on the same devices, so they cannot be averaged")
    metrics = {}
    for name, series in first.metrics.items():
        columns = zip(*(run.metrics[name].values for run in runs), strict=True)
        metrics[name] = Series(series.steps, [_mean(column) for column in columns])
    seconds = _mean([run.seconds for run in runs])
    return msgspec.structs.replace(first, runs=len(runs), seconds=seconds, metrics=metrics)


def write(measurement: Measurement, path: Path) -> None:
    text = json.dumps(msgspec.to_builtins(measurement), indent=1)
    # A list to a line, so that a change to a baseline can be reviewed.
    text = re.sub(r"\[\n[^\[\]\"]*\]", lambda found: json.dumps(json.loads(found[0])), text)
    files.write(path, f"{text}\n")


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known and len(known) == len(values) else None
