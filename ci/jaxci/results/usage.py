"""Where a run's memory and compile time went."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec import Struct

from jaxci.system import console
from .cases import Count, Seconds, StepNumber

_REPEATS_KEPT = 50


class FileUsage(Struct):
    peak: Count = 0
    """The most memory that its process had while it ran, in bytes."""
    growth: StepNumber = 0
    compilations: Count = 0
    compile_seconds: Seconds = 0.0


class Repeat(Struct):
    """A function that one test compiled many times."""

    test: str
    function: str
    times: Count
    seconds: Seconds


class Sample(NamedTuple):
    seconds: Seconds
    memory: Count
    was_freed: bool


class Usage(Struct):
    limit: Count = 0
    """On the memory of all the processes together."""
    files: dict[str, FileUsage] = {}
    repeats: list[Repeat] = []
    processes: list[list[Sample]] = []
    restarts: Count = 0
    """How often the tests went on in a new pytest, for lack of room."""

    @property
    def times_freed(self) -> int:
        return sum(sample.was_freed for samples in self.processes for sample in samples)

    @property
    def peak(self) -> int:
        return max((file.peak for file in self.files.values()), default=0)

    def add_file(self, name: str, more: FileUsage) -> None:
        """Workers can share a file, and a plugin can mix the tests of several."""
        known = self.files.setdefault(name, FileUsage())
        known.peak = max(known.peak, more.peak)
        known.growth += more.growth
        known.compilations += more.compilations
        known.compile_seconds = round(known.compile_seconds + more.compile_seconds, 3)

    def add(self, other: "Usage") -> None:
        for name, file in other.files.items():
            self.add_file(name, file)
        repeats = sorted([*self.repeats, *other.repeats], key=lambda repeat: -repeat.seconds)
        self.repeats = repeats[:_REPEATS_KEPT]
        self.processes += other.processes
        self.restarts += other.restarts


def combined(parts: Collection[Usage], limit: int) -> Usage:
    """With times from the first sample on."""
    whole = Usage(limit)
    for part in parts:
        whole.add(part)
    start = min((samples[0].seconds for samples in whole.processes), default=0)
    whole.processes = [
        [sample._replace(seconds=round(sample.seconds - start, 2)) for sample in samples]
        for samples in whole.processes
    ]
    return whole


def in_words(usage: Usage) -> str:
    """What jaxci has done to stay within the limits. Empty if nothing."""
    if not usage.times_freed:
        return ""
    words = f"freed JAX's programs {_times(usage.times_freed)}"
    if usage.restarts:
        words += f", and went on in a new pytest {_times(usage.restarts)}"
    limits = f"{console.size(usage.limit)} or the kernel's limit on mappings"
    return f"{words}, near {limits}; the peak was {console.size(usage.peak)}"


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
