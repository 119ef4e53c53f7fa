"""A leg is one job of the matrix, or one shard of it: whether it passed, and if not, why."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from jaxci.results import cases, summary
from jaxci.results.coverage import Coverage
from jaxci.results.record import MetricRecord, Record
from jaxci.system import console
from .runs import Run, Shard
from .suites import Suite

State = Literal[
    "passed", "failed", "error", "interrupted", "missing", "unreadable", "empty", "inconsistent"
]
_TESTING_JOBS = ("test", "bazel")
_CELL = re.compile(r"[a-z]+-(3\.\d+t?)-(\w+)(?:-[\w-]+)?")


@dataclass(frozen=True, eq=False, kw_only=True)
class Leg(Run):
    """Its last run, and the verdict on that."""

    name: str
    state: State
    reason: str
    earlier: Sequence[Run] = ()
    """Its attempts before that run, oldest first."""
    suite: Suite | None = None
    coverage: Coverage | None = None
    warnings: Sequence[str] = ()
    is_blocking: bool = True
    """Whether it decides the verdict."""
    needs: Sequence[str] = ()
    """The rows whose wheels or image the matrix gives it."""

    @property
    def passed(self) -> bool:
        return self.state == "passed"

    @property
    def python(self) -> str:
        cell = _CELL.fullmatch(self.record.session)
        return cell[1] if cell else ""

    @property
    def backend(self) -> str:
        cell = _CELL.fullmatch(self.record.session)
        return self.record.backend or (cell[2] if cell else "")

    @property
    def runs_tests(self) -> bool:
        """Whether its cases are tests. Those of a check only compile."""
        return self.job in _TESTING_JOBS

    @property
    def metrics(self) -> list[MetricRecord]:
        return [metric for perf in self.record.perf for metric in perf.metrics]

    @property
    def uncompared(self) -> list[str]:
        """The metrics that were measured, and had no baseline."""
        return [m.name for m in self.metrics if m.value is not None and m.baseline is None]

    @property
    def duration(self) -> str:
        return console.duration(self.record.seconds) if self.path else ""

    @property
    def detail(self) -> str:
        """Why it did not pass, or else what it did."""
        if self.reason:
            return self.reason
        if self.runs_tests:
            words = cases.in_words(self.record.tests)
            # A pass of `-k one` must not read as one of the whole suite.
            if self.selection:
                words += f", with {shlex.join(self.selection)}"
            if self.record.carried_over:
                words += f"; carried over: {summary.carried_in_words(self.record)}"
            return words
        if self.record.command:
            return f"ran {shlex.join(self.record.command.argv)}"
        if self.uncompared:
            return f"trained, with no baseline to compare {' and '.join(self.uncompared)} with"
        made = {
            "build": console.plural(len(self.record.wheels), "wheel"),
            "images": console.plural(len(self.record.images), "image"),
            "perf": f"{console.plural(len(self.metrics), 'metric')} within the gate",
            "install": "installed only",
        }
        return made.get(self.job, "no test on the device")


def missing(name: str, reason: str, session: str, backend: str, shard: Shard | None) -> Leg:
    known = Record(session=session, backend=backend)
    if shard:
        known.shard = {"index": shard[0], "count": shard[1]}
    return Leg(known, name=name, state="missing", reason=reason)


def with_shard(name: str, shard: Shard | None) -> str:
    return "{} shard {}/{}".format(name, *shard) if shard else name


def judge(run: Run, suite: Suite | None) -> tuple[State, str]:
    """The record's own word is needed for a pass, and is not enough."""
    record = run.record
    bad = {outcome: record.tests.get(outcome, 0) for outcome in cases.BAD}
    metrics = [metric for perf in record.perf for metric in perf.metrics]
    if record.outcome != "passed":
        known = cases.in_words(bad) if any(bad.values()) else "its record gives no cause"
        return record.outcome, (record.error or {}).get("message") or known
    if any(bad.values()) or record.failures:
        return "failed", "its record says that it passed, and has tests that did not"
    if failing := [metric.name for metric in metrics if not metric.passed]:
        return "failed", f"{failing[0]} is outside its gate"
    if suite and suite.totals.is_red:
        return "inconsistent", "its record says that it passed, and its JUnit file has failures"
    if run.job in _TESTING_JOBS and not record.tests.get("passed"):
        return "empty", "every test was skipped" if record.tests.get("skipped") else "no test ran"
    if run.job == "build" and not record.wheels:
        return "empty", "it built no wheel"
    if run.job == "images" and not record.images:
        return "empty", "it built no image"
    if run.job == "perf" and not metrics:
        return "empty", "it gated no metric"
    return "passed", ""
