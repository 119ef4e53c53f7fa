"""Runs pytest until every selected test has a result, starting it again after a crash."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from jaxci.results import cases, coverage
from jaxci.results.cases import Case
from jaxci.results.coverage import Coverage
from jaxci.results.record import PhaseRecord
from jaxci.system import Finished, JaxciError, TestsFailedError
from .monitor import Monitor
from .pytest_runner import PytestCall, PytestRunner

# All passed; and none collected, which is judged over all the phases together.
_GOOD_STATUSES = (0, 5)
_USAGE_ERROR = 4


@dataclass
class PhaseResult:
    name: str = ""
    command: list[str] = field(default_factory=list)
    cases: dict[str, Case] = field(default_factory=dict)
    problems: list[JaxciError] = field(default_factory=list)
    not_run: int = 0
    narrowed: bool = False
    call: PytestCall | None = None
    """The one whose verdict this is."""
    workers: int = 0
    collected: str = ""
    """A digest of the tests that the shards are cut from."""
    workers_disagree: bool = False
    yielded: bool = False
    """The project's own configuration has taken the place of jaxci's workers."""
    stopped: str = ""
    """Why a test or the user ended pytest early."""
    plugin_failed: bool = False
    """A plugin has failed the run, apart from any test."""
    limits_warnings: bool = False
    """Pytest's `max_warnings` is set."""
    unproved: set[str] = field(default_factory=set)
    sequences: list[list[str]] = field(default_factory=list)
    """The tests that each process ran, in order."""
    seeds: list[str] = field(default_factory=list)
    failed_at: dict[str, str] = field(default_factory=dict)
    """The file and line of each failure. Empty after a crash or a timeout."""
    compiled: Counter[str] = field(default_factory=Counter)
    compiling: dict[str, float] = field(default_factory=dict)
    """For each test, the seconds that went into programs which are now cached."""
    coverage: Coverage | None = None
    files: Counter[str] = field(default_factory=Counter)
    """Under `--changed`, how many `ran`, and how many were `carried_over`."""
    imported: set[str] = field(default_factory=set)
    """The wheels that the files which were carried over had imported."""

    @property
    def bad(self) -> list[str]:
        return [case.id for case in self.cases.values() if case.is_bad]

    @property
    def record(self) -> PhaseRecord:
        counts = cases.count(self.cases.values())
        return PhaseRecord(
            self.name, self.workers, counts, self.not_run, self.command, dict(self.files)
        )

    def replace_with(self, other: "PhaseResult") -> None:
        vars(self).update(vars(other))


def run(
    pytest: PytestRunner, call: PytestCall, result: PhaseResult, only: Collection[str] | None = None
) -> PhaseResult:
    """Runs one phase. It fills in `result` as it goes, so that an interrupt loses nothing."""
    losses = 0
    while True:
        watched: list[Monitor] = []
        known = len(result.cases)
        run_once(pytest, call, result, watched, only)
        [monitor] = watched
        losses += monitor.losses
        unfinished = monitor.selected is None or result.not_run
        stopped = result.stopped or 0 < monitor.maxfail <= len(result.bad)
        if not (monitor.losses and unfinished) or stopped or len(result.cases) == known:
            return result
        if losses > pytest.max_crashes:
            message = f"pytest was not started again after {losses} crashes and timeouts"
            result.problems.append(
                TestsFailedError(message, hint="JAXCI_MAX_CRASHES is the limit.")
            )
            return result


def run_once(
    pytest: PytestRunner,
    call: PytestCall,
    result: PhaseResult,
    watched: list[Monitor],
    only: Collection[str] | None = None,
) -> Finished:
    """Adds one pytest's results. Its monitor is in `watched` while it runs."""
    result.call = call
    result.narrowed |= call.folder != call.root
    try:
        finished = pytest.run(call, watched, done=result.cases, only=only)
    finally:
        for monitor in watched:
            _take_in(monitor, call, result)
    [monitor] = watched
    result.problems += (_problem(text, finished) for text in monitor.problems)
    if finished.status not in _GOOD_STATUSES and not _is_explained(finished, monitor):
        result.problems.append(_unexplained(finished, result))
    return finished


def _take_in(monitor: Monitor, call: PytestCall, result: PhaseResult) -> None:
    if monitor.coverage_report:
        measured = coverage.of_report(monitor.coverage_report, call.folder, call.root)
        result.coverage = coverage.combined([result.coverage, measured])
    for case in monitor.cases.values():
        cases.add(result.cases, case)
    result.not_run = max((monitor.selected or 0) - monitor.ran, 0)
    result.narrowed |= monitor.narrowed
    facts = monitor.facts
    result.workers, result.stopped = facts.workers, facts.stopped
    result.collected = result.collected or facts.collected
    result.workers_disagree = len(monitor.selections) > 1 and not monitor.ran
    result.yielded = facts.yielded
    result.plugin_failed |= facts.plugin_failed
    result.limits_warnings |= facts.limits_warnings
    result.unproved |= monitor.unproved
    result.sequences += monitor.sequences
    result.seeds = result.seeds or list(facts.seeds)
    result.failed_at |= monitor.failed_at
    result.compiled.update(monitor.compiled)
    result.compiling |= monitor.compiling


def _problem(text: str, finished: Finished) -> JaxciError:
    message, _, output = text.partition("\n")
    has_not_started = finished.status == _USAGE_ERROR
    return TestsFailedError(message, output=finished.tail if has_not_started else output)


def _is_explained(finished: Finished, monitor: Monitor) -> bool:
    failing = any(case.is_bad for case in monitor.cases.values())
    is_early = monitor.facts.stopped and (failing or monitor.ran < (monitor.selected or 0))
    # 1 is for failed tests, and 2 for stopping early because of them.
    is_failure = failing and finished.status in (1, 2)
    return bool(monitor.losses or monitor.problems or is_failure or is_early)


def _unexplained(finished: Finished, result: PhaseResult) -> JaxciError:
    if finished.status == _USAGE_ERROR:
        return JaxciError("pytest could not start on these arguments", output=finished.tail)
    if result.stopped:
        return TestsFailedError(f"pytest was stopped ({result.stopped})", output=finished.tail)
    hint = ""
    if result.workers_disagree:
        hint = "The tests' names or order differ between processes. `-n 0` uses only one."
    message = f"pytest ended with {finished.ending}, and no test accounts for it"
    return TestsFailedError(message, hint=hint, output=finished.tail)
