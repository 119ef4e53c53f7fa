"""Whole searches, from the two ends to the pin."""

import itertools
import os
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from jaxci.cell.context import Context
from jaxci.commands.bisect import replays, start
from jaxci.commands.bisect.ends import GoodEnd
from jaxci.commands.bisect.failure import Failure
from jaxci.commands.bisect.history import History
from jaxci.commands.reproduce.checkout import Copy
from jaxci.config.settings import values
from jaxci.results import record as records
from jaxci.results.cases import Case
from jaxci.results.record import CommandRecord, SourceRecord, WheelRecord
from jaxci.system import JaxciError
from support.bisecting import FAILS, Search, make_history, run_of
from support.records import gate
from support.running import TEST


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return tmp_path_factory.mktemp("bisect") / "repository"


@pytest.fixture(scope="module")
def commits(repository):
    """0 to 63 in a row. 64 to 66 are a branch from 62, which 67 merges into 63."""
    in_a_row = [[], *([number] for number in range(63))]
    return make_history(repository, [*in_a_row, [62], [64], [65], [63, 66]])


@pytest.fixture
def context(tmp_path):
    environ = {"PATH": os.environ["PATH"], "JAXCI_CACHE_DIR": str(tmp_path / "cache")}
    with Context.open(values.load(home=tmp_path, start=tmp_path, environ=environ)) as opened:
        yield opened


@pytest.fixture
def search(repository, tmp_path, context):
    return Search(repository, tmp_path / "trials", context)


@pytest.fixture
def number(commits):
    return lambda plan: commits.index(plan.record.checkout.commit)


def culprits(answer):
    assert answer["error"] is None
    return [(c["kind"], c["name"], c["good"], c["bad"]) for c in answer["culprits"]]


def test_one_bad_commit_among_64_of_which_some_do_not_build(search, commits, number, capsys):
    def cell(plan):
        if number(plan) in (31, 32, 47):
            return "building demo failed"
        return FAILS if number(plan) >= 41 else None

    answer = search(run_of(commits[63], FAILS), cell, commit=commits[0])
    assert culprits(answer) == [("commit", "demo", commits[40], commits[41])]
    assert "skipped" in [trial["verdict"] for trial in answer["trials"]]
    assert len(answer["trials"]) <= 12
    assert answer["pins"] == [f"git checkout {commits[40][:10]}"]
    said = capsys.readouterr().out
    assert "trials left" in said
    assert f"culprit: demo {commits[41][:10]}, “Commit 41” ({commits[40][:10]} passes)" in said


def test_commits_that_cannot_be_tried_leave_a_range(search, commits, number, capsys):
    broken = Case("tests/test_demo.py", "failed", message="SyntaxError: '(' was never closed")
    results = [None, None, broken, broken, FAILS]
    answer = search(
        run_of(commits[4], FAILS), lambda plan: results[number(plan)], commit=commits[0]
    )
    assert answer["culprits"][0]["untested"] == commits[2:4]
    assert "cannot be told apart" in capsys.readouterr().out


def test_a_command_and_a_commit_on_a_merged_branch(search, commits, number):
    failed = {
        "error": {"message": "python failed (exit status 1)"},
        "command": CommandRecord(["python"], 1, "ImportError: cannot import name 'ANSWER'"),
    }

    def cell(plan):
        return failed | {"outcome": "failed"} if number(plan) >= 65 else {"command": None}

    bad = run_of(commits[67], session=TEST.replace("test", "run"), job="run", **failed)
    assert culprits(search(bad, cell, commit=commits[60])) == [("commit", "demo", *commits[64:66])]


def test_a_commit_of_a_pinned_repository(search, repository, commits):
    def with_jax(commit, *failures):
        run = run_of(commits[0], *failures)
        run.sources.append(SourceRecord("jax", "pinned", "", commit, url=repository.as_uri()))
        return run

    def cell(plan):
        return FAILS if commits.index(plan.record.sources[1].commit) >= 2 else None

    answer = search(with_jax(commits[5], FAILS), cell, record=with_jax(commits[0]))
    assert culprits(answer) == [("commit", "jax", *commits[1:3])]
    assert answer["pins"] == [f"JAX_SRC_REF='{repository.as_uri()}#{commits[1]}'"]


def test_a_commit_and_a_release_that_fail_only_together(search, commits, number):
    def cell(plan):
        return FAILS if number(plan) >= 3 and int(plan.record.packages["helper"]) >= 4 else None

    good = run_of(commits[0], packages={"helper": "1", "other": "1"})
    bad = run_of(commits[5], FAILS, packages={"helper": "6", "other": "2"})
    answer = search(bad, cell, record=good)
    assert culprits(answer) == [("commit", "demo", *commits[2:4]), ("package", "helper", "3", "4")]
    assert (answer["notes"], answer["pins"]) == (
        ["demo and helper fail only together"],
        ["helper<4"],
    )


