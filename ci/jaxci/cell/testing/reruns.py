"""The reasons to start pytest again: a crash, memory, workers, the compilation cache, and retries.

A failure otherwise stands. Only a run of the same tests in the same order can overturn one, unless
the user has asked for retries.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from jaxci.results import portability
from jaxci.results.cases import Case
from jaxci.system import TestsFailedError
from . import arguments
from .phase import PhaseResult
from .pytest_command import PytestCall
from .pytest_runner import PytestRunner

# So few tests are not worth starting workers for.
FEW = 8
# Once this many have failed without the cache too, the others cannot make the run green.
_ENOUGH_FAILURES = 10
_IN_PARTS = (
    "that the tests pass in one pytest: memory ran short, so later tests did not see what earlier "
    "ones left, and plugins judged and reported each part by itself"
)


def run(pytest: PytestRunner, call: PytestCall, result: PhaseResult) -> None:
    """Runs one phase to its verdict.

    A process that a known failure has ended has not made its last checks, or saved its coverage.
    So a pass needs one more run, without such tests.
    """
    # What --lf, --ff, --nf and --sw go by, which the first run changes.
    state = {path: path.read_bytes() for path in _pytest_state(pytest)}
    lost: dict[str, Case] = {}
    try:
        while True:
            _with_second_tries(pytest, replace(call, left_out=list(lost)), state, result)
            more = {case.id: case for case in result.cases.values() if _is_known_loss(case)}
            if result.has_failed or not more.keys() - lost.keys():
                return
            pytest.context.journal.note(
                f"the known failure {min(more)} has ended a pytest, so the other tests run again "
                "without it. `skip = true` would save that time"
            )
            lost |= more
            _restore(pytest, state)
            result.replace_with(PhaseResult())
    finally:
        result.cases |= lost


def _with_second_tries(
    pytest: PytestRunner, call: PytestCall, state: Mapping[Path, bytes], result: PhaseResult
) -> None:
    past_crashes(pytest, call, result)
    has_own_workers = call.are_workers_optional and call.workers and not result.facts.yielded
    if has_own_workers and pytest.monitors[-1].workers_disagree:
        pytest.context.journal.note(
            "the tests' names or order differ between processes, so they run without workers"
        )
        call = replace(call, workers=0)
        result.replace_with(PhaseResult())
        past_crashes(pytest, call, result)
    if arguments.parse(call.args).is_interactive:
        return
    call = replace(call, args=arguments.extended(call.args, *result.facts.seeds))
    uncached = replace(call, compilation_cache=None)
    if blamed := _blame_cache(pytest, call, result):
        _restore(pytest, state)
        _repeat_uncached(pytest, uncached, blamed, result)
    for _ in range(pytest.setup.retries):
        _retry(pytest, uncached, state, result)


def past_crashes(pytest: PytestRunner, call: PytestCall, result: PhaseResult) -> PhaseResult:
    """Runs pytest until every selected test has a result, starting it again after a crash, or
    when it is too near a limit on memory."""
    losses = 0
    while True:
        done, owed = list(result.cases), result.not_run
        result.not_run = 0
        pytest.run(replace(call, done=done), result)
        # A plugin can select other tests the second time.
        result.not_run = max(result.not_run, owed - (len(result.cases) - len(done)))
        monitor = pytest.monitors[-1]
        known_losses = sum(map(_is_known_loss, monitor.result.cases.values()))
        losses += monitor.losses - known_losses
        if known_losses:
            call = replace(call, ignores_coverage_threshold=True)
        is_unfinished = result.not_run or not monitor.selections
        is_stopped = result.facts.stopped or 0 < monitor.result.facts.maxfail <= len(result.bad)
        has_got_further = len(result.cases) > len(done)
        is_full = monitor.result.facts.ran_out_of_room
        if is_stopped or not ((monitor.losses or is_full) and is_unfinished and has_got_further):
            return result
        if is_full:
            result.usage.restarts += 1
            result.unproved.add(_IN_PARTS)
        if losses > pytest.setup.max_crashes:
            message = f"pytest was not started again after {losses} crashes and timeouts"
            hint = "JAXCI_MAX_CRASHES is the limit."
            result.problems.append(TestsFailedError(message, hint=hint))
            return result


def _is_known_loss(case: Case) -> bool:
    return case.is_known and case.outcome in ("crashed", "timed_out")


def _pytest_state(pytest: PytestRunner) -> list[Path]:
    return [path for path in pytest.setup.state.glob("v/cache/*") if path.is_file()]


def _restore(pytest: PytestRunner, state: Mapping[Path, bytes]) -> None:
    for path in _pytest_state(pytest):
        path.unlink()
    for path, content in state.items():
        path.write_bytes(content)


def _blame_cache(pytest: PytestRunner, call: PytestCall, result: PhaseResult) -> list[str]:
    """The failures that could be the cache's doing, as short runs of those tests alone show."""
    suspects = [case.id for case in result.cases.values() if case.with_cache]
    alone = _run_alone(pytest, replace(call, compilation_cache=None), suspects, _ENOUGH_FAILURES)
    passing, dependent = [], []
    for name, again in alone.cases.items():
        if name not in suspects:
            continue
        if not again.is_bad:
            passing.append(name)
            result.cases[name].passes_alone = again.outcome == "passed"
        elif _fails_alike(name, alone, result):
            result.cases[name] = _after(result.cases[name], again)
        else:
            # It fails at another line, so it needs the tests before it, and this has told nothing.
            dependent.append(name)
    before = {earlier for name in dependent for earlier in _before(name, result) or ()}
    blamed = []
    for names, others in ((passing, set()), (dependent, before)):
        # A flaky test, or one that writes the file it has lacked, does not fail that way again.
        control = _run_alone(pytest, replace(call, workers=0), {*names, *others})
        blamed += [name for name in names if _fails_alike(name, control, result)]
    return blamed


