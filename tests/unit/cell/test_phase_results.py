"""From what the pytests have found to a verdict."""

import json
import time

import pytest

from jaxci.cell.context import Context
from jaxci.cell.testing import device_locks, node, process_results, suite
from jaxci.cell.testing.known_failures import Marker
from jaxci.cell.testing.monitor import Monitor
from jaxci.cell.testing.phase import PhaseResult
from jaxci.cell.testing.process_results import ProcessResult
from jaxci.cell.testing.suite import SuiteResult
from jaxci.config.settings.values import Settings
from jaxci.guest.protocol import SessionFacts
from jaxci.results.cases import Case
from jaxci.system import JaxciError

TEST = "a.py::test"


def phase(outcome=None, message="", output="", **others):
    found = {TEST: Case(TEST, outcome, message=message, output=output)} if outcome else {}
    return PhaseResult(cases=found, **others)


@pytest.mark.parametrize(
    ("result", "args", "said"),
    [
        (phase(), [], "no tests were selected"),
        (phase("skipped"), [], "every test was skipped"),
        (phase("passed", not_run=1), [], "1 test did not run"),
        (phase("crashed", not_run=2), [], "of 3 tests, 1 crashed, and 2 did not run"),
        (phase("passed"), ["--collect-only"], "asked to list"),
        (phase("passed", problems=[JaxciError("a stray import")]), [], "a stray import"),
    ],
)
def test_what_is_not_green(result, args, said):
    with pytest.raises(JaxciError, match=said):
        suite.judge(SuiteResult([result]), args)


def test_only_a_narrowed_selection_may_leave_the_wheel_unimported():
    def judge(*args, narrowed=False, is_part=False):
        result = SuiteResult([phase("passed", narrowed=narrowed)], imported={"demo": False})
        return suite.judge_imports(result, ["demo"], args, is_part=is_part).unproved

    with pytest.raises(JaxciError, match="without importing demo"):
        judge()
    unproved = ["the selected tests never imported demo"]
    assert judge("-k", "one") == judge(narrowed=True) == judge(is_part=True) == unproved


def test_a_later_pytest_hides_nothing_of_an_earlier_one():
    whole = phase("failed", not_run=1, facts=SessionFacts(collected="first"))
    whole.add(phase("passed", not_run=2, facts=SessionFacts(collected="later", stopped="why")))
    assert (whole.bad, whole.not_run) == ([TEST], 3)
    assert whole.facts == SessionFacts(collected="first", stopped="why")


def merged(*phases, ended=()):
    return process_results.merged(
        [ProcessResult(n, tests=each, was_ended=n in ended) for n, each in enumerate(phases)]
    )


@pytest.mark.parametrize(
    ("outcomes", "ended", "outcome", "message"),
    [
        (["passed", "passed"], [], "passed", "why"),
        (["passed", "skipped"], [], "skipped", "why"),
        (["skipped", "failed"], [], "failed", "process 1: why"),
        (["failed", "failed"], [], "failed", "all 2 processes: why"),
        (["failed", "crashed", "crashed"], [], "crashed", "process 1: why"),
        (["timed_out", "failed"], [0], "failed", "process 1: why"),
    ],
)
def test_one_result_from_several_processes(outcomes, ended, outcome, message):
    [case] = merged(*(phase(each, "why") for each in outcomes), ended=ended).cases.values()
    assert (case.outcome, case.message) == (outcome, message)


@pytest.mark.parametrize("other", [phase(not_run=1), phase("timed_out")])
def test_a_test_that_one_process_has_not_finished_has_not_run(other):
    whole = merged(phase("passed"), other, ended=[1])
    assert (whole.cases, whole.not_run) == ({}, 1)


def test_a_process_that_hangs_in_jax_is_waiting_for_another():
    files = ("/venv/site-packages/jax/array.py", "/tests/a.py")
    stuck = [phase("timed_out", output=f'Current thread 1:\n  File "{file}"') for file in files]
    assert merged(*stuck).cases[TEST].message.startswith("process 1: ")


def test_processes_must_collect_the_same_tests():
    results = [ProcessResult(n, tests=phase("passed"), selections={str(n)}) for n in range(2)]
    [problem] = process_results.merged(results).problems
    assert "collected different tests" in problem.message


def test_a_process_is_ended_20_seconds_into_a_test_that_another_has_failed(tmp_path, monkeypatch):
    context = Context(Settings({}, {}, {}), None, None)
    process = node._Process(None, 0, [], tmp_path, context)
    process._monitors.append(Monitor(tmp_path, 0, Marker()))
    monkeypatch.setattr(Monitor, "current", TEST)
    (tmp_path / "1.failed").write_text(json.dumps([TEST]))

    def is_ended_at(now):
        monkeypatch.setattr(time, "monotonic", lambda: now)
        process.poll(["1.failed"])
        return process._result.was_ended

    assert [is_ended_at(now) for now in (100, 119, 121)] == [False, False, True]


def test_a_process_tells_the_others_of_its_failures(tmp_path):
    process = node._Process(None, 1, [], tmp_path, Context(Settings({}, {}, {}), None, None))
    process._monitors.append(monitor := Monitor(tmp_path, 0, Marker()))
    monitor.result.failed_at[TEST] = "a.py:1"
    process.poll([])
    assert json.loads((tmp_path / "1.failed").read_text()) == [TEST]


def test_a_lock_file_that_nobody_holds(tmp_path):
    (tmp_path / "lock").touch()
    said = device_locks.explain_busy(tmp_path / "lock")
    assert said.startswith("No process that is visible from here holds")
