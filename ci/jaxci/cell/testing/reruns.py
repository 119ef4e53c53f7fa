"""The three reasons to run a test again: jaxci's own workers, its compilation cache, and retries.

A failure otherwise stands. Only a run of the same tests in the same order can overturn one, unless
the user has asked for retries.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from jaxci.results.cases import Case
from jaxci.system import TestsFailedError
from . import arguments, phase
from .phase import PhaseResult
from .pytest_runner import PytestCall, PytestRunner

# So few tests are not worth starting workers for.
FEW = 8
# Once this many have failed without the cache too, the others cannot make the run green.
_ENOUGH_FAILURES = 10


def run(pytest: PytestRunner, call: PytestCall, result: PhaseResult) -> None:
    """Runs one phase to its verdict, and fills in `result` as it goes."""
    # What --lf, --ff, --nf and --sw go by, which the first run changes.
    state = {path: path.read_bytes() for path in _pytest_state(pytest)}
    phase.run(pytest, call, result)
    if call.automatic and call.workers and result.workers_disagree and not result.yielded:
        pytest.runner.journal.note(
            "the tests' names or order differ between processes, so they run without workers"
        )
        call = replace(call, workers=0)
        result.replace_with(PhaseResult())
        phase.run(pytest, call, result)
    if arguments.parse(call.args).is_interactive:
        return
    call = replace(call, args=arguments.extended(call.args, *result.seeds))
    if blamed := _blame_cache(pytest, call, result):
        _restore(pytest, state)
        _repeat_uncached(pytest, call, blamed, result)
    for _ in range(pytest.retries):
        _retry(pytest, replace(call, compiled=None), state, result)


def _pytest_state(pytest: PytestRunner) -> list[Path]:
    return [path for path in pytest.state.glob("v/cache/*") if path.is_file()]


def _restore(pytest: PytestRunner, state: Mapping[Path, bytes]) -> None:
    for path in _pytest_state(pytest):
        path.unlink()
    for path, content in state.items():
        path.write_bytes(content)


def _blame_cache(pytest: PytestRunner, call: PytestCall, result: PhaseResult) -> list[str]:
    """The failures that could be the cache's doing, as short runs of those tests alone show."""
    suspects = [case.id for case in result.cases.values() if case.with_cache]
    alone = _run_alone(pytest, replace(call, compiled=None), suspects, _ENOUGH_FAILURES)
    passing = [name for name, case in alone.cases.items() if not case.is_bad and name in suspects]
    # Those that fail at another line need the tests before them, so that has told nothing.
    dependent = []
    for name in (name for name in alone.bad if name in suspects):
        if _fails_alike(name, alone, result):
            result.cases[name] = _after(result.cases[name], alone.cases[name])
        else:
            dependent.append(name)
    for name in passing:
        result.cases[name].passes_alone = alone.cases[name].outcome == "passed"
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
    pytest.runner.journal.note(
        f"{min(blamed)} may have failed for the compilation cache, so all run again without it"
    )
    sequences = sorted(result.sequences, key=set(blamed).isdisjoint) if result.workers else []
    again = phase.run(pytest, replace(call, compiled=None, sequences=sequences), PhaseResult())
    for name in result.bad:
        first, latest = result.cases[name], again.cases.get(name)
        is_overturned = name in blamed and _before(name, result) == _before(name, again)
        if latest and (is_overturned or (latest.is_bad and first.with_cache)):
            again.cases[name] = _after(first, latest)
            again.cases[name].passes_alone = latest.is_bad and first.passes_alone
        elif not (latest and latest.is_bad):
            again.cases[name] = first
    again.compiled, again.compiling = result.compiled, {}
    result.replace_with(again)


def _before(name: str, result: PhaseResult) -> Sequence[str] | None:
    """The tests that ran before this one in its process."""
    return next((ran[: ran.index(name)] for ran in result.sequences if name in ran), None)


def _retry(
    pytest: PytestRunner, call: PytestCall, state: Mapping[Path, bytes], result: PhaseResult
) -> None:
    # A file that could not be imported has no tests to try.
    failing = [name for name in result.bad if "::" in name]
    if not failing or result.not_run or result.problems:
        return
    again = _run_alone(pytest, call, failing)
    result.problems += again.problems
    for name in failing:
        # A test that skips itself the second time has not passed.
        if name in again.cases and again.cases[name].outcome != "skipped":
            result.cases[name] = _after(result.cases[name], again.cases[name])
    if result.bad or result.problems:
        return
    if result.plugin_failed:
        message = "a plugin has failed the run, as pytest-cov does below its threshold"
        result.problems.append(TestsFailedError(message, hint="The log has its reason."))
    elif result.limits_warnings:
        _restore(pytest, state)
        _repeat_whole(pytest, call, result)


def _repeat_whole(pytest: PytestRunner, call: PytestCall, result: PhaseResult) -> None:
    """Pytest counts the warnings of all the tests, and judges them only if none has failed."""
    pytest.runner.journal.note("max_warnings is set, so all the tests run again for the verdict")
    whole = phase.run(pytest, call, PhaseResult())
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
    return phase.run(pytest, replace(call, workers=workers, args=args), PhaseResult(), names)


def _after(before: Case, latest: Case) -> Case:
    tries = (*before.earlier, msgspec.structs.replace(before, earlier=()), *latest.earlier)
    return msgspec.structs.replace(latest, earlier=tries)