def test_a_pin_that_uncovers_another_failure(search, commits):
    first, second = (replace(FAILS, message=text) for text in ("KeyError: one", "OSError: two"))

    def cell(plan):
        if plan.record.packages["helper"] == "2":
            return first
        return second if plan.record.packages["other"] == "2" else None

    good = run_of(commits[0], packages={"helper": "1", "other": "1"})
    bad = run_of(commits[0], first, packages={"helper": "2", "other": "2"})
    answer = search(bad, cell, record=good)
    assert (answer["pins"], answer["green_with_pins"]) == (["helper<2", "other<2"], True)


def test_jax_and_jaxlib_move_as_one(search, commits):
    def with_jax(version, *failures):
        packages = {"jax": version, "jaxlib": version}
        wheels = [WheelRecord(name, version, "release", "") for name in packages]
        return run_of(commits[0], *failures, packages=packages, wheels=wheels)

    def cell(plan):
        assert plan.record.packages["jax"] == plan.record.packages["jaxlib"]
        return FAILS if int(plan.record.packages["jax"]) >= 7 else None

    answer = search(with_jax("11", FAILS), cell, record=with_jax("1"))
    assert (culprits(answer), answer["pins"]) == ([("package", "jax", "6", "7")], ["jax<7"])


def test_jax_is_tried_first_and_the_package_that_breaks_is_named(search, commits):
    frames = [f"/venv/lib/python3.12/site-packages/{name}/core.py" for name in ("flax", "jax")]
    output = "".join(f"{frame}:1: in call\n" for frame in frames)
    breaks = replace(FAILS, output=output)

    def at(version, *failures):
        packages = dict.fromkeys(["jax", "jaxlib", "flax", *"abcdefghijklmnop"], version)
        wheels = [WheelRecord(name, version, "release", "") for name in ("jax", "jaxlib")]
        return run_of(commits[0], *failures, packages=packages, wheels=wheels)

    def cell(plan):
        return breaks if plan.record.packages["jax"] == "2" else None

    answer = search(at("2", breaks), cell, record=at("1"))
    assert culprits(answer) == [("package", "jax", "1", "2")]
    assert answer["notes"] == ["the code that breaks is in flax 2, not in the project"]
    assert len(answer["trials"]) <= 4


def test_a_test_that_fails_only_after_another_is_tried_with_its_file(search, commits, number):
    def cell(plan):
        is_alone = plan.only_failed and plan.record.failures == [FAILS]
        return FAILS if number(plan) == 1 and not is_alone else None

    answer = search(run_of(commits[1], FAILS), cell, commit=commits[0])
    assert culprits(answer) == [("commit", "demo", *commits[:2])]
    assert answer["trials"][1]["label"] == "the bad run, with the rest of the file"


@pytest.mark.parametrize("outcome", ["crashed", "timed_out"])
def test_a_test_that_did_not_end(search, commits, number, outcome):
    results = [None, FAILS, None, Case(FAILS.id, outcome)]
    bad = run_of(commits[3], results[3])
    answer = search(bad, lambda plan: results[number(plan)], commit=commits[0])
    assert culprits(answer) == [("commit", "demo", *commits[2:4])]
    assert "skipped" in [trial["verdict"] for trial in answer["trials"]]


def test_uncommitted_changes_need_no_good_end(search, commits, capsys):
    head = commits[3]
    bad = run_of(head, FAILS, changes="digest")
    answer = search(bad, lambda plan: FAILS if plan.record.checkout.changes else None)
    assert answer["culprits"] == [
        {"kind": "commit", "name": "demo", "good": head, "bad": head, "uncommitted": True}
    ]
    assert answer["pins"] == ["git stash --include-untracked"]
    assert "the uncommitted changes to demo" in capsys.readouterr().out


def test_without_a_good_end_it_steps_back_by_days(search, commits, number):
    def cell(plan):
        if number(plan) < 40:
            return "no solution"
        return FAILS if number(plan) >= 50 else None

    answer = search(run_of(commits[63], FAILS), cell)
    assert culprits(answer) == [("commit", "demo", *commits[49:51])]
    assert [(trial["label"][-5:], trial["verdict"]) for trial in answer["trials"][1:5]] == [
        ("03-03", "bad"),
        ("02-25", "bad"),
        ("02-01", "skipped"),
        ("02-13", "good"),
    ]


