"""The tests worth a look, over all legs: those that failed, the flaky ones and the slowest."""

import heapq
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from jaxci.results.cases import Case
from jaxci.system import console
from jaxci.system.console import as_typed
from . import suites, text
from .comparison import Comparison
from .legs import Leg
from .runs import Run

Age = Literal["new", "", "old"]
"""Empty where no earlier run can tell."""


@dataclass(eq=False)
class Finding:
    """One test, in every leg that it went wrong in."""

    id: str
    places: list[tuple[Leg, Case]] = field(default_factory=list)
    age: Age = ""

    @property
    def example(self) -> tuple[Leg, Case]:
        return next((place for place in self.places if place[1].output), self.places[0])

    @property
    def cause(self) -> str:
        case = self.example[1]
        return text.first_line(case.message) or case.outcome.replace("_", " ")

    @property
    def title(self) -> str:
        return f"{self.age}: {self.id}" if self.age else self.id

    @property
    def where(self) -> str:
        return text.some([leg.name for leg, _ in self.places])


def failures(legs: Sequence[Leg], comparison: Comparison | None) -> list[Finding]:
    """The failed tests: new ones first, and then those that fail in the most legs."""
    found = _gather((case.id, leg, case) for leg in legs for case in leg.record.failures)
    if comparison:
        for finding in found:
            before = [comparison.failed_before(leg, finding.id) for leg, _ in finding.places]
            finding.age = "new" if False in before else "old" if True in before else ""
    return sorted(found, key=lambda f: (("new", "", "old").index(f.age), -len(f.places), f.id))


def flaky(legs: Sequence[Leg]) -> list[Finding]:
    """The flaky tests, each with its failed try, which can be an earlier attempt of the job."""
    found = _gather((id, leg, case) for leg in legs for id, case in _first_tries(leg).items())
    return sorted(found, key=lambda finding: (-len(finding.places), finding.id))


def causes(failed: Sequence[Finding]) -> list[tuple[str, int]]:
    """The messages that several tests share: one broken library can fail thousands."""
    counted = Counter(finding.cause for finding in failed)
    return [(cause, count) for cause, count in counted.most_common(5) if count > 2]


def representative(failed: Sequence[Finding], limit: int) -> list[Finding]:
    """The failures to show in full: one of each message before a second of any."""
    seen: Counter[str] = Counter()
    turns = []
    for finding in failed:
        seen[finding.cause] += 1
        turns.append(seen[finding.cause])
    return [
        failed[n] for n in sorted(heapq.nsmallest(limit, range(len(failed)), turns.__getitem__))
    ]


def slowest(legs: Sequence[Leg]) -> list[tuple[float, str, Leg]]:
    """The slowest tests, each in the leg where it took longest."""
    longest: dict[str, tuple[float, str, Leg]] = {}
    for leg in legs:
        for seconds, name in leg.suite.slowest if leg.runs_tests and leg.suite else ():
            if seconds > longest.get(name, (0,))[0]:
                longest[name] = seconds, name, leg
    return heapq.nlargest(suites.SLOWEST, longest.values(), key=lambda entry: entry[:2])


def repeat(leg: Leg) -> str:
    """The command that replays it, from the folder where the report was made."""
    if not leg.run or not leg.python:
        return ""
    flags = " --failed" if leg.record.failures else ""
    return as_typed("nox -s reproduce -- ") + _record_of(leg.run) + flags


def bisect(leg: Leg) -> str:
    """The command that looks for the cause of its failure."""
    is_red = leg.record.outcome in ("failed", "error") and (leg.python or leg.job == "perf")
    return as_typed("nox -s bisect -- ") + _record_of(leg.run) if leg.run and is_red else ""


def _record_of(run: Run) -> str:
    path = console.short_path(run.path.absolute())
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def _first_tries(leg: Leg) -> dict[str, Case]:
    wrong = {case.id: case.earlier[0] for case in leg.record.flaky if case.earlier}
    if leg.passed:
        wrong |= {case.id: case for run in leg.earlier for case in run.record.failures}
    return wrong


def _gather(places: Iterator[tuple[str, Leg, Case]]) -> list[Finding]:
    by_id = defaultdict(list)
    for name, leg, case in places:
        by_id[name].append((leg, case))
    return [Finding(name, found) for name, found in by_id.items()]
