"""Each backend's pass rate and known failures, and the entries that would excuse the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import tomli_w

from jaxci.results import cases, known_failures
from jaxci.results.known_failures import EntryResult
from jaxci.system.redaction import MASK
from . import text
from .comparison import Comparison
from .legs import Leg
from .runs import grouped

_DAYS_OF_A_NEW_ENTRY = 90


@dataclass(frozen=True)
class PassRate:
    """Of the tests that ran to a result, or that a known failure has skipped."""

    passed: int
    known: int
    failed: int

    @classmethod
    def of(cls, legs: Sequence[Leg]) -> "PassRate":
        counts = cases.total(leg.record.tests for leg in legs)
        failed = sum(counts[outcome] for outcome in cases.BAD)
        return cls(counts["passed"], counts.get(cases.KNOWN, 0), failed)

    @property
    def total(self) -> int:
        return self.passed + self.known + self.failed

    @property
    def percent(self) -> str:
        """Rounded down, so that 100% is every test."""
        return f"{1000 * self.passed // max(self.total, 1) / 10:g}%"


@dataclass(frozen=True)
class BackendStatus:
    name: str
    rate: PassRate
    entries: Sequence[EntryResult]
    earlier_rate: PassRate | None
    newly_known: Sequence[str]
    """The tests that an entry excuses now, and that did not fail in the earlier run."""
    no_longer_failing: Sequence[str]

    @property
    def in_words(self) -> str:
        rate = self.rate
        words = f"{rate.percent} of {rate.total:,} tests pass on {self.name}"
        if self.earlier_rate:
            words += f", and {self.earlier_rate.percent} did before"
        changes = {
            "newly known to fail": self.newly_known,
            "no longer failing": self.no_longer_failing,
        }
        parts = [f"{len(tests):,} {what}" for what, tests in changes.items() if tests]
        return "; ".join([words, *parts])


def of_legs(legs: Sequence[Leg], comparison: Comparison | None) -> list[BackendStatus]:
    """For each backend that has known failures, or had some in the earlier run."""
    before = _by_backend(comparison.before if comparison else ())
    found = []
    for name, own in _by_backend(legs).items():
        earlier = before.get(name, [])
        if not any(leg.record.known_failures for leg in (*own, *earlier)):
            continue
        entries = known_failures.combined(e for leg in own for e in leg.record.known_failures)
        new, fixed = _changes(own, comparison) if comparison else ([], [])
        earlier_rate = PassRate.of(earlier) if earlier else None
        found.append(BackendStatus(name, PassRate.of(own), entries, earlier_rate, new, fixed))
    return found


def _by_backend(legs: Sequence[Leg]) -> dict[str, list[Leg]]:
    return grouped((leg for leg in legs if leg.path and leg.runs_tests), lambda leg: leg.backend)


def _changes(legs: Sequence[Leg], comparison: Comparison) -> tuple[list[str], list[str]]:
    new: set[str] = set()
    for leg in legs:
        for entry in leg.record.known_failures:
            excused = () if entry.expired else entry.failed
            new.update(test for test in excused if comparison.age(test, [leg]) == "new")
    fixed = [test for test, where in comparison.fixed.items() if not set(where).isdisjoint(legs)]
    return sorted(new), fixed


def proposed(legs: Sequence[Leg], today: date) -> Iterator[str]:
    """In TOML, an entry for each backend and message among the failures."""
    until = today + timedelta(days=_DAYS_OF_A_NEW_ENTRY)
    for backend, own in _by_backend(legs).items():
        failures = {case.id: case for leg in own for case in leg.record.failures}
        for reason, alike in grouped(failures.values(), _reason).items():
            tests = sorted({_pattern(case.id) for case in alike})
            entry = {"tests": tests, "backend": backend, "reason": reason, "until": until}
            yield f"\n[[tool.jaxci.known-failure]]\n{tomli_w.dumps(entry)}"


def _reason(case: cases.Case) -> str:
    return text.first_line(case.message) or case.outcome_in_words


def _pattern(test: str) -> str:
    """For that test alone, but for a secret in its id."""
    return "*".join(piece.replace("*", r"\*") for piece in test.split(MASK))