def _fails_alike(name: str, again: PhaseResult, first: PhaseResult) -> bool:
    return again.failed_at.get(name) == first.failed_at[name]


def _repeat_uncached(
    pytest: PytestRunner, call: PytestCall, blamed: Collection[str], result: PhaseResult
) -> None:
    """Runs the whole command again, so that its plugins' reports and thresholds are right too."""
    pytest.context.journal.note(
        f"{min(blamed)} may have failed for the compilation cache, so all run again without it"
    )
    if result.facts.workers:
        call = replace(call, sequences=sorted(result.sequences, key=set(blamed).isdisjoint))
    again = past_crashes(pytest, call, PhaseResult())
    for name in result.bad:
        first, latest = result.cases[name], again.cases.get(name)
        is_overturned = name in blamed and _before(name, result) == _before(name, again)
        if latest and (is_overturned or (latest.is_bad and first.with_cache)):
            again.cases[name] = _after(first, latest)
            again.cases[name].passes_alone = latest.is_bad and first.passes_alone
        elif not (latest and latest.is_bad):
            again.cases[name] = first
    again.compiled = result.compiled
    result.replace_with(again)


def _before(name: str, result: PhaseResult) -> Sequence[str] | None:
    """The tests that ran before this one in its process."""
    return next((ran[: ran.index(name)] for ran in result.sequences if name in ran), None)


def _retry(
    pytest: PytestRunner, call: PytestCall, state: Mapping[Path, bytes], result: PhaseResult
) -> None:
    # A file that could not be imported has no tests to try.
    failing = [n for n in result.bad if "::" in n and n not in result.failed_at_teardown]
    if not failing or result.not_run or result.problems:
        return
    again = _run_alone(pytest, call, failing)
    result.problems += again.problems
    result.portability = portability.combined([result.portability, again.portability])
    for name in failing:
        # A test that skips itself the second time has not passed.
        if name in again.cases and again.cases[name].outcome != "skipped":
            result.cases[name] = _after(result.cases[name], again.cases[name])
    if result.facts.judges_the_whole and not result.has_failed:
        _restore(pytest, state)
        _repeat_whole(pytest, call, result)


def _repeat_whole(pytest: PytestRunner, call: PytestCall, result: PhaseResult) -> None:
    """Only a run with no failed test shows what a plugin, or `max_warnings`, makes of it."""
    pytest.context.journal.note(
        "a plugin or max_warnings judges the whole run, so all the tests run again for the verdict"
    )
    whole = past_crashes(pytest, call, PhaseResult())
    for name, retried in result.cases.items():
        if retried.earlier and (latest := whole.cases.get(name)):
            tries = (*retried.earlier, *latest.earlier)
            whole.cases[name] = msgspec.structs.replace(latest, earlier=tries)
    whole.compiled = result.compiled
    result.replace_with(whole)


def _run_alone(
    pytest: PytestRunner, call: PytestCall, names: Collection[str], maxfail: int = 0
) -> PhaseResult:
    if not names:
        return PhaseResult()
    workers = call.workers if len(names) > FEW else 0
    args = arguments.extended(call.args, f"--maxfail={maxfail}")
    call = replace(call, workers=workers, args=args, only=list(names))
    return past_crashes(pytest, call, PhaseResult())


def _after(before: Case, latest: Case) -> Case:
    tries = (*before.earlier, msgspec.structs.replace(before, earlier=()), *latest.earlier)
    return msgspec.structs.replace(latest, earlier=tries)
