"""Compares runs with a baseline. A metric passes when it does in most of the runs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from msgspec import structs

from jaxci.config.workloads import SPEED, WALL_TIME, Metric
from jaxci.system import PerfError
from .measurements import Measurement

_SUMMARIES: dict[str, Callable[[list[float]], float]] = {"mean": fmean, "median": median}


@dataclass(frozen=True)
class Reading:
    """One metric in one run. Where every step is compared, this is the worst of them."""

    run: Measurement
    margin: float
    """How far inside its bounds it is, as a part of the baseline. Negative outside them."""
    value: float | None = None
    baseline: float | None = None
    step: int | None = None
    problem: str = ""
    """Why there is no value. That is never noise, so no other run makes up for it."""

    @property
    def passed(self) -> bool:
        return self.margin >= 0


class _Unusable(Exception):
    """Its text follows the metric's name."""


def check_baseline(metrics: Mapping[str, Metric], baseline: Measurement, called: str) -> None:
    """Refuses a baseline that has a gap, or that any run would beat."""
    for name, metric in metrics.items():
        try:
            _values(name, metric, baseline)
        except _Unusable as problem:
            raise PerfError(
                f"in {called}, {name} {problem}", hint="`--update` makes a new baseline."
            ) from None


def without_baseline(metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    """What can be asked all the same: that the values are there, finite and in fixed bounds."""
    return {
        name: structs.replace(metric, tolerance=None, of=_shown(metric))
        for name, metric in metrics.items()
        if metric.tag or _has_fixed_bound(metric)
    }


def _has_fixed_bound(metric: Metric) -> bool:
    return metric.min is not None or metric.max is not None


def _shown(metric: Metric) -> str:
    """Without any bound, no step is the worst, and the last says most."""
    return "last" if metric.of == "each" and not _has_fixed_bound(metric) else metric.of


def reading(name: str, metric: Metric, run: Measurement, baseline: Measurement | None) -> Reading:
    expected = _values(name, metric, baseline) if baseline else {}
    try:
        found = _values(name, metric, run)
        if lacking := [step for step in expected if step not in found]:
            raise _Unusable(f"has no value at step {lacking[0]}")
        if expected and max(found) != max(expected):
            raise _Unusable(f"goes on to step {max(found)}, and the baseline to {max(expected)}")
    except _Unusable as problem:
        return Reading(run, -math.inf, problem=str(problem))
    steps = list(expected or found)
    if summary := _SUMMARIES.get(metric.of):
        value = summary([found[step] for step in steps])
        return _compared(
            metric, run, value, summary([*expected.values()]) if expected else None, None
        )
    steps = steps if metric.of == "each" else [max(steps)]
    compared = (_compared(metric, run, found[step], expected.get(step), step) for step in steps)
    return min(compared, key=lambda one: one.margin)


def readings(
    metrics: Mapping[str, Metric], runs: Sequence[Measurement], baseline: Measurement | None
) -> dict[str, list[Reading]]:
    return {name: [reading(name, metrics[name], run, baseline) for run in runs] for name in metrics}


def verdict(readings: Sequence[Reading]) -> Reading:
    """The median run, which passes exactly when more than half do."""
    ranked = sorted(readings, key=lambda one: one.margin)
    return ranked[0] if ranked[0].problem else ranked[(len(ranked) - 1) // 2]


def is_settled(readings: Mapping[str, Sequence[Reading]], repeats: int) -> bool:
    """Whether the rest of the `repeats` runs could no longer change the outcome."""
    if any(one.problem for runs in readings.values() for one in runs):
        return True
    counts = [(sum(one.passed for one in runs), len(runs)) for runs in readings.values()]
    has_lost = any(2 * (done - passes) >= repeats for passes, done in counts)
    return has_lost or all(2 * passes > repeats for passes, _ in counts)


def rule(metric: Metric) -> str:
    parts = []
    if (tolerance := metric.tolerance) is not None:
        parts.append(
            {
                "higher": f"at least {1 - tolerance:g} × the baseline",
                "lower": f"at most {1 + tolerance:g} × the baseline",
                "same": f"within {100 * tolerance:g}% of the baseline",
            }[metric.better]
        )
    if metric.min is not None:
        parts.append(f"at least {metric.min:g}")
    if metric.max is not None:
        parts.append(f"at most {metric.max:g}")
    if not parts:
        return "finite"
    where = {"each": " at every step", "last": " at the last step"}.get(metric.of, "")
    return " and ".join(parts) + (where if metric.tag else "")


def _compared(
    metric: Metric, run: Measurement, value: float, baseline: float | None, step: int | None
) -> Reading:
    low = -math.inf if metric.min is None else metric.min
    high = math.inf if metric.max is None else metric.max
    if metric.tolerance is not None and baseline is not None:
        slack = metric.tolerance * abs(baseline)
        if metric.better != "lower":
            low = max(low, baseline - slack)
        if metric.better != "higher":
            high = min(high, baseline + slack)
    margin = min(value - low, high - value)
    return Reading(run, margin / abs(baseline or 1), value, baseline, step)


def _values(name: str, metric: Metric, run: Measurement) -> dict[int, float]:
    """By step, without the warm-up."""
    if name == WALL_TIME:
        if run.seconds is None:
            raise _Unusable("is missing")
        return {0: run.seconds}
    series = run.series(name)
    if not series.steps:
        raise _Unusable("is missing")
    values = {}
    for step, value in series.after(metric.warm_up).items():
        if value is None:
            raise _Unusable(f"is not finite at step {step}")
        # A step that took no time did no work, and any run is faster than a speed of 0.
        if name == SPEED and value <= 0:
            raise _Unusable(f"is {value:g} at step {step}")
        values[step] = value
    if not values:
        raise _Unusable(f"has no value after the warm-up, which ends at step {metric.warm_up}")
    first, last = values[min(values)], values[max(values)]
    if metric.falls and last >= first:
        raise _Unusable(f"does not fall: it goes from {first:.4g} to {last:.4g}")
    return values
