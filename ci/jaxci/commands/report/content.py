"""What a report says. The terminal, the Markdown and the page each show this one value."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxci.results import cases
from jaxci.system import console
from . import coverage_table, findings, known_failures, missing_rules
from .comparison import Comparison
from .coverage_table import CoverageTable
from .findings import Finding
from .known_failures import BackendStatus
from .legs import Leg
from .missing_rules import MissingRules
from .verdict import Verdict


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    comparison: Comparison | None
    failures: Sequence[Finding]
    flaky: Sequence[Finding]
    slowest: Sequence[tuple[float, str, Leg]]
    coverage: CoverageTable | None
    missing_rules: MissingRules | None
    backends: Sequence[BackendStatus]
    """Those that have known failures."""

    @classmethod
    def of(cls, verdict: Verdict, comparison: Comparison | None = None) -> "Report":
        legs = verdict.legs
        failures = findings.failures(legs, comparison)
        flaky, slowest = findings.flaky(legs), findings.slowest(legs)
        coverage = coverage_table.of_legs(legs)
        rules = missing_rules.of_legs(legs, comparison.before if comparison else ())
        backends = known_failures.of_legs(legs, comparison)
        return cls(verdict, comparison, failures, flaky, slowest, coverage, rules, backends)

    @property
    def project(self) -> str:
        names = (leg.record.project.get("name") for leg in self.verdict.legs)
        return next(filter(None, names), "jaxci")

    @property
    def counts(self) -> str:
        tests, metrics = self.verdict.tests, self.verdict.metrics
        words = f"tests: {cases.in_words(tests)}" if any(tests.values()) else "no tests"
        if self.flaky:
            words += f"; {len(self.flaky):,} flaky"
        if metrics:
            total = console.plural(len(metrics), "metric")
            uncompared = sum(len(leg.uncompared) for leg in self.verdict.legs)
            gated = sum(metric.passed for metric in metrics if metric.baseline is not None)
            words += f"; {gated:,} of {total} within the gate"
            if uncompared:
                words += f", {uncompared:,} not compared for lack of a baseline"
        if self.coverage:
            words += f"; {self.coverage.percent} covered"
        return words

    @property
    def since(self) -> str:
        """The failures against those of the earlier run, in a line."""
        if not self.comparison:
            return ""
        ages = [finding.age for finding in self.failures]
        others = {
            "failed before too": ages.count("old"),
            "with no earlier result": ages.count(""),
            "no longer failing": len(self.comparison.fixed),
        }
        parts = [f"{count:,} {words}" for words, count in others.items() if count]
        return ", ".join([console.plural(ages.count("new"), "new failure"), *parts])
