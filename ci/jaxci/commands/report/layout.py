"""Arranges the legs for the page: in a grid of Pythons by backends, and along a timeline."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from jaxci.config.backends import registry
from jaxci.results.record import StepRecord
from .legs import Leg
from .verdict import natural

_STEP_KINDS = {
    "build": r"build|audit|pick|write wheels|repair|\S+ (mealkit|final)$",
    "environment": r"environment|image|get|source|resolve",
    "devices": r"devices|load plugin",
    "tests": r"pytest|bazel|compile|smoke|train|gate",
}
_TICKS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 6 * 3600, 86400)


@dataclass(frozen=True)
class Grid:
    pythons: list[str]
    backends: list[str]
    cells: Mapping[tuple[str, str], list[Leg]]
    others: list[Leg]
    """The legs that are no cell, such as images."""


@dataclass(frozen=True)
class Bar:
    step: StepRecord
    kind: str
    left: float
    width: float


@dataclass(frozen=True)
class Lane:
    leg: Leg
    left: float
    width: float
    bars: list[Bar]


@dataclass(frozen=True)
class Timeline:
    """Places are in percent of its length."""

    lanes: list[Lane]
    ticks: list[tuple[float, str]]
    start: datetime | None
    """None where each lane begins at its own start."""
    seconds: float


def grid(legs: Sequence[Leg]) -> Grid:
    cells = defaultdict(list)
    for leg in (leg for leg in legs if leg.python):
        cells[leg.python, leg.backend].append(leg)
    order = [*registry.BUNDLED, *sorted(backend for _, backend in cells)]
    return Grid(
        sorted({python for python, _ in cells}, key=natural),
        sorted({backend for _, backend in cells}, key=order.index),
        dict(cells),
        [leg for leg in legs if not leg.python],
    )


def label_in_cell(leg: Leg) -> str:
    """Its name, without what its row and column say."""
    name = leg.name
    for part in (leg.python, leg.backend) if leg.python else ():
        name = re.sub(rf"[-_](py)?{re.escape(part)}(?![^-_ ])", "", name, count=1)
    return name


def timeline(legs: Sequence[Leg]) -> Timeline | None:
    ran = {leg: leg.run.started for leg in legs if leg.run and leg.record.steps}
    lengths = {leg: _length(leg) for leg in ran}
    if not any(lengths.values()):
        return None
    first = min(filter(None, ran.values()), default=None)
    leads = {
        leg: (when - first).total_seconds() if when and first else 0 for leg, when in ran.items()
    }
    # After a job that was run again the next day, no step would be wide enough to see.
    if not all(ran.values()) or max(leads.values()) > 8 * max(lengths.values()):
        first, leads = None, dict.fromkeys(ran, 0)
    span = max(leads[leg] + lengths[leg] for leg in ran)

    def percent(seconds: float) -> float:
        return round(100 * max(seconds, 0) / span, 2)

    lanes = [
        Lane(
            leg,
            percent(leads[leg]),
            percent(lengths[leg]),
            # A step inside another is drawn over it.
            [
                Bar(step, _kind(step), percent(leads[leg] + step.offset), percent(step.seconds))
                for step in sorted(leg.record.steps, key=lambda step: -step.seconds)
            ],
        )
        for leg in sorted(ran, key=lambda leg: percent(leads[leg]) // 10)
    ]
    gap = next((gap for gap in _TICKS if span / gap <= 6), int(span / 6))
    ticks = [(percent(at), _clock(at)) for at in range(0, int(span * 0.93) + 1, gap)]
    return Timeline(lanes, ticks, first, span)


def _length(leg: Leg) -> float:
    return max(0, leg.record.seconds, *(step.offset + step.seconds for step in leg.record.steps))


def _kind(step: StepRecord) -> str:
    if step.outcome != "passed":
        return "failed"
    return next(
        (kind for kind, words in _STEP_KINDS.items() if re.match(words, step.name)), "other"
    )


def _clock(seconds: int) -> str:
    parts = zip((seconds // 3600, seconds // 60 % 60, seconds % 60), "hms", strict=True)
    return " ".join(f"{count}{unit}" for count, unit in parts if count) or "0"
