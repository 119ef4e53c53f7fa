"""One verdict over the records in a folder. Whatever cannot be shown to have passed has not."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.results import cases
from jaxci.results.record import MetricRecord
from jaxci.system import JaxciError, RecordError, console
from . import discovery, expected, pins, shards, text
from .legs import Leg


@dataclass(frozen=True)
class Verdict:
    legs: Sequence[Leg]
    problems: Sequence[JaxciError] = ()
    """Reasons to fail that belong to no leg."""
    warnings: Sequence[str] = ()
    has_matrix: bool = False

    @property
    def bad(self) -> list[Leg]:
        return [leg for leg in self.legs if not leg.passed and leg.is_blocking]

    @property
    def tolerated(self) -> list[Leg]:
        """Those that did not pass, and do not decide the verdict."""
        return [leg for leg in self.legs if not leg.passed and not leg.is_blocking]

    @property
    def deciding(self) -> "Verdict":
        return replace(self, legs=[leg for leg in self.legs if leg.is_blocking])

    @property
    def tests(self) -> dict[str, int]:
        return cases.total(leg.record.tests for leg in self.legs if leg.runs_tests)

    @property
    def metrics(self) -> list[MetricRecord]:
        return [metric for leg in self.legs for metric in leg.metrics]

    @property
    def metrics_passed(self) -> int:
        return sum(metric.passed for metric in self.metrics)

    @property
    def has_tested(self) -> bool:
        deciding = self.deciding
        return deciding.tests["passed"] > 0 or deciding.metrics_passed > 0

    @property
    def errors(self) -> list[JaxciError]:
        """Why it is not green, besides the legs that did not pass."""
        if self.problems or self.bad or self.has_tested:
            return list(self.problems)
        hint = "Only `test`, `bazel` and `perf` sessions count, not checks, commands or builds."
        which = "leg" if len(self.deciding.legs) == len(self.legs) else "blocking leg"
        return [RecordError(f"no {which} ran a test, so nothing was tested", hint=hint)]

    @property
    def passed(self) -> bool:
        return not self.bad and not self.errors

    @property
    def headline(self) -> str:
        total = console.plural(len(self.legs), "leg")
        if self.errors:
            return self.errors[0].message
        if self.passed and self.tolerated:
            passed = len(self.legs) - len(self.tolerated)
            return f"{passed:,} of {total} passed, and the others do not block"
        if self.passed:
            return f"all {total} passed" if len(self.legs) > 1 else f"{total} passed"
        states = Counter(leg.state for leg in self.bad)
        kinds = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
        return f"{len(self.bad):,} of {total} did not pass ({kinds})"


def of_records(
    top: Path, matrices: Sequence[Path] = (), leave_out: Collection[Path] = ()
) -> Verdict:
    """The verdict over `top`. Bad input gives a red one, so a report can still be written."""
    problems: list[JaxciError] = []
    rows: list[expected.ExpectedRow] = []
    for path in matrices:
        try:
            rows += expected.read(path)
        except RecordError as error:
            problems.append(error)
    found, unreadable = discovery.find(top, leave_out)
    if not found and not unreadable:
        problems.append(_no_records(top))
    found = expected.with_blocking(found, rows)
    every = shards.checked(found + expected.missing_legs(rows, found)) + unreadable
    every.sort(key=lambda leg: natural(leg.name))
    warnings = _warnings([leg for leg in every if leg.path], rows)
    return Verdict(every, problems, [*warnings, *pins.needless(every)], bool(rows))


def natural(name: str) -> list[str]:
    """A key that sorts 3.9 before 3.10."""
    return [part.zfill(12) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _no_records(top: Path) -> RecordError:
    hint = "Each run leaves test-artifacts/SESSION/record.json. Put those of all jobs below it."
    if top.is_dir() and any(top.glob("*.zip")):
        hint = "Unpack its zip files, each into a folder of its own."
    found = "holds no record" if top.exists() else "does not exist, so there is no record"
    return RecordError(f"{console.short_path(top)} {found}", hint=hint)


def _warnings(ran: Sequence[Leg], rows: Sequence[expected.ExpectedRow]) -> Iterator[str]:
    extra = [leg.name for leg in ran if not any(row.is_met_by(leg) for row in rows)]
    if rows and extra:
        yield f"not in the matrix, and counted all the same: {text.some(extra, 4)}"
    commits: dict[str, dict[str, str]] = defaultdict(dict)
    for leg in ran:
        yield from (f"{leg.name}: {warning}" for warning in leg.warnings)
        for source in leg.record.sources:
            if source.commit:
                commits[source.name].setdefault(source.commit, leg.name)
    for name, first in commits.items():
        if len(first) > 1:
            some = [f"{commit[:10]} in {leg}" for commit, leg in first.items()][:3]
            yield f"the legs ran {len(first)} different commits of {name}: {', '.join(some)}"
