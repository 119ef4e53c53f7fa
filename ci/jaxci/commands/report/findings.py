"""The tests worth a look, over all legs: those that failed, the flaky ones and the slowest."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from jaxci.results import summary
from jaxci.results.cases import Case
from . import suites, text
from .comparison import Comparison
from .legs import Leg
from .runs import grouped

_AGES = ("new", "", "old")


@dataclass(frozen=True, eq=False)
class Finding:
    """One test, in every leg that it went wrong in."""

    id: str
    places: Sequence[tuple[Leg, Case]]
    age: str = ""

    @property
    def legs(self) -> list[Leg]:
        return [leg for leg, _ in self.places]

    @property
    def example(self) -> tuple[Leg, Case]:
        return next((place for place in self.places if place[1].output), self.places[0])

    @property
    def cause(self) -> str:
        case = self.example[1]
        return text.first_line(case.message) or case.outcome_in_words

    @property
    def title(self) -> str:
        return f"{self.age}: {self.id}" if self.age else self.id

    @property
    def where(self) -> str:
        return text.some([leg.name for leg in self.legs])


def failures(legs: Sequence[Leg], comparison: Comparison | None) -> list[Finding]:
    """The failed tests: new ones first, and then those that fail in the most legs."""
    found = _gather((case.id, leg, case) for leg in legs for case in leg.record.failures)
    if comparison:
        found = [replace(each, age=comparison.age(each.id, each.legs)) for each in found]
    return sorted(found, key=lambda finding: _AGES.index(finding.age))


def flaky(legs: Sequence[Leg]) -> list[Finding]:
    """The flaky tests, each with its failed try, which can be an earlier attempt of the job."""
    return _gather((id, leg, case) for leg in legs for id, case in _first_tries(leg).items())


def causes(failed: Sequence[Finding]) -> list[tuple[str, int]]:
    """The messages that several tests share: one broken library can fail thousands."""
    counted = Counter(finding.cause for finding in failed)
    return [(cause, count) for cause, count in counted.most_common(5) if count > 2]


def representative(failed: Sequence[Finding], limit: int) -> list[Finding]:
    """The failures to show in full: one of each message before a second of any."""
    seen: Counter[str] = Counter()
    turns = {}
    for finding in failed:
        seen[finding.cause] += 1
        turns[finding] = seen[finding.cause]
    chosen = set(heapq.nsmallest(limit, failed, turns.__getitem__))
    return [finding for finding in failed if finding in chosen]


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
    if not leg.path or not leg.python:
        return ""
    return summary.command("reproduce", leg.path) + (" --failed" if leg.record.failures else "")


def bisect(leg: Leg) -> str:
    """The command that looks for the cause of its failure."""
    is_red = leg.record.outcome in ("failed", "error") and (leg.python or leg.job == "perf")
    return summary.command("bisect", leg.path) if leg.path and is_red else ""


def _first_tries(leg: Leg) -> dict[str, Case]:
    wrong = {case.id: case.earlier[0] for case in leg.record.flaky if case.earlier}
    if leg.passed:
        wrong |= {case.id: case for run in leg.earlier for case in run.record.failures}
    return wrong


def _gather(results: Iterable[tuple[str, Leg, Case]]) -> list[Finding]:
    """Those of the most legs come first."""
    by_id = grouped(results, lambda result: result[0])
    found = [Finding(id, [(leg, case) for _, leg, case in own]) for id, own in by_id.items()]
    return sorted(found, key=lambda finding: (-len(finding.places), finding.id))