def test_a_setting(search, commits):
    x64 = {"JAXCI_ENABLE_X64": {"value": "1", "origin": "environment"}}
    bad = run_of(commits[0], FAILS, settings=x64, variables={"JAX_TRACEBACK_FILTERING": "off"})

    def cell(plan):
        return FAILS if "JAXCI_ENABLE_X64" in plan.record.settings else None

    answer = search(bad, cell, record=run_of(commits[0]))
    assert culprits(answer) == [("setting", "JAXCI_ENABLE_X64", "", "1")]
    assert answer["green_with_pins"]


@pytest.mark.parametrize("fails_at", [set(), {0, 1, 4}], ids=["never-again", "now-and-then"])
def test_a_flaky_test_gets_nothing_blamed(search, commits, fails_at, capsys):
    runs = itertools.count()
    bad = run_of(commits[1], FAILS)
    answer = search(bad, lambda _: FAILS if next(runs) in fails_at else None, commit=commits[0])
    assert "nothing is blamed" in answer["error"]
    assert "is flaky" in capsys.readouterr().err
    assert answer["culprits"] == []


def test_a_good_end_that_does_not_pass(search, commits):
    answer = search(run_of(commits[1], FAILS), lambda _: FAILS, commit=commits[0])
    assert "the good end does not pass" in answer["error"]
    assert answer["trials"][-1]["label"].endswith("with the packages of 2026-01-01")


@pytest.mark.parametrize(("noise", "blamed"), [(0.1, [(2, 3)]), (2, [])])
def test_a_slowdown_is_found_unless_the_noise_is_as_large(search, commits, number, noise, blamed):
    error = {"message": "speed is outside the gate"}
    jitter = itertools.cycle([-noise, 0, noise])

    def cell(plan):
        # The third fails the gate too, but by much less than the whole.
        speed = [10, 10, 9.3, 7, 7][number(plan)] + next(jitter)
        if speed >= 9.5:
            return {"perf": gate(speed)}
        return {"perf": gate(speed), "outcome": "failed", "error": error}

    bad = run_of(commits[4], session="perf-a-cpu", job="perf", perf=gate(7), error=error)
    answer = search(bad, cell, commit=commits[0])
    sides = [(commits.index(c["good"]), commits.index(c["bad"])) for c in answer["culprits"]]
    assert sides == blamed
    assert blamed or "varies as much between runs" in answer["error"]


def test_a_trial_names_only_the_failing_files_and_goes_by_the_pins():
    chosen = {"JAXCI_JAX_VERSION": {"value": "0.5", "origin": "environment"}}
    bad = run_of("", FAILS, pytest_args=["tests/test_demo.py", "tests/later.py"], settings=chosen)
    narrow, whole = (replays.plan(bad, Failure.of(bad), scope, "") for scope in ("files", "all"))
    assert narrow.record.pytest_args == [case.id for case in narrow.record.failures]
    assert (narrow.only_failed, narrow.record.settings) == (True, {})
    assert narrow.overrides["JAXCI_RESOLUTION"] == "highest"
    assert (whole.only_failed, whole.record.pytest_args) == (False, bad.pytest_args)


def test_what_good_can_name(repository, commits, context, tmp_path):
    history = History(run_of(commits[9], FAILS), Copy(repository, repository, []), [], context)
    green = run_of(commits[1])
    records.write(run_of(commits[2], FAILS), tmp_path / "night/a/record.json")
    records.write(run_of(commits[3], session="test-3.11-cpu"), tmp_path / "night/b/record.json")
    records.write(green, tmp_path / "night/c/record.json")
    for named, meant in {
        str(tmp_path / "night"): GoodEnd(green),
        "main~2": GoodEnd(commit=commits[62]),
        "2026-06-01T00:00:00Z": GoodEnd(moment=datetime(2026, 6, 1, tzinfo=UTC)),
    }.items():
        assert start.good_end(named, repository, history) == meant
    with pytest.raises(JaxciError, match="is no record, no commit of this repository and no date"):
        start.good_end("yesterday-ish", repository, history)


def test_the_run_to_trace_is_a_red_one_and_of_the_cpu(tmp_path):
    records.write(run_of("green"), tmp_path / "a/record.json")
    records.write(run_of("gpu", FAILS, backend="cuda"), tmp_path / "b/record.json")
    records.write(run_of("cpu", FAILS), tmp_path / "c/record.json")
    assert start.red_run(tmp_path).folder == tmp_path / "c"
    with pytest.raises(JaxciError, match="has no failure to trace: its outcome is passed"):
        start.red_run(tmp_path / "a")
