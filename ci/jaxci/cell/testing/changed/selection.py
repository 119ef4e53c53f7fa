"""Which test files must run, and why."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxci.system import console
from .notes import INSTALLED, Note
from .reach import Import, Reach, Reached

# Stands in for a duration that is not known.
_SECONDS_PER_BYTE = 1e-3


@dataclass
class TestFile:
    id: str
    path: str
    failed: Sequence[str]
    """Its tests that failed when they last ran."""
    seconds: float
    key: str = ""
    note: Note | None = None
    """What stands for a run of it, unless something has reached that."""
    reached: Reached = Reached()  # noqa: RUF009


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
    failures, seconds = defaultdict(list), by_file(durations)
    for test in sorted(failed):
        failures[file_of(test)].append(test)
    return [
        TestFile(name, path, failures[name], seconds.get(name) or _guess(Path(path)))
        for name, path in paths.items()
    ]


def _guess(path: Path) -> float:
    return path.stat().st_size * _SECONDS_PER_BYTE if path.exists() else 0


def judge(file: TestFile, reach: Reach, *, is_partial: bool) -> Reached:
    note = file.note
    if not note:
        return Reached("it failed last time" if file.failed else "it has not run yet")
    has_failed_since = not {file.id, *(case.id for case in note.cases)}.isdisjoint(file.failed)
    if not note.has_passed or has_failed_since or is_partial:
        return Reached("it failed last time")
    return reach.of(note)


def choose_importers(found: Sequence[TestFile]) -> None:
    """An edit that no test uses can still break an import, so the quickest file has to try it."""

    def imports_of(file: TestFile) -> set[Import]:
        return {(n, m.within) for n, m in file.note.modules.items()} if file.note else set()

    waiting = sorted((file for file in found if file.reached.imports), key=lambda f: f.seconds)
    tried = {each for file in found if waiting and file.reached.reason for each in imports_of(file)}
    for file in waiting:
        if untried := file.reached.imports - tried:
            name = min(untried)[0].removeprefix(INSTALLED)
            file.reached = Reached(f"to see that {name} still imports")
            tried |= imports_of(file)


def without_importer(found: Sequence[TestFile], imported: set[Import]) -> list[TestFile]:
    """The files that must run after all, since no other has managed one of their imports."""
    left = [file for file in found if not file.reached.imports <= imported]
    for file in left:
        name = min(file.reached.imports - imported)[0].removeprefix(INSTALLED)
        file.reached = Reached(f"no other file has imported {name}")
    return left


def show(found: Sequence[TestFile]) -> int:
    """Lists the files that would run, and returns how many they are."""
    chosen = [file for file in found if file.reached.reason]
    width = max((len(file.id) for file in chosen), default=0)
    for file in chosen:
        console.say(f"      {file.id:<{width}}  {file.reached.reason}")
    return len(chosen)
