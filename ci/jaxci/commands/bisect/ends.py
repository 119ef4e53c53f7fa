"""Confirms that the bad end fails, and finds a good end that passes."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from jaxci.config import declared
from jaxci.results.record import Record
from jaxci.system import JaxciError
from . import factors
from .figures import RUNS_OF_AN_END
from .history import History
from .replays import Scope
from .trials import Trial, Trials

_DAYS_BACK = (2, 8, 32, 64, 128, 256, 512, 1024, 2048)
_COMMITS_BACK = (1, 4, 16, 64, 256)
_SCOPES: dict[Scope, str] = {
    "tests": "the bad run",
    "files": "the bad run, with the rest of the file",
    "all": "the whole bad run",
}
_ONLY_WHOLE: dict[Scope, str] = {"all": "the bad run"}


@dataclass(frozen=True)
class GoodEnd:
    """What is said to pass: one of the three, or nothing."""

    record: Record | None = None
    commit: str = ""
    moment: datetime | None = None
    is_guess: bool = False
    """If it does not pass, the search goes further back."""


@dataclass(frozen=True)
class EndFinder:
    bad: Record
    trials: Trials
    history: History

    def find(self, given: GoodEnd) -> Record:
        """The bad record, with the values of a trial that has passed."""
        trials = self.trials
        at_bad = self._confirm_bad()
        trial = self._try(given)
        if trial and trial.verdict != "good" and not given.is_guess:
            raise JaxciError(
                f"the good end does not pass: {trial.remark or 'it fails in the same way'}",
                hint="Name an earlier one, or leave out --good to have one looked for.",
            )
        if not trial or trial.verdict != "good":
            trial = self._step_back()
        good = factors.like(self.bad, trial.runs[0])
        if trials.metric:
            at_good = trials.run(good, trial.label, runs=RUNS_OF_AN_END)
            trials.metric = trials.metric.with_ends(at_good.runs, at_bad.runs)
        return good

    def _confirm_bad(self) -> Trial:
        """With as little of the run as it takes. Later trials run as much."""
        trials = self.trials
        scopes = _SCOPES if trials.failure.is_of_pytest else _ONLY_WHOLE
        for scope, label in scopes.items():
            trials.scope = scope
            trial = trials.run(self.bad, label, runs=RUNS_OF_AN_END if trials.metric else 2)
            if trial.verdict == "bad":
                return trial
        if trial.verdict == "good":
            raise JaxciError(
                "the failure did not come again, so nothing is blamed",
                hint="It is flaky, or needs something of the machine that it happened on.",
            )
        raise JaxciError(
            f"here the bad run fails in another way: {trial.remark}",
            hint=f"`nox -s reproduce` shows what differs. Its record is in {trial.folder}.",
        )

    def _try(self, given: GoodEnd) -> Trial | None:
        if given.record:
            label = "the last green run" if given.is_guess else "the good run"
            return self.trials.run(factors.like(self.bad, given.record), label)
        if given.moment:
            return self._as_on(given.moment)
        if not given.commit:
            return None
        # With today's packages if it passes with them, and otherwise with those of its day.
        wanted, label = self._at(given.commit)
        if (trial := self.trials.run(wanted, label)).verdict == "good":
            return trial
        moment = self.history.described(factors.own_commit(self.bad), given.commit, "%cI")
        label += f", with the packages of {moment[:10]}"
        return self.trials.run(factors.unpinned(wanted), label, as_of=moment)

    def _step_back(self) -> Trial:
        dated = self.bad.settings.get(declared.AS_OF.name, {}).get("value", "")
        start = declared.AS_OF.kind.parse(dated) or datetime.fromisoformat(self.bad.started)
        for trial in self._ever_earlier(start):
            if trial.verdict == "good":
                return trial
        hint = "--good names a record, a commit or a date at which it did."
        if new := list(self.history.new_tests):
            hint += f" {new[0]} is new, and may never have passed."
        earliest = (start - timedelta(_DAYS_BACK[-1])).date()
        raise JaxciError(
            f"it did not pass on any day that was tried, back to {earliest}", hint=hint
        )

    def _ever_earlier(self, start: datetime) -> Iterator[Trial]:
        checkout = self.bad.checkout
        if checkout and checkout.changes:
            clean, _ = self._at(checkout.commit)
            yield self.trials.run(clean, "without the uncommitted changes")
        last_bad: int | None = 0
        for days in _DAYS_BACK:
            trial = self._as_on(start - timedelta(days))
            yield trial
            if trial.verdict == "skipped" and last_bad is not None:
                yield from self._days_between(start, last_bad, days)
            last_bad = days if trial.verdict == "bad" else None
        # The packages of a commit's day may be gone, or the commit may need later ones.
        for commit in self.history.ancestors(_COMMITS_BACK):
            yield self.trials.run(*self._at(commit))

    def _days_between(self, start: datetime, bad: int, skipped: int) -> Iterator[Trial]:
        """It may have passed between a day that is bad and one on which it fails otherwise."""
        while skipped - bad > max(skipped // 16, 1):
            middle = (bad + skipped) // 2
            trial = self._as_on(start - timedelta(middle))
            yield trial
            if trial.verdict == "bad":
                bad = middle
            else:
                skipped = middle

    def _at(self, commit: str) -> tuple[Record, str]:
        wanted = factors.with_value(self.bad, factors.own_commit(self.bad), commit)
        return wanted, f"commit {commit[:10]}"

    def _as_on(self, moment: datetime) -> Trial:
        wanted = factors.unpinned(self.bad)
        when = moment.isoformat(timespec="seconds")
        for factor, value in factors.values_of(self.bad).items():
            if factor.kind == "commit":
                commit = self.history.before(factor, factors.commit_in(value), when)
                if commit != value:
                    wanted = factors.with_value(wanted, factor, commit)
        return self.trials.run(wanted, f"everything as on {when[:10]}", as_of=when)
