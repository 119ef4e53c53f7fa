"""Judges the trials of a `perf` gate by the figure of the metric that failed it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from jaxci.results.record import MetricRecord, Record
from jaxci.system import JaxciError
from .search import Verdict

RUNS_OF_AN_END = 3
# A training is repeated up to this often while its figure is not clearly that of one end.
_MOST_RUNS = 5


@dataclass(frozen=True)
class Metric:
    name: str
    ends: tuple[float, float] | None = None
    """Its figure at the good end and at the bad one. Until they are known, the gate judges."""

    @classmethod
    def failed_in(cls, record: Record) -> "Metric | None":
        failing = (each for each in _metrics([record]) if not each.passed)
        return next((cls(each.name) for each in failing if each.value is not None), None)

    def with_ends(self, good_runs: Sequence[Record], bad_runs: Sequence[Record]) -> "Metric":
        good, bad = self._figures(good_runs), self._figures(bad_runs)
        if not (good and bad and (max(good) < min(bad) or max(bad) < min(good))):
            raise JaxciError(
                f"{self.name} varies as much between runs as between the two ends",
                hint="Nothing is blamed. Try a quieter machine, or a case with more steps.",
            )
        return replace(self, ends=(median(good), median(bad)))

    def needs_more(self, runs: Sequence[Record]) -> bool:
        share = self._share(runs)
        return share is not None and 0.25 < share < 0.75 and len(runs) < _MOST_RUNS

    def judge(self, runs: Sequence[Record]) -> tuple[Verdict, str] | None:
        """None where no run has come as far as a figure."""
        if not (figures := self._figures(runs)):
            return None
        remark = f"{self.name} {median(figures):.4g}"
        if (share := self._share(runs)) is None:
            gated = [each.passed for each in _metrics(runs) if each.name == self.name]
            return "good" if sum(gated) * 2 > len(gated) else "bad", remark
        if 0.4 <= share <= 0.6:
            return "skipped", remark
        return "good" if share < 0.5 else "bad", remark

    def _figures(self, runs: Sequence[Record]) -> list[float]:
        values = (each.value for each in _metrics(runs) if each.name == self.name)
        return [value for value in values if value is not None]

    def _share(self, runs: Sequence[Record]) -> float | None:
        """How far their figure is along the way from the good end's to the bad end's."""
        if not self.ends or not (figures := self._figures(runs)):
            return None
        good, bad = self.ends
        return (median(figures) - good) / (bad - good)


def _metrics(runs: Sequence[Record]) -> list[MetricRecord]:
    return [metric for run in runs for perf in run.perf for metric in perf.metrics]
