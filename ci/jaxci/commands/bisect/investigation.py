"""From the two ends to the culprits, and to a pin that has been tried."""

from dataclasses import dataclass, field

from jaxci.results import tracebacks
from jaxci.results.record import Record
from jaxci.system import JaxciError, console
from . import culprits, factors, search
from .culprits import Culprit
from .ends import EndFinder, GoodEnd
from .factors import Factor
from .failure import Failure
from .history import History
from .search import Verdict
from .trials import Trial, Trials

# Each side of a culprit runs this often, so that a flaky test is unlikely to get one blamed.
_CONFIRMING_RUNS = 3
# A pin can uncover another failure, which is then traced too.
_MOST_ROUNDS = 3
# The pin of a longer run is tried on the failing tests alone.
_WHOLE_RUN_SECONDS = 900
_NAMED = 3
_SUSPECTS = 3


@dataclass
class Investigation:
    trials: Trials
    history: History
    culprits: list[Culprit] = field(default_factory=list)
    pinned: list[tuple[Culprit, str]] = field(default_factory=list)
    """The culprits whose pins have helped, each with its failure in words."""
    notes: list[str] = field(default_factory=list)
    outcome: str = ""
    """What became of the run with the pins."""
    is_green: bool = False

    @property
    def pins(self) -> list[str]:
        return [culprit.pin for culprit, _ in self.pinned]

    def run(self, bad: Record, given: GoodEnd) -> None:
        """It fills in the answer as it goes, so that an error in a later round loses nothing."""
        trials = self.trials
        for _ in range(_MOST_ROUNDS):
            console.say(f"failure: {trials.failure.in_words()}")
            good = EndFinder(bad, trials, self.history).find(given)
            found = self._narrowed(good, bad, self._needed(good, bad))
            self.culprits += found
            if len(found) > 1:
                names = " and ".join(culprit.factor.name for culprit in found)
                self.notes.append(f"{names} fail only together")
            self.notes += self._whose_code_breaks(found)
            if not (after := self._try_pins(good, bad, found)):
                return
            bad = after
            trials.failure = Failure.of(after)
            given = GoodEnd(good, is_guess=True)

    def _needed(self, good: Record, bad: Record) -> list[Factor]:
        """The differences that make the good run bad."""
        every = factors.between(good, bad)
        if not every:
            raise JaxciError(
                "nothing that a record holds differs between a run that passes and one that fails",
                hint="It is flaky, or depends on a file that is ignored or was not saved.",
            )
        old, new = factors.values_of(good), factors.values_of(bad)

        def moved(chosen: list[Factor], left: int) -> tuple[Verdict, list[Factor]]:
            """A package can bring the newer versions of others with it."""
            label = ", ".join(f"{f.name} {f.shown(new.get(f, ''))}" for f in chosen[:_NAMED])
            if len(chosen) > _NAMED:
                label += f" and {len(chosen) - _NAMED} more"
            wanted = _with_bad(good, bad, chosen)
            trial = self.trials.run(wanted, f"the good run with {label}", left=left + 3)
            others = (f for f in every if f.kind == "package" and f not in chosen)
            return trial.verdict, [f for f in others if trial.values.get(f, old[f]) != old[f]]

        candidates = every
        for suspect in self._suspects(every, bad) if every[1:] else ():
            if moved([suspect], 1)[0] == "bad":
                candidates = [suspect]
                break
        while True:
            needed = search.needed(candidates, lambda chosen, left: moved(chosen, left)[0])
            _, brought = moved(needed, 1)
            if not brought:
                return needed
            # Those are to blame in its place if they fail alone, and do not bring it in turn.
            verdict, in_turn = moved(brought, 1)
            if verdict != "bad" or set(needed) & set(in_turn) or brought == candidates:
                return needed
            candidates = brought

    def _suspects(self, every: list[Factor], bad: Record) -> list[Factor]:
        """What is worth a trial by itself: JAX's set, and then the packages in the traceback."""
        failure = self.trials.failure
        names = [*factors.jax_set(bad)[:1], *tracebacks.owners(failure.record, failure.tests)]
        packages = (Factor("package", name) for name in dict.fromkeys(names))
        return [factor for factor in packages if factor in every][:_SUSPECTS]

    def _whose_code_breaks(self, found: list[Culprit]) -> list[str]:
        """A release often breaks another dependency, which is then the one to upgrade."""
        record = self.trials.failure.record
        blamed = {culprit.factor.name for culprit in found if culprit.factor.kind == "package"}
        if blamed.intersection(factors.jax_set(record)):
            blamed.update(factors.jax_set(record))
        owners = tracebacks.owners(record, self.trials.failure.tests)
        caller = next((name for name in owners if name not in blamed), tracebacks.PROJECT)
        if not blamed or caller == tracebacks.PROJECT:
            return []
        return [
            f"the code that breaks is in {caller} {record.packages[caller]}, not in the project"
        ]

    def _narrowed(self, good: Record, bad: Record, needed: list[Factor]) -> list[Culprit]:
        """Each in turn, while the others are at their first bad value, or else at the bad run's."""
        old, new = factors.values_of(good), factors.values_of(bad)
        failing = _with_bad(good, bad, needed)
        found = []
        for factor in needed:
            passing = factors.mixed(failing, good, [factor])
            ends = old.get(factor, ""), new.get(factor, "")
            values, failing = self._walk(factor, *ends, passing, failing)
            found.append(culprits.describe(factor, values, self.history, good, bad))
        return found

    def _walk(
        self, factor: Factor, good: str, bad: str, passing: Record, failing: Record
    ) -> tuple[list[str], Record]:
        """Its last good value, any that were skipped, and its first bad one, with that record."""
        known = {good: passing, bad: failing}

        def record(value: str) -> Record:
            return known.get(value) or factors.with_value(failing, factor, value)

        def attempt(value: str, left: int = 0, runs: int = 1) -> Trial:
            label = f"{factor.name} {factor.shown(value)}"
            exactly = {factor: value}
            return self.trials.run(record(value), label, left=left, runs=runs, exactly=exactly)

        while True:
            values = self.history.between(factor, good, bad)
            low, high = search.first_bad(values, lambda each, left: attempt(each, left + 1).verdict)
            values = values[low : high + 1]
            is_one_commit = factor.kind == "commit" and len(values) == 2 and "+" not in values[1]
            if not (branch := is_one_commit and self.history.merged_branch(factor, values[1])):
                break
            # Of a merge, the fault is in the branch if that is bad by itself.
            good, bad = branch
            if attempt(bad).verdict != "bad" or attempt(good).verdict != "good":
                break
        last_good = attempt(values[0], runs=_CONFIRMING_RUNS)
        first_bad = attempt(values[-1], runs=_CONFIRMING_RUNS)
        if last_good.verdict == "bad" or first_bad.verdict != "bad":
            raise JaxciError(
                f"{factor.name} seemed to matter, and did not when it was tried again",
                hint="Nothing is blamed. `--repeat 3` runs each trial several times.",
            )
        if self.trials.failure.is_absent_from(last_good.runs[0]):
            self.notes.append("the failing test does not exist before that, under its name")
        return values, record(values[-1])

    def _try_pins(self, good: Record, bad: Record, found: list[Culprit]) -> Record | None:
        """Undoes one culprit in the bad run. Returns that run if it then fails in another way."""
        trials = self.trials
        scope = "all" if bad.seconds <= _WHOLE_RUN_SECONDS else trials.scope
        for culprit in sorted(found, key=lambda culprit: culprit.factor.kind != "package"):
            factor, value = culprit.factor, culprit.good
            if factors.values_of(good).get(factor, "") == value:
                wanted = factors.mixed(bad, good, [factor])
            else:
                wanted = factors.with_value(bad, factor, value)
            label = f"the bad run with {culprit.pin}"
            trial = trials.run(wanted, label, scope=scope, exactly={factor: value})
            has_pin = factor.kind != "package" or trial.values.get(factor) == value
            if has_pin and trial.verdict != "bad":
                break
            self.outcome = f"{culprit.pin} does not help: {trial.remark or 'it fails as before'}"
        else:
            return None
        self.pinned.append((culprit, trials.failure.in_words()))
        after = trial.runs[0]
        self.is_green = after.outcome == "passed" or bool(trials.metric and trial.verdict == "good")
        if self.is_green:
            what = "the whole run passes" if scope == "all" else "the failing tests pass"
            self.outcome = f"with that, {what}"
            return None
        self.outcome = f"with that, it fails in another way: {Failure.of(after).in_words()}"
        if factor.kind != "package" or trials.metric:
            return None
        again = factors.like(wanted, after)
        again.failures, again.error, again.command = after.failures, after.error, after.command
        return again


def _with_bad(good: Record, bad: Record, chosen: list[Factor]) -> Record:
    """With every difference, it is the bad run itself, which has been tried."""
    is_all = len(chosen) == len(factors.between(good, bad))
    return bad if is_all else factors.mixed(good, bad, chosen)
