"""Runs every phase, and decides whether the whole is green."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from jaxci.results import cases
from jaxci.results.cases import Case
from jaxci.results.record import PhaseRecord
from jaxci.results.recording import Recording
from jaxci.system import console, files
from jaxci.system.errors import TestsFailedError
from jaxci.testing import arguments, reruns
from jaxci.testing.launcher import Launch, Launcher
from jaxci.testing.phase import PhaseResult


@dataclass(frozen=True)
class SuiteResult:
    phases: Sequence[PhaseResult]
    imported: Mapping[str, bool]
    """For each wheel that has something to import, whether a test did."""


def run(
    launcher: Launcher, launches: Sequence[Launch], retries: int, recording: Recording
) -> list[PhaseResult]:
    """A phase runs whatever became of the one before it."""
    results = []
    for launch in launches:
        result = PhaseResult()
        results.append(result)
        with recording.journal.step(launch.name) as step:
            try:
                reruns.run(launcher, launch, retries, result)
            finally:
                for case in result.cases.values():
                    cases.add(recording.cases, case)
                counts = cases.count(result.cases.values())
                recording.record.phases.append(_describe(launcher, launch, result))
                recording.record.unproved += sorted(result.unproved)
                flaky = sum(case.is_flaky for case in result.cases.values())
                step.detail = cases.in_words(counts | {"not_run": result.not_run})
                step.detail += f" ({flaky:,} flaky)" if flaky else ""
                if programs := result.compiled.total():
                    step.detail += f"; {result.compiled['hits']:,} of {programs:,} programs cached"
            is_over = launch is launches[-1] and not recording.journal.dry_run
            is_empty = is_over and not cases.count(recording.cases.values())["passed"]
            if result.bad or result.problems or result.not_run or is_empty:
                step.outcome = "failed"
    if shard := launches[0].shard:
        recording.record.shard = {
            "index": shard.index,
            "count": shard.count,
            "durations": files.digest(shard.durations),
            "collected": files.digest([result.collected for result in results]),
        }
    return results


def _describe(launcher: Launcher, planned: Launch, result: PhaseResult) -> PhaseRecord:
    launch = result.launch or planned
    if result.yielded:
        launch = replace(launch, workers=None)
    command = [str(word) for word in launcher.command(launch).argv]
    counts = cases.count(result.cases.values())
    return PhaseRecord(launch.name, result.workers, counts, result.not_run, command)


def judge(suite: SuiteResult, recording: Recording) -> None:
    results = suite.phases
    counts = cases.count(recording.cases.values())
    not_run = sum(result.not_run for result in results)
    for problem in (problem for result in results for problem in result.problems):
        problem.hint = problem.hint or _import_hint([problem.message])
        raise problem
    stopped = next((f"pytest was stopped ({r.stopped}): " for r in results if r.stopped), "")
    if bad := {key: counts[key] for key in ("failed", "crashed", "timed_out") if counts[key]}:
        rest = f", and {not_run:,} did not run" if not_run else ""
        total = console.plural(sum(counts.values()) + not_run, "test")
        message = f"{stopped}of {total}, {cases.in_words(bad)}{rest}"
        raise TestsFailedError(message, hint=_hint(recording.cases.values()))
    if arguments.parse(recording.record.pytest_args).only_lists:
        raise TestsFailedError("pytest was asked to list and not to run, so nothing was tested")
    if not_run:
        raise TestsFailedError(
            f"{stopped}{console.plural(not_run, 'test')} did not run, though selected"
        )
    if not counts["passed"]:
        if skipped := [case.message for case in recording.cases.values()]:
            raise TestsFailedError(
                f"every test was skipped ({len(skipped):,}), so nothing was tested",
                hint=f"The first one's reason: {skipped[0]}",
            )
        raise TestsFailedError(
            "no tests were selected, so nothing was tested",
            hint="Check what is selected after `--`, or under [tool.jaxci].",
        )


def _hint(results: Collection[Case]) -> str:
    if lone := next((case.id for case in results if case.is_bad and case.passes_alone), None):
        return (
            f"{lone} passes by itself. An earlier test or another file's import may change its "
            "result, or it may be flaky."
        )
    return _import_hint(case.message for case in results)


def _import_hint(messages: Iterable[str]) -> str:
    if any("No module named 'test" in message for message in messages):
        return (
            "The project's folder is not on sys.path, as it is under `python -m pytest`. Add "
            'pythonpath = ["."] to pytest\'s configuration: the wheel is still what gets imported.'
        )
    return ""


def judge_imports(suite: SuiteResult, own: Collection[str], recording: Recording) -> None:
    """`own` are the wheels that the tests are about."""
    imported = [name for name, was in suite.imported.items() if was]
    untouched = sorted(name for name in own if suite.imported.get(name) is False)
    filtered = arguments.parse(recording.record.pytest_args).filters_tests
    narrowed = filtered or any(phase.narrowed for phase in suite.phases)
    if untouched and set(own).isdisjoint(imported) and not narrowed:
        raise TestsFailedError(
            f"the tests passed without importing {' or '.join(untouched)}, so no wheel was tested",
            hint="Import the package by its installed name. For tests of JAX alone, set "
            "`wheels = []` under [tool.jaxci].",
        )
    recording.record.unproved += [f"the selected tests never imported {name}" for name in untouched]
    if imported:
        recording.record.proved.append(
            f"the tests imported {', '.join(sorted(imported))} from the venv"
        )
