"""Runs every phase, and decides whether the whole is green."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from jaxci.results import cases
from jaxci.results.cases import Case
from jaxci.results.record import Claims
from jaxci.system import JaxciError, TestsFailedError, console, files
from . import arguments
from .phase import PhaseResult
from .pytest_command import PytestCall
from .pytest_runner import PytestRunner

RunPhase = Callable[[PytestRunner, PytestCall, PhaseResult], None]
"""A way to run one phase: as one pytest, file by file, or in several processes."""
_AFTER_FREEING = (
    "jaxci freed JAX's programs during the run, which a test that counts traces or compilations "
    "can notice. JAXCI_MEMORY_LIMIT=0 leaves the tests alone."
)


@dataclass(frozen=True)
class SuiteResult:
    phases: Sequence[PhaseResult]
    error: BaseException | None = None
    """What cut the last phase short, such as an interrupt."""
    shard: dict[str, int | str] | None = None
    imported: Mapping[str, bool] = field(default_factory=dict)
    """For each wheel that has something to import, whether a test did."""

    @property
    def cases(self) -> dict[str, Case]:
        merged: dict[str, Case] = {}
        for case in (case for phase in self.phases for case in phase.cases.values()):
            cases.add(merged, case)
        return merged

    @property
    def problems(self) -> list[JaxciError]:
        return [problem for phase in self.phases for problem in phase.problems]

    @property
    def has_run_all(self) -> bool:
        return not any(phase.not_run or phase.problems for phase in self.phases)

    def is_narrowed(self, args: Sequence[str]) -> bool:
        """Whether the user's `args`, or the folder, have chosen only some of the tests."""
        return arguments.parse(args).filters_tests or any(phase.narrowed for phase in self.phases)


def run(pytest: PytestRunner, calls: Sequence[PytestCall], run_phase: RunPhase) -> SuiteResult:
    """Runs each call as a phase, whatever became of the one before it."""
    results: list[PhaseResult] = []
    try:
        for call in calls:
            result = PhaseResult()
            results.append(result)
            with pytest.context.journal.step(call.name) as step:
                try:
                    run_phase(pytest, call, result)
                finally:
                    result.name = call.name
                    result.command = result.command or pytest.argv(call)
                    step.detail = _in_words(result)
                is_over = call is calls[-1] and not pytest.context.journal.dry_run
                is_empty = is_over and not any(each.record.tests["passed"] for each in results)
                if result.has_failed or (is_empty and "would_run" not in result.files):
                    step.outcome = "failed"
    except (Exception, KeyboardInterrupt) as error:
        return SuiteResult(results, error)
    if not (shard := calls[0].shard):
        return SuiteResult(results)
    cut: dict[str, int | str] = {
        "index": shard["index"],
        "count": shard["count"],
        "durations": files.digest(shard["durations"]),
        "collected": files.digest([result.facts.collected for result in results]),
    }
    return SuiteResult(results, shard=cut)


def _in_words(result: PhaseResult) -> str:
    if "would_run" in result.files:
        return f"{console.plural(result.files['would_run'], 'file')} would run"
    words = cases.in_words(result.record.tests | {"not_run": result.not_run})
    if flaky := sum(case.is_flaky for case in result.cases.values()):
        words += f" ({flaky:,} flaky)"
    if result.files:
        carried = sum(bool(case.carried_from) for case in result.cases.values())
        if carried and not result.files["ran"]:
            words += "; nothing had to run"
        else:
            words += f"; {console.plural(result.files['ran'], 'file')} ran"
        if carried:
            words += f", {console.plural(carried, 'test')} carried over"
    if programs := result.compiled.total():
        words += f"; {result.compiled['hits']:,} of {programs:,} programs cached"
    return words


def judge(suite: SuiteResult, args: Sequence[str]) -> None:
    """Raises the reason why the run is not green, if there is one. `args` are the user's."""
    results = suite.phases
    found = suite.cases.values()
    counts = cases.count(found)
    not_run = sum(result.not_run for result in results)
    for problem in suite.problems:
        problem.hint = problem.hint or _import_hint([problem.message])
        raise problem
    reasons = [result.facts.stopped for result in results if result.facts.stopped]
    stopped = f"pytest was stopped ({reasons[0]}): " if reasons else ""
    if bad := {key: counts[key] for key in ("failed", "crashed", "timed_out") if counts[key]}:
        rest = f", and {not_run:,} did not run" if not_run else ""
        total = console.plural(sum(counts.values()) + not_run, "test")
        message = f"{stopped}of {total}, {cases.in_words(bad)}{rest}"
        was_freed = any(result.usage.times_freed for result in results)
        raise TestsFailedError(message, hint=_hint(found) or (_AFTER_FREEING if was_freed else ""))
    if arguments.parse(args).only_lists:
        raise TestsFailedError("pytest was asked to list and not to run, so nothing was tested")
    if not_run:
        raise TestsFailedError(
            f"{stopped}{console.plural(not_run, 'test')} did not run, though selected"
        )
    if not counts["passed"]:
        if cases.KNOWN in counts:
            raise TestsFailedError(f"no test passed ({cases.in_words(counts)})")
        if skipped := [case.message for case in found]:
            raise TestsFailedError(
                f"every test was skipped ({len(skipped):,}), so nothing was tested",
                hint=f"The first one's reason: {skipped[0]}",
            )
        raise TestsFailedError(
            "no tests were selected, so nothing was tested",
            hint="Check what is selected after `--`, or under [tool.jaxci].",
        )


def _hint(results: Collection[Case]) -> str:
    if any("BdbQuit" in case.message for case in results):
        return "Add `--pdb`, which gives the terminal to a breakpoint."
    unexplained = (case for case in results if case.is_bad and not case.diagnosis)
    if lone := next((case.id for case in unexplained if case.passes_alone), None):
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


def judge_imports(
    suite: SuiteResult, own: Collection[str], args: Sequence[str], *, is_part: bool
) -> Claims:
    """Says which wheels were imported. Raises if a whole suite imported none of the `own` ones."""
    imported = [name for name, was in suite.imported.items() if was]
    untouched = sorted(name for name in own if suite.imported.get(name) is False)
    narrowed = is_part or suite.is_narrowed(args)
    if untouched and set(own).isdisjoint(imported) and not narrowed:
        raise TestsFailedError(
            f"the tests passed without importing {' or '.join(untouched)}, so no wheel was tested",
            hint="Import the package by its installed name. For tests of JAX alone, set "
            "`wheels = []` under [tool.jaxci].",
        )
    proved = [f"the tests imported {', '.join(sorted(imported))} from the venv"] if imported else []
    return Claims(proved, [f"the selected tests never imported {name}" for name in untouched])
