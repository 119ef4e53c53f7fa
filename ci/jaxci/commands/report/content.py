"""What a report says. The terminal, the Markdown and the page each show this one value."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxci.results import cases
from jaxci.system import console
from . import coverage_table, findings
from .comparison import Comparison
from .coverage_table import CoverageTable
from .findings import Finding
from .legs import Leg
from .verdict import Verdict


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    comparison: Comparison | None
    failures: Sequence[Finding]
    flaky: Sequence[Finding]
    slowest: Sequence[tuple[float, str, Leg]]
    coverage: CoverageTable | None

    @classmethod
    def of(cls, verdict: Verdict, comparison: Comparison | None = None) -> "Report":
        legs = verdict.legs
        failures = findings.failures(legs, comparison)
        flaky, slowest = findings.flaky(legs), findings.slowest(legs)
        return cls(verdict, comparison, failures, flaky, slowest, coverage_table.of_legs(legs))

    @property
    def project(self) -> str:
        names = (leg.record.project.get("name") for leg in self.verdict.legs)
        return next(filter(None, names), "jaxci")

    @property
    def counts(self) -> str:
        words, metrics = f"tests: {cases.in_words(self.verdict.tests)}", self.verdict.metrics
        if not any(self.verdict.tests.values()):
            words = "no tests"
        if self.flaky:
            words += f"; {len(self.flaky):,} flaky"
        if metrics:
            within = sum(metric.passed for metric in metrics)
            words += f"; {within:,} of {console.plural(len(metrics), 'metric')} within the gate"
        if self.coverage:
            words += f"; {self.coverage.percent} covered"
        return words

    @property
    def since(self) -> str:
        """The failures against those of the earlier run, in a line."""
        if not self.comparison:
            return ""
        ages = [finding.age for finding in self.failures]
        parts = [console.plural(ages.count("new"), "new failure")]
        for count, words in (
            (ages.count("old"), "failed before too"),
            (ages.count(""), "with no earlier result"),
            (len(self.comparison.fixed), "no longer failing"),
        ):
            parts += [f"{count:,} {words}"] if count else []
        return ", ".join(parts)
