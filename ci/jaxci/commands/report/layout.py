"""Arranges the legs for the page: in a grid of Pythons by backends, and along a timeline."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from jaxci.config.backends import registry
from jaxci.results.record import StepRecord
from .legs import Leg
from .runs import grouped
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


@dataclass(frozen=True)
class Timeline:
    leads: Mapping[Leg, float]
    """The seconds before each leg's start."""
    start: datetime | None
    """None where each leg is shown from its own start."""
    seconds: float

    def percent(self, seconds: float) -> float:
        return round(100 * max(seconds, 0) / self.seconds, 2)

    @property
    def lanes(self) -> list[tuple[Leg, float]]:
        """Legs that started at about the same time keep their order."""
        return sorted(self.leads.items(), key=lambda lane: self.percent(lane[1]) // 10)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        gap = next((gap for gap in _TICKS if self.seconds / gap <= 6), int(self.seconds / 6))
        times = range(0, int(self.seconds * 0.93) + 1, gap)
        return [(self.percent(seconds), _clock(seconds)) for seconds in times]


def grid(legs: Sequence[Leg]) -> Grid:
    cells = grouped((leg for leg in legs if leg.python), lambda leg: (leg.python, leg.backend))
    backends = {backend for _, backend in cells}
    order = [*registry.BUNDLED, *sorted(backends)]
    pythons = sorted({python for python, _ in cells}, key=natural)
    return Grid(pythons, sorted(backends, key=order.index), cells)


def label_in_cell(leg: Leg) -> str:
    """Its name, without what its row and column say."""
    name = leg.name
    for part in (leg.python, leg.backend) if leg.python else ():
        name = re.sub(rf"[-_](py)?{re.escape(part)}(?![^-_ ])", "", name, count=1)
    return name


def timeline(legs: Sequence[Leg]) -> Timeline | None:
    ran = [leg for leg in legs if leg.record.steps]
    longest = max(map(elapsed, ran), default=0)
    if not longest:
        return None
    starts = {leg: leg.started for leg in ran if leg.started}
    if len(starts) == len(ran):
        first = min(starts.values())
        leads = {leg: (when - first).total_seconds() for leg, when in starts.items()}
        # After a job that was run again the next day, no step would be wide enough to see.
        if max(leads.values()) <= 8 * longest:
            return Timeline(leads, first, max(lead + elapsed(leg) for leg, lead in leads.items()))
    return Timeline(dict.fromkeys(ran, 0), None, longest)


def elapsed(leg: Leg) -> float:
    return max(0, leg.record.seconds, *(step.offset + step.seconds for step in leg.record.steps))


def step_kind(step: StepRecord) -> str:
    if step.outcome != "passed":
        return "failed"
    kinds = (kind for kind, words in _STEP_KINDS.items() if re.match(words, step.name))
    return next(kinds, "other")


def _clock(seconds: int) -> str:
    parts = zip((seconds // 3600, seconds // 60 % 60, seconds % 60), "hms", strict=True)
    return " ".join(f"{count}{unit}" for count, unit in parts if count) or "0"
