"""Runs trials, judges them, and keeps their records, from which a stopped search goes on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.results import record as records
from jaxci.results.record import Record
from jaxci.results.recorder import RECORD
from jaxci.system import JaxciError, console, files
from . import factors, replays
from .factors import Factor
from .failure import Failure
from .figures import Metric
from .replays import Scope, TrialPlan
from .search import Verdict

_COLOURS = {"good": "green", "bad": "red", "skipped": "yellow"}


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
    replay: Callable[[TrialPlan, Path], Record]
    """Runs one trial once, and leaves its log in that folder."""
    failure: Failure
    metric: Metric | None
    folder: Path
    repeat: int = 1
    scope: Scope = "tests"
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
        tests = [] if scope == "all" else [case.id for case in self.failure.tests]
        values = sorted(factors.values_of(wanted).items())
        key = files.digest([values, wanted.packages, as_of, scope, tests])
        trial = self.done.setdefault(key, Trial(label, self.folder / key[:12]))
        number = list(self.done).index(key) + 1
        runs_before = len(trial.runs)
        while self._needs_more(trial, max(runs, self.repeat)):
            if console.is_terminal():
                console.show_progress(f"  … {number:>2}  {label}")
            kept = trial.folder / f"run-{len(trial.runs) + 1}"
            if not (kept / RECORD).exists():
                files.remove_tree(kept)
                made = self.replay(replays.plan(wanted, self.failure, scope, as_of), kept)
                # Last, since it says that the run is whole.
                records.write(made, kept / RECORD)
            trial.runs.append(records.read(kept / RECORD))
            if self.failure.judge(trial.runs[0])[0] == "skipped":
                break
        trial.verdict, trial.remark = self._judge(trial, exactly or {})
        if len(trial.runs) > runs_before:
            _show(number, trial, left)
        return trial

    def _needs_more(self, trial: Trial, runs: int) -> bool:
        return len(trial.runs) < runs or bool(self.metric and self.metric.needs_more(trial.runs))

    def _judge(self, trial: Trial, exactly: Mapping[Factor, str]) -> tuple[Verdict, str]:
        got = trial.values if trial.runs[0].packages else {}
        for factor, value in exactly.items():
            if factor.kind == "package" and got.get(factor, value) != value:
                return "skipped", f"the requirements do not allow {factor.name} {value}"
        judged = [self.failure.judge(run) for run in trial.runs]
        if self.metric:
            return self.metric.judge(trial.runs) or ("skipped", judged[0][1])
        verdicts = [verdict for verdict, _ in judged]
        if "good" in verdicts and "bad" in verdicts:
            raise JaxciError(
                f"it is flaky, so nothing is blamed: with {trial.label}, it failed "
                f"{verdicts.count('bad')} of {len(verdicts)} times",
                hint=f"The runs are in {trial.folder}.",
            )
        return next((each for each in judged if each[0] != "skipped"), judged[0])


def _show(number: int, trial: Trial, left: int) -> None:
    details = [trial.remark[:120]] if trial.remark else []
    if len(trial.runs) > 1:
        details.append(f"{len(trial.runs)} runs")
    if left > 1:
        details.append(f"about {console.plural(left - 1, 'trial')} left")
    verdict = console.paint(f"{trial.verdict:<7}", _COLOURS[trial.verdict])
    line = f"  {number:>2}  {verdict}  {trial.label}"
    console.say(f"{line}  ({'; '.join(details)})" if details else line)
