"""One JUnit file for all legs, a suite each. It has a failing case wherever the verdict does."""

from dataclasses import dataclass
from pathlib import Path

from jaxci.results import junit
from jaxci.results.cases import Case
from jaxci.results.junit import Totals
from jaxci.system import files
from .legs import Leg
from .suites import Suite
from .verdict import Verdict


@dataclass(frozen=True)
class _Part:
    name: str
    copied: Suite | None
    added: list[Case]

    @property
    def totals(self) -> Totals:
        return _sum([Totals.of(self.added), self.copied.totals if self.copied else Totals()])


def write(verdict: Verdict, path: Path) -> None:
    errors = [Case("jaxci::report", "failed", 0, e.message, e.hint) for e in verdict.errors]
    # A failure in the file would read as one of the verdict.
    legs = [leg for leg in verdict.legs if leg.passed or leg.is_blocking]
    parts = [*map(_part, legs), _Part("report", None, errors)]
    parts = [part for part in parts if part.totals.tests]
    with files.replacing(path) as partial, partial.open("wb") as file:
        whole = _sum([Totals(), *(part.totals for part in parts)])
        file.write(f"{junit.DECLARATION}{whole.tag('testsuites', 'jaxci')}".encode())
        for part in parts:
            file.write(part.totals.tag("testsuite", part.name).encode())
            file.writelines(part.copied.testcases() if part.copied else ())
            file.writelines(junit.testcase(case).encode() for case in part.added)
            file.write(b"</testsuite>\n")
        file.write(b"</testsuites>\n")


def _part(leg: Leg) -> _Part:
    # A check's cases only compile, and would be counted as tests by whatever reads the file.
    copied = leg.suite if leg.runs_tests or leg.metrics else None
    part = _Part(leg.name, copied, [] if copied else [*leg.record.failures, *leg.record.flaky])
    if not leg.passed and not part.totals.is_red:
        hint = (leg.record.error or {}).get("hint", "")
        message = f"{leg.state}: {leg.reason}"
        part.added.append(Case(f"jaxci::{leg.name}", "failed", 0, message, hint))
    return part


def _sum(totals: list[Totals]) -> Totals:
    return Totals._make(map(sum, zip(*totals, strict=True)))
