"""Runs trials, judges them, and keeps their records, from which a stopped search goes on."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from jaxci.results import record as records
from jaxci.results.record import Record
from jaxci.results.recorder import RECORD, WHEELS
from jaxci.system import JaxciError, console, files
from . import factors
from .factors import Factor
from .failure import Failure
from .replays import Replayer, Scope
from .search import Verdict

_COLOURS = {"good": "green", "bad": "red", "skipped": "yellow"}
# A training is repeated up to this often while its figure is not clearly that of one end.
_MOST_TRAININGS = 5


class FlakyError(JaxciError):
    """The same trial has both passed and failed."""


@dataclass
class Trial:
    label: str
    folder: Path
    runs: list[Record] = field(default_factory=list)
    verdict: Verdict = "skipped"
    remark: str = ""

    @property
    def values(self) -> dict[Factor, str]:
        """What it really had, which a resolver may have made other than what was asked for."""
        return factors.values_of(self.runs[0])


@dataclass
class Trials:
    replayer: Replayer
    failure: Failure
    folder: Path
    repeat: int
    scope: Scope = "tests"
    ends: tuple[float, float] | None = None
    """For a `perf` gate, the failing metric's figure at the good end and at the bad one."""
    done: dict[str, Trial] = field(default_factory=dict)

    def run(
        self,
        wanted: Record,
        label: str,
        *,
        left: int = 0,
        runs: int = 1,
        as_of: str = "",
        scope: Scope | None = None,
        exactly: Mapping[Factor, str] | None = None,
    ) -> Trial:
        """Runs it, unless it has run. It is skipped if it does not get the values in `exactly`."""
        scope = scope or self.scope
        tests = [case.id for case in self.failure.tests if scope != "all"]
        key = files.digest(
            [sorted(factors.values_of(wanted).items()), wanted.packages, as_of, scope, tests]
        )
        is_new = key not in self.done
        trial = self.done.setdefault(key, Trial(label, self.folder / key[:12]))
        number, had = list(self.done).index(key) + 1, len(trial.runs)
        while len(trial.runs) < max(runs, self.repeat) or self._is_unclear(trial):
            if console.is_terminal():
                console.show_progress(f"  … {number:>2}  {label}")
            trial.runs.append(self._once(trial, wanted, scope, as_of))
            if self.failure.judge(trial.runs[0])[0] == "skipped":
                break
        trial.verdict, trial.remark = self._judge(trial, exactly or {})
        if is_new or len(trial.runs) > had:
            _show(number, trial, left)
        return trial

    def _once(self, trial: Trial, wanted: Record, scope: Scope, as_of: str) -> Record:
        kept = trial.folder / f"run-{len(trial.runs) + 1}"
        if not (kept / RECORD).exists():
            made, folder = self.replayer.run(wanted, self.failure, scope, as_of)
            files.remove_tree(kept)
            if folder.is_dir():
                shutil.copytree(folder, kept, ignore=shutil.ignore_patterns(RECORD, WHEELS))
            # Last, since it says that the run is whole.
            records.write(made, kept / RECORD)
        return records.read(kept / RECORD)

    def _judge(self, trial: Trial, exactly: Mapping[Factor, str]) -> tuple[Verdict, str]:
        got = trial.values if trial.runs[0].packages else {}
        for factor, value in exactly.items():
            if factor.kind == "package" and got.get(factor, value) != value:
                return "skipped", f"the requirements do not allow {factor.name} {value}"
        if self.metric:
            return self._by_figure(trial)
        judged = [self.failure.judge(run) for run in trial.runs]
        verdicts = [verdict for verdict, _ in judged]
        if "good" in verdicts and "bad" in verdicts:
            raise FlakyError(
                f"it is flaky, so nothing is blamed: with {trial.label}, it failed "
                f"{verdicts.count('bad')} of {len(verdicts)} times",
                hint=f"The runs are in {trial.folder}.",
            )
        return next((each for each in judged if each[0] != "skipped"), judged[0])

    @property
    def metric(self) -> str:
        failing = (m for perf in self.failure.record.perf for m in perf.metrics if not m.passed)
        return next((metric.name for metric in failing if metric.value is not None), "")

    def figures(self, trial: Trial) -> list[float]:
        metrics = (m for run in trial.runs for perf in run.perf for m in perf.metrics)
        return [m.value for m in metrics if m.name == self.metric and m.value is not None]

    def _share(self, trial: Trial) -> float | None:
        """How far its figure is along the way from the good end's to the bad end's."""
        if not self.ends or not (figures := self.figures(trial)):
            return None
        return (median(figures) - self.ends[0]) / (self.ends[1] - self.ends[0])

    def _is_unclear(self, trial: Trial) -> bool:
        share = self._share(trial)
        return share is not None and 0.25 < share < 0.75 and len(trial.runs) < _MOST_TRAININGS

    def _by_figure(self, trial: Trial) -> tuple[Verdict, str]:
        if not (figures := self.figures(trial)):
            return "skipped", self.failure.judge(trial.runs[0])[1]
        remark, share = f"{self.metric} {median(figures):.4g}", self._share(trial)
        if share is None:
            gated = [
                m.passed
                for r in trial.runs
                for p in r.perf
                for m in p.metrics
                if m.name == self.metric
            ]
            return "good" if sum(gated) * 2 > len(gated) else "bad", remark
        return "good" if share < 0.4 else "bad" if share > 0.6 else "skipped", remark


def _show(number: int, trial: Trial, left: int) -> None:
    verdict = console.paint(f"{trial.verdict:<7}", _COLOURS[trial.verdict])
    details = [trial.remark[:120], f"{len(trial.runs)} runs" if trial.runs[1:] else ""]
    details.append(f"about {console.plural(left - 1, 'trial')} left" if left > 1 else "")
    said = "; ".join(filter(None, details))
    console.say(f"  {number:>2}  {verdict}  {trial.label}" + (f"  ({said})" if said else ""))
