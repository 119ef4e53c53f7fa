"""From the two ends to the culprits, and to a pin that has been tried."""

from dataclasses import dataclass, field

from jaxci.results.record import Record
from jaxci.system import JaxciError, console
from . import culprits as describing, ends, factors, search
from .culprits import Culprit
from .ends import GoodEnd
from .factors import Factor
from .failure import Failure
from .history import History
from .search import Verdict
from .trials import Trials

# Each side of a culprit runs this often, so that a flaky test is unlikely to get one blamed.
_CONFIRMING_RUNS = 3
# A pin can uncover another failure, which is then traced too.
_MOST_ROUNDS = 3
# The pin of a longer run is tried on the failing tests alone.
_WHOLE_RUN_SECONDS = 900
_NAMED = 3


@dataclass
class Investigation:
    trials: Trials
    history: History
    culprits: list[Culprit] = field(default_factory=list)
    pins: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    outcome: str = ""
    """What became of the run with the pins."""
    is_green: bool = False

    def run(self, bad: Record, given: GoodEnd) -> None:
        """It fills in the answer as it goes, so that an error in a later round loses nothing."""
        trials = self.trials
        for _ in range(_MOST_ROUNDS):
            console.say(f"failure: {trials.failure.in_words()}")
            good = ends.find_good(bad, ends.confirm_bad(bad, trials), given, trials, self.history)
            found = self._narrowed(good, bad, self._needed(good, bad))
            self.culprits += found
            if found[1:]:
                names = " and ".join(culprit.factor.name for culprit in found)
                self.notes.append(f"{names} fail only together")
            if not (after := self._try_pin(good, bad, found)):
                return
            bad, trials.failure = after, Failure.of(after)
            given = GoodEnd(good, is_guess=True)

    def _needed(self, good: Record, bad: Record) -> list[Factor]:
        """The differences that make the good run bad."""
        candidates = every = factors.between(good, bad)
        if not every:
            raise JaxciError(
                "nothing that a record holds differs between a run that passes and one that fails",
                hint="It is flaky, or depends on a file that is ignored or was not saved.",
            )
        old, new = factors.values_of(good), factors.values_of(bad)

        def moved(chosen: list[Factor], left: int) -> tuple[Verdict, list[Factor]]:
            """A package can bring the newer versions of others with it."""
            names = [f"{f.name} {factors.shown(f, new.get(f, ''))}" for f in chosen[:_NAMED]]
            more = f" and {len(chosen) - _NAMED} more" if chosen[_NAMED:] else ""
            wanted = bad if len(chosen) == len(every) else factors.mixed(good, bad, chosen)
            trial = self.trials.run(
                wanted, f"the good run with {', '.join(names)}{more}", left=left + 3
            )
            others = (f for f in every if f.kind == "package" and f not in chosen)
            return trial.verdict, [f for f in others if trial.values.get(f, old[f]) != old[f]]

        while True:
            needed = search.needed(candidates, lambda chosen, left: moved(chosen, left)[0])
            brought = moved(needed, 1)[1]
            verdict, in_turn = moved(brought, 1) if brought else ("good", [])
            if verdict != "bad" or not {*needed}.isdisjoint(in_turn) or brought == candidates:
                return needed
            candidates = brought

    def _narrowed(self, good: Record, bad: Record, needed: list[Factor]) -> list[Culprit]:
        """Each in turn, while the others are at their first bad value, or else at the bad run's."""
        old, new = factors.values_of(good), factors.values_of(bad)
        failing = (
            bad
            if len(needed) == len(factors.between(good, bad))
            else factors.mixed(good, bad, needed)
        )
        found = []
        for factor in needed:
            ends_of = {
                old.get(factor, ""): factors.mixed(failing, good, [factor]),
                new.get(factor, ""): failing,
            }
            values, at_bad = self._walk(factor, ends_of, old.get(factor, ""), new.get(factor, ""))
            found.append(describing.culprit(factor, values, self.history, good, bad))
            failing = at_bad
        return found

    def _walk(
        self, factor: Factor, known: dict[str, Record], good: str, bad: str
    ) -> tuple[list[str], Record]:
        """Its last good value, any that were skipped, and its first bad one, with that record."""
        base = known[bad]

        def record(value: str) -> Record:
            return known.get(value) or factors.with_value(base, factor, value)

        def judge(value: str, left: int = 0, runs: int = 1) -> Verdict:
            label = f"{factor.name} {factors.shown(factor, value)}"
            exactly = {factor: value}
            return self.trials.run(
                record(value), label, left=left, runs=runs, exactly=exactly
            ).verdict

        while True:
            values = self.history.between(factor, good, bad)
            low, high = search.first_bad(values, lambda value, left: judge(value, left + 1))
            values = values[low : high + 1]
            is_one_commit = factor.kind == "commit" and len(values) == 2 and "+" not in values[1]
            parents = (
                self.history.described(factor, values[1], "%P").split() if is_one_commit else []
            )
            # Of a merge, the fault is in the branch if that is bad by itself.
            fork = self.history.fork_of(factor, *parents[:2]) if parents[1:] else ""
            if not fork or judge(parents[1]) != "bad" or judge(fork) != "good":
                break
            good, bad = fork, parents[1]
        sides = [judge(value, runs=_CONFIRMING_RUNS) for value in (values[0], values[-1])]
        if sides[0] == "bad" or sides[1] != "bad":
            raise JaxciError(
                f"{factor.name} seemed to matter, and did not when it was tried again",
                hint="Nothing is blamed. `--repeat 3` runs each trial several times.",
            )
        last_good = self.trials.run(record(values[0]), "")
        if self.trials.failure.is_absent_from(last_good.runs[0]):
            self.notes.append("the failing test does not exist before that, under its name")
        return values, record(values[-1])

    def _try_pin(self, good: Record, bad: Record, found: list[Culprit]) -> Record | None:
        """Undoes one culprit in the bad run. Returns that run if it then fails in another way."""
        is_whole = bad.seconds <= _WHOLE_RUN_SECONDS
        for culprit in sorted(found, key=lambda culprit: culprit.factor.kind != "package"):
            factor = culprit.factor
            if factors.values_of(good).get(factor, "") == culprit.good:
                wanted = factors.mixed(bad, good, [factor])
            else:
                wanted = factors.with_value(bad, factor, culprit.good)
            scope = "all" if is_whole else self.trials.scope
            trial = self.trials.run(
                wanted,
                f"the bad run with {culprit.pin}",
                scope=scope,
                exactly={factor: culprit.good},
            )
            after = trial.runs[0]
            has_pin = trial.values.get(factor) == culprit.good or factor.kind != "package"
            if trial.verdict == "bad" or not has_pin:
                self.outcome = (
                    f"{culprit.pin} does not help: {trial.remark or 'it fails as before'}"
                )
                continue
            self.pins.append(culprit.pin)
            self.is_green = after.outcome == "passed" or (
                bool(self.trials.metric) and trial.verdict == "good"
            )
            if self.is_green:
                what = "the whole run passes" if scope == "all" else "the failing tests pass"
                self.outcome = f"with that, {what}"
                return None
            self.outcome = f"with that, it fails in another way: {Failure.of(after).in_words()}"
            if factor.kind != "package" or self.trials.metric:
                return None
            again = factors.mixed(wanted, after, factors.between(after, wanted))
            again.failures, again.error, again.command = after.failures, after.error, after.command
            return again
        return None
