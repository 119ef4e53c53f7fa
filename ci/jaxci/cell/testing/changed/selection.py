"""Which test files must run, and why."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxci.system import console
from .notes import Note
from .rule import Rule

# Stands in for a duration that is not known.
_SECONDS_PER_BYTE = 1e-3


@dataclass
class TestFile:
    id: str
    path: str
    failed: Sequence[str]
    """Its tests that failed when they last ran."""
    seconds: float
    note: Note | None = None
    """Of its last run."""
    reason: str = ""
    """Why it has to run. Empty if its note stands for a run."""


def file_of(test: str) -> str:
    return test.partition("::")[0]


def by_file(durations: Mapping[str, float]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for test, seconds in sorted(durations.items()):
        totals[file_of(test)] += seconds
    return totals


def files_of(
    paths: Mapping[str, str], failed: Collection[str], durations: Mapping[str, float]
) -> list[TestFile]:
    seconds = by_file(durations)
    failures = defaultdict(list)
    for test in sorted(failed):
        failures[file_of(test)].append(test)
    return [
        TestFile(name, path, failures[name], seconds.get(name) or _guess(Path(path)))
        for name, path in paths.items()
    ]


def _guess(path: Path) -> float:
    return path.stat().st_size * _SECONDS_PER_BYTE if path.exists() else 0


def reason_to_run(file: TestFile, rule: Rule, *, is_partial: bool) -> str:
    note = file.note
    if not note:
        return "it failed last time" if file.failed else "it has not run yet"
    has_failed_since = not {file.id, *(case.id for case in note.cases)}.isdisjoint(file.failed)
    if not note.has_passed or has_failed_since or is_partial:
        return "it failed last time"
    return rule.reason_to_run(note)


def show(found: Sequence[TestFile]) -> int:
    """Lists the files that would run, and returns how many they are."""
    chosen = [file for file in found if file.reason]
    width = max((len(file.id) for file in chosen), default=0)
    for file in chosen:
        console.say(f"      {file.id:<{width}}  {file.reason}")
    return len(chosen)
