"""Confirms that the bad end fails, and finds a good end that passes."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import median

from jaxci.config import declared
from jaxci.results.record import Record
from jaxci.system import JaxciError
from . import factors
from .factors import Factor
from .history import History
from .replays import Scope
from .trials import FlakyError, Trial, Trials

_DAYS_BACK = (2, 8, 32, 64, 128, 256, 512, 1024, 2048)
_COMMITS_BACK = (1, 4, 16, 64, 256)
_RUNS_OF_A_TRAINING = 3
_SCOPES: dict[Scope, str] = {
    "tests": "the bad run",
    "files": "the bad run, with the rest of the file",
    "all": "the whole bad run",
}


@dataclass(frozen=True)
class GoodEnd:
    """What is said to pass: one of the three."""

    record: Record | None = None
    commit: str = ""
    moment: datetime | None = None
    is_guess: bool = False
    """If it does not pass, the search goes further back."""


def confirm_bad(bad: Record, trials: Trials) -> Trial:
    """With as little of the run as it takes. Later trials run as much."""
    is_narrowable = trials.failure.tests and bad.job in ("test", "check")
    for scope in _SCOPES if is_narrowable else ["all"]:
        trials.scope = scope  # type: ignore[assignment]
        label = _SCOPES[trials.scope if is_narrowable else "tests"]
        trial = trials.run(bad, label, runs=_RUNS_OF_A_TRAINING if trials.metric else 2)
        if trial.verdict == "bad":
            return trial
    if trial.verdict == "good":
        raise FlakyError(
            "the failure did not come again, so nothing is blamed",
            hint="It is flaky, or needs something of the machine that it happened on.",
        )
    raise JaxciError(
        f"here the bad run fails in another way: {trial.remark}",
        hint=f"`nox -s reproduce` shows what differs. Its record is in {trial.folder}.",
    )


def find_good(
    bad: Record, at_bad: Trial, given: GoodEnd, trials: Trials, history: History
) -> Record:
    """The bad record, with the values of a trial that has passed."""
    trial = None
    if given.record:
        wanted = factors.mixed(bad, given.record, factors.between(given.record, bad))
        trial = trials.run(wanted, "the last green run" if given.is_guess else "the good run")
    elif given.commit:
        trial = _at_commit(bad, given.commit, trials, history)
    elif given.moment:
        trial = _as_on(given.moment, bad, trials, history)
    if trial and trial.verdict != "good" and not given.is_guess:
        raise JaxciError(
            f"the good end does not pass: {trial.remark or 'it fails in the same way'}",
            hint="Name an earlier one, or leave out --good to have one looked for.",
        )
    if not trial or trial.verdict != "good":
        trial = _step_back(bad, trials, history)
    good = factors.mixed(bad, trial.runs[0], factors.between(trial.runs[0], bad))
    if trials.metric:
        _measure_ends(trials.run(good, trial.label, runs=_RUNS_OF_A_TRAINING), at_bad, trials)
    return good


def _measure_ends(good: Trial, bad: Trial, trials: Trials) -> None:
    low, high = sorted(
        (trials.figures(good), trials.figures(bad)), key=lambda each: median(each or [0])
    )
    if not low or not high or max(low) >= min(high):
        raise FlakyError(
            f"{trials.metric} varies as much between runs as between the two ends",
            hint="Nothing is blamed. Try a quieter machine, or a case with more steps.",
        )
    trials.ends = median(trials.figures(good)), median(trials.figures(bad))


def _own_commit(record: Record) -> Factor:
    return next(factor for factor in factors.values_of(record) if factor.part == "checkout")


def _at_commit(bad: Record, commit: str, trials: Trials, history: History) -> Trial:
    """With today's packages if it passes with them, and otherwise with those of its day."""
    factor = _own_commit(bad)
    wanted = factors.with_value(bad, factor, commit)
    trial = trials.run(wanted, f"commit {commit[:10]}")
    if trial.verdict == "good":
        return trial
    moment = history.described(factor, commit, "%cI")
    label = f"commit {commit[:10]}, with the packages of {moment[:10]}"
    return trials.run(factors.unpinned(wanted), label, as_of=moment)


def _as_on(moment: datetime, bad: Record, trials: Trials, history: History) -> Trial:
    wanted, when = factors.unpinned(bad), moment.isoformat(timespec="seconds")
    for factor, value in factors.values_of(bad).items():
        if factor.kind == "commit":
            commit = history.before(factor, value.partition("+")[0], when)
            wanted = factors.with_value(wanted, factor, commit) if commit != value else wanted
    return trials.run(wanted, f"everything as on {when[:10]}", as_of=when)


def _step_back(bad: Record, trials: Trials, history: History) -> Trial:
    if bad.checkout and bad.checkout.changes:
        clean = factors.with_value(bad, _own_commit(bad), bad.checkout.commit)
        if (trial := trials.run(clean, "without the uncommitted changes")).verdict == "good":
            return trial
    dated = bad.settings.get(declared.AS_OF.name, {}).get("value", "")
    start = declared.AS_OF.kind.parse(dated) or datetime.fromisoformat(bad.started)

    def days_back(days: int) -> Trial:
        return _as_on(start - timedelta(days), bad, trials, history)

    last_bad: int | None = 0
    for days in _DAYS_BACK:
        if (trial := days_back(days)).verdict == "good":
            return trial
        # Where it fails otherwise, it may have passed between then and the last day that was bad.
        near, far = last_bad, days
        while trial.verdict == "skipped" and near is not None and far - near > max(far // 16, 1):
            if (between := days_back(middle := (near + far) // 2)).verdict == "good":
                return between
            near, far = (middle, far) if between.verdict == "bad" else (near, middle)
        last_bad = days if trial.verdict == "bad" else None
    # The packages of a commit's day may be gone, or the commit may need later ones.
    for commit in history.ancestors(_COMMITS_BACK):
        wanted = factors.with_value(bad, _own_commit(bad), commit)
        if (trial := trials.run(wanted, f"commit {commit[:10]}")).verdict == "good":
            return trial
    new = (
        f" {next(iter(history.new_tests))} is new, and may never have passed."
        if history.new_tests
        else ""
    )
    raise JaxciError(
        f"it did not pass on any day that was tried, back to {(start - timedelta(days)).date()}",
        hint=f"--good names a record, a commit or a date at which it did.{new}",
    )
