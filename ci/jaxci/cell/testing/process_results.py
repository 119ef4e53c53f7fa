"""One result from those of several processes. A test passes only if it passes in all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from jaxci.results.cases import Case
from jaxci.system import Finished, JaxciError, TestsFailedError
from .phase import PhaseResult

_LOST = ("crashed", "timed_out")
_WORST_FIRST = (*_LOST, "failed")


@dataclass
class ProcessResult:
    rank: int
    finished: Finished | None = None
    tests: PhaseResult = field(default_factory=PhaseResult)
    selections: set[str] = field(default_factory=set)
    was_ended: bool = False
    """jaxci has ended it, because of another."""
    ended_at: float = 0.0


def merged(results: Sequence[ProcessResult]) -> PhaseResult:
    """`results` are in the order in which the processes ended."""
    whole = PhaseResult()
    for name in dict.fromkeys(name for result in results for name in result.tests.cases):
        if case := _merged_case(name, results):
            whole.cases[name] = case
    for result in results:
        whole.add(replace(result.tests, cases={}, problems=_problems(result, len(results))))
    selected = max((_ran(result.tests) + result.tests.not_run for result in results), default=0)
    whole.not_run = max(selected - _ran(whole), 0)
    if len({digest for result in results for digest in result.selections}) > 1:
        message = "the processes collected different tests, or in different orders"
        whole.problems.append(TestsFailedError(message))
    return whole


def named(ranks: Sequence[int], total: int) -> str:
    if len(ranks) == total:
        return f"all {total} processes"
    noun = "process" if len(ranks) == 1 else "processes"
    return f"{noun} {', '.join(map(str, sorted(ranks)))}"


def _ran(result: PhaseResult) -> int:
    return sum("::" in name for name in result.cases)


def _problems(result: ProcessResult, total: int) -> list[JaxciError]:
    if result.was_ended:
        return []
    name = named([result.rank], total)
    return [
        TestsFailedError(f"{name}: {p.message}", output=p.output) for p in result.tests.problems
    ]


def _merged_case(name: str, results: Sequence[ProcessResult]) -> Case | None:
    """None if some processes have no result for it, and no other has failed."""
    # A process that jaxci has ended in this test was waiting, which is no failure of its own.
    own: dict[int, Case] = {}
    waiting: dict[int, Case] = {}
    for result in results:
        if case := result.tests.cases.get(name):
            was_waiting = result.was_ended and case.outcome in _LOST
            (waiting if was_waiting else own)[result.rank] = case
    if bad := {rank: case for rank, case in own.items() if case.has_failed}:
        return _failure(bad, waiting, len(results))
    for case in own.values():
        if case.outcome == "skipped":
            return case
    if len(own) < len(results):
        return None
    return max(own.values(), key=lambda case: case.seconds)


def _failure(bad: Mapping[int, Case], waiting: Mapping[int, Case], total: int) -> Case:
    worst = min(bad.values(), key=lambda case: _WORST_FIRST.index(case.outcome))
    blamed = [rank for rank, case in bad.items() if case.outcome == worst.outcome]
    if worst.outcome == "crashed":
        # JAX aborts the others once the first is gone.
        blamed = blamed[:1]
    elif worst.outcome == "timed_out":
        blamed = _hanging({**{rank: bad[rank] for rank in blamed}, **waiting})
    found = {**bad, **waiting}
    outputs = []
    for rank in sorted(found, key=lambda rank: (rank not in blamed, rank)):
        remark = ", which jaxci then ended" if rank in waiting and rank not in blamed else ""
        outputs.append(f"--- process {rank}{remark} ---\n{found[rank].output}")
    message = f"{named(blamed, total)}: {worst.message}"
    case = Case(worst.id, worst.outcome, worst.seconds, message, "\n".join(outputs), worst.line)
    # A process that was ended has not made its last checks.
    case.is_known = all(each.is_known and each.outcome == "failed" for each in found.values())
    return case


def _hanging(stuck: Mapping[int, Case]) -> list[int]:
    """A process whose innermost frame is JAX's is waiting for one that is elsewhere."""

    def is_in_jax(case: Case) -> bool:
        frames = case.output.partition("Current thread")[2].splitlines()[1:2]
        return any("/site-packages/jax/" in frame for frame in frames)

    return [rank for rank, case in stuck.items() if not is_in_jax(case)] or list(stuck)
