"""Where the lines and labels of a plot go. The page's template draws them."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from jaxci.results.record import Curve
from jaxci.results.usage import Usage

WIDTH, HEIGHT = 420, 220
LEFT, RIGHT, TOP, BOTTOM = 50, WIDTH - 14, 10, HEIGHT - 26
_MAX_POINTS = 600
# With no more points than this, each is drawn, since one alone makes no line.
_FEW = 12
_LARGEST = 1e100

Point = tuple[float, float]
Tick = tuple[float, str]


@dataclass(frozen=True)
class Line:
    kind: str
    path: str
    dots: list[tuple[float, float, str]]


@dataclass(frozen=True)
class Plot:
    curve: Curve
    is_logarithmic: bool
    across: list[Tick]
    up: list[Tick]
    lines: list[Line]
    gaps: list[float]
    """Where the run has a value that is not finite, or where memory was freed."""


def plot(curve: Curve) -> Plot | None:
    series = {
        "run": list(_stretches(curve.steps, curve.values)),
        # Drawn last, since the run shows through its dashes.
        "baseline": list(_stretches(curve.baseline_steps, curve.baseline_values)),
    }
    points = [point for stretches in series.values() for stretch in stretches for point in stretch]
    if not points:
        return None
    steps, values = [*curve.steps, *(x for x, _ in points)], [y for _, y in points]
    # The slow first steps of a speed curve must not flatten the rest of it.
    is_logarithmic = min(values) > 0 and max(values) > 200 * sorted(values)[len(values) // 10]
    x, across = _linear(min(steps), max(steps), LEFT, RIGHT, are_steps=True)
    y, up = (_logarithmic if is_logarithmic else _linear)(min(values), max(values), BOTTOM, TOP)
    lines = [_line(kind, stretches, x, y) for kind, stretches in series.items() if stretches]
    lost = (step for step, value in zip(curve.steps, curve.values, strict=False) if value is None)
    return Plot(curve, is_logarithmic, across, up, lines, sorted({round(x(s)) for s in lost}))


def memory_plot(usage: Usage) -> Plot | None:
    processes = [[(s.seconds, s.memory / 2**20) for s in samples] for samples in usage.processes]
    points = [point for process in processes for point in process]
    if len(points) < 2:
        return None
    x, across = _linear(0, max(second for second, _ in points), LEFT, RIGHT, are_steps=True)
    y, up = _linear(0, max(memory for _, memory in points), BOTTOM, TOP)
    line = _line("run", list(filter(None, processes)), x, y)
    freed = {x(s.seconds) for samples in usage.processes for s in samples if s.was_freed}
    return Plot(Curve("memory", "MiB"), False, across, up, [line], sorted(freed))


def _stretches(steps: Sequence[int], values: Sequence[float | None]) -> Iterator[list[Point]]:
    """A line is broken where a value is missing, not drawn across it."""
    stretch: list[Point] = []
    for step, value in (*zip(steps, values, strict=False), (0, None)):
        if value is not None and abs(value) < _LARGEST:
            stretch.append((step, value))
        elif stretch:
            yield stretch
            stretch = []


Scale = Callable[[float], float]


def _line(kind: str, stretches: Sequence[Sequence[Point]], x: Scale, y: Scale) -> Line:
    count = sum(map(len, stretches))
    thinned = (_thinned(stretch, math.ceil(2 * count / _MAX_POINTS)) for stretch in stretches)
    # "h0" with round caps shows a point that has no neighbour.
    path = "".join(
        "M" + " ".join(f"{x(step)},{y(value)}" for step, value in stretch) + "h0"
        for stretch in thinned
    )
    few = [point for stretch in stretches for point in stretch] if count <= _FEW else []
    return Line(kind, path, [(x(s), y(v), f"{kind} at step {s:,}: {v:.6g}") for s, v in few])


def _thinned(points: Sequence[Point], span: int) -> list[Point]:
    """The lowest and the highest of each `span`, so that a spike stays in the picture."""
    parts = (points[start : start + span] for start in range(0, len(points), span))
    kept = {pick(part, key=lambda point: point[1]) for part in parts for pick in (min, max)}
    kept |= {points[0], points[-1]}
    return [point for point in points if point in kept]


def _scale(low: float, high: float, start: int, end: int) -> Scale:
    return lambda value: round(start + (value - low) / (high - low) * (end - start), 1)


def _linear(
    low: float, high: float, start: int, end: int, *, are_steps: bool = False
) -> tuple[Scale, list[Tick]]:
    # Blown up to the full height, noise would look like a regression.
    least = 2 if are_steps else max(abs(low), abs(high)) * 0.1 or 1
    if high - low < max(least, 1 / _LARGEST):
        middle, half = (low + high) / 2, max(least, 1 / _LARGEST) / 2
        low, high = middle - half, middle + half
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    gap = next(unit * times for times in (1, 2, 5, 10, 20) if unit * times >= (high - low) / 5)
    gap = max(gap, are_steps)
    if not are_steps:
        low, high = math.floor(low / gap) * gap, math.ceil(high / gap) * gap
    scale = _scale(low, high, start, end)
    marks = range(math.ceil(low / gap - 1e-6), math.floor(high / gap + 1e-6) + 1)
    return scale, [(scale(mark * gap), _label(mark * gap)) for mark in marks]


def _logarithmic(low: float, high: float, start: int, end: int) -> tuple[Scale, list[Tick]]:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    scale = _scale(first, last, start, end)
    powers = range(last, first - 1, -math.ceil((last - first) / 5))
    ticks = [(scale(power), _label(10.0**power)) for power in powers]
    return lambda value: scale(math.log10(value)), ticks


def _label(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < size * 1000:
            return f"{value / size:.5g}{suffix}"
    return f"{value:.5g}".replace("e-0", "e-")
