"""One verdict over many records. Nothing is green that has not been shown to have passed."""

import json
import shutil
from xml.etree import ElementTree

import msgspec
import pytest

from jaxci.commands.report import findings, report_files, verdict
from jaxci.commands.report.content import Report
from jaxci.results.cases import Case
from jaxci.results.record import SourceRecord, WheelRecord
from support.records import failing, gate, leave, matrix, passing
from support.running import BUILD, TEST

ROCM = "test-3.12-rocm"
WHEEL = WheelRecord("demo", "1.0", "source", "a" * 64, "demo-1.0-py3-none-any.whl")
LATER = "2026-03-02T02:00:00+00:00"


@pytest.fixture(autouse=True)
def no_step_summary(monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


def judge(top, *rows):
    """Also checks that every file of the report agrees with the verdict."""
    reached = verdict.of_records(top, [matrix(top / "matrix.json", *rows)] if rows else [])
    output = top / "report"
    report_files.write(Report.of(reached), output)
    merged = ElementTree.parse(output / "junit.xml").getroot()
    wrong = len(merged.findall("*/*/failure")) + len(merged.findall("*/*/error"))
    assert int(merged.get("failures")) + int(merged.get("errors")) == wrong
    assert int(merged.get("tests")) == len(merged.findall("*/testcase"))
    assert {
        not wrong,
        json.loads((output / "badge.json").read_text())["color"] == "brightgreen",
        json.loads((output / "sitrep.json").read_text())["outcome"] == "passed",
        (output / "summary.md").read_text().startswith("## ✅"),
        "<title>Passed" in (output / "report.html").read_text(),
    } == {reached.passed}
    return reached


def states(reached):
    return {leg.name: leg.state for leg in reached.legs}


def test_only_tests_count_as_tests(tmp_path):
    leave(tmp_path, BUILD, wheels=[WHEEL])
    leave(tmp_path, "check-3.12-rocm", passing("test_compiles"))
    leave(tmp_path, "install-3.12-cpu")
    leave(tmp_path, "bazel-3.12-cpu", job="bazel-build")
    reached = judge(tmp_path)
    assert (reached.passed, reached.bad) == (False, [])
    assert reached.headline == "no leg ran a test, so nothing was tested"

    assert states(judge(tmp_path, TEST, ROCM))[TEST] == "missing"
    leave(tmp_path, TEST, passing("test_one", "test_two"))
    reached = judge(tmp_path, TEST, BUILD)
    assert (reached.passed, reached.tests["passed"]) == (True, 2)
    assert "not in the matrix, and counted all the same: bazel-3.12-cpu, " in reached.warnings[0]
    assert judge(tmp_path, (TEST, {"LEG": "x"})).bad[0].reason.endswith("with JAXCI_LEG=x")


@pytest.mark.parametrize(
    ("session", "fields", "state", "reason"),
    [
        (ROCM, {"results": []}, "empty", "no test ran"),
        (ROCM, {"results": [Case("t.py::t", "skipped")]}, "empty", "every test was skipped"),
        (ROCM, {"results": [failing("test_x", outcome="crashed")]}, "failed", "1 crashed"),
        (ROCM, {"results": [failing("test_x")], "outcome": "passed"}, "failed", "did not"),
        (ROCM, {"outcome": "interrupted"}, "interrupted", "no cause"),
        (ROCM, {"outcome": "error", "error": {"message": "no GPU"}}, "error", "no GPU"),
        (BUILD, {}, "empty", "no wheel"),
        ("images-cpu-amd64", {}, "empty", "no image"),
        ("perf-transformer-cpu", {}, "empty", "no metric"),
        ("perf-transformer-cpu", {"perf": gate(8.0)}, "failed", "speed is outside"),
    ],
)
def test_one_leg_spoils_the_verdict(tmp_path, session, fields, state, reason):
    leave(tmp_path)
    leave(tmp_path, session, **fields)
    reached = judge(tmp_path)
    assert (reached.passed, states(reached)) == (False, {TEST: "passed", session: state})
    assert reason in reached.bad[0].reason


@pytest.mark.parametrize(
    "content", [None, "", '{"schema": 1, "sess', "[]", '{"schema": 2, "session": "x"}']
)
def test_a_lost_or_damaged_record_is_a_leg_that_did_not_pass(tmp_path, content):
    leave(tmp_path)
    path = leave(tmp_path / "job", ROCM)
    path.unlink() if content is None else path.write_text(content)
    assert states(judge(tmp_path)) == {TEST: "passed", f"job/{ROCM}": "unreadable"}
    # Its backend is not known, so it might have been this one.
    assert json.loads((tmp_path / "report/badges/cpu.json").read_text())["color"] == "yellow"


def test_no_records_and_no_matrix_are_not_green(tmp_path):
    assert "holds no record" in judge(tmp_path).headline
    assert "does not exist" in judge(tmp_path / "absent").headline
    leave(tmp_path)
    for content, words in (('{"include": []}', "no rows"), ('{"include": [{}]}', "`session`")):
        (tmp_path / "matrix.json").write_text(content)
        reached = verdict.of_records(tmp_path, [tmp_path / "matrix.json"])
        assert (reached.passed, words in reached.headline) == (False, True)


def test_the_least_record_is_enough(tmp_path):
    least = {"schema": 1, "session": TEST, "outcome": "passed", "tests": {"passed": 3}}
    (tmp_path / "record.json").write_text(json.dumps(least))
    reached = judge(tmp_path, TEST)
    assert (reached.passed, reached.tests["passed"]) == (True, 3)
    assert "cannot read junit.xml" in reached.warnings[0]


def test_a_junit_file_can_speak_against_its_record_and_a_damaged_one_is_left_out(tmp_path):
    results = leave(tmp_path).with_name("junit.xml")
    other = leave(tmp_path, ROCM, [failing("test_x")]).with_name("junit.xml")
    shutil.copy(other, results)
    other.write_bytes(other.read_bytes()[:-30])
    reached = judge(tmp_path)
    assert states(reached) == {TEST: "inconsistent", ROCM: "failed"}
    assert "junit.xml is damaged" in reached.warnings[0]
    merged = ElementTree.parse(tmp_path / "report/junit.xml")
    assert merged.find(f"*[@name='{ROCM}']/*/failure").text == "the output of test_x"


def test_a_record_meets_one_row(tmp_path):
    rows = [TEST, (TEST, {"ENABLE_X64": "true"})]
    leave(tmp_path / "a", settings={"ENABLE_X64": "1"})
    assert [leg.reason for leg in judge(tmp_path, *rows).bad] == [
        "the matrix expects it, and it left no record"
    ]
    shutil.copytree(tmp_path / "a", tmp_path / "downloaded twice")
    assert not judge(tmp_path, *rows).passed
    leave(tmp_path / "b", settings={"ENABLE_X64": "0"})
    assert judge(tmp_path, *rows, *rows).passed
    assert not judge(tmp_path, (TEST, {"ROCM_VERSION": "6.4"})).passed


def test_a_row_with_a_leg_is_met_by_that_leg_alone(tmp_path):
    leave(tmp_path / "a", settings={"LEG": "v5e"})
    leave(tmp_path, "perf-transformer-cpu", perf=gate(10.0), settings={"LEG": "speed"})
    rows = [(TEST, {"LEG": "v5e"}), ("perf", {"LEG": "speed"})]
    assert judge(tmp_path, *rows).passed
    reached = judge(tmp_path, *rows, (TEST, {"LEG": "v6e"}), ("images", {"LEG": "speed"}))
    assert sorted(leg.name for leg in reached.bad) == ["speed", "v6e"]


def test_the_last_attempt_of_a_leg_counts(tmp_path):
    named = {"settings": {"LEG": "cpu"}}
    leave(tmp_path / "z", results=[failing("test_x")], **named)
    leave(tmp_path / "y", results=passing("test_x"), **named)
    assert not judge(tmp_path).passed, "in the same second, the failure wins"
    leave(tmp_path / "y", results=passing("test_x"), started=LATER, pytest_args=["-kx"], **named)
    details = [leg.detail for leg in judge(tmp_path).legs]
    assert details == ["1 passed, with -kx", "1 failed"], "a narrower run repeats nothing"

    leave(tmp_path / "y", results=passing("test_x"), started=LATER, **named)
    reached = judge(tmp_path, (TEST, {"LEG": "cpu"}))
    assert (reached.passed, reached.tests["passed"], len(reached.legs[0].earlier)) == (True, 1, 1)
    assert [found.id for found in findings.flaky(reached.legs)] == ["tests/test_a.py::test_x"]

    leave(tmp_path / "x", outcome="interrupted", started="2026-03-02T01:30:00-01:00", **named)
    assert states(judge(tmp_path)) == {"cpu": "interrupted"}


def test_without_a_leg_a_later_pass_hides_nothing(tmp_path):
    leave(tmp_path / "h100", results=[failing("test_x")])
    leave(tmp_path / "l4", started=LATER)
    assert states(judge(tmp_path)) == {f"{TEST} (h100)": "failed", f"{TEST} (l4)": "passed"}


def test_every_shard_must_be_there(tmp_path):
    for index in (1, 3):
        places = {"ARTIFACTS_DIR": f"/shard{index}", "LEG": "array"}
        leave(tmp_path / str(index), shard=(index, 3), settings=places)
    row = (TEST, {"LEG": "array"})
    assert states(judge(tmp_path, row)) == {
        "array shard 1/3": "passed",
        "array shard 2/3": "missing",
        "array shard 3/3": "passed",
    }
    assert len(judge(tmp_path, row, (TEST, {"LEG": "two", "SHARD": "2/3"})).bad) == 1

    leave(tmp_path / "2", shard=(2, 3), settings={"ENABLE_X64": "1"})
    assert "differs from that in JAXCI_ENABLE_X64" in judge(tmp_path).bad[0].reason
    leave(tmp_path / "2", shard=(2, 3), pytest_args=["--basetemp", "/2"])
    reached = judge(tmp_path, row)
    assert (reached.passed, reached.tests["passed"]) == (True, 3)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"shard": {"index": 2, "count": 2, "durations": "other"}}, "file of durations"),
        ({"sources": [SourceRecord("demo", "git", "edited")]}, "the sources of demo"),
        ({"wheels": [WheelRecord("jaxlib", "0.9", "release", "")]}, "the jaxlib wheel"),
        (
            {"test_env": {"JAX_ENABLE_X64": "1", "CUDA_VISIBLE_DEVICES": "1"}},
            "in JAX_ENABLE_X64, so",
        ),
        ({"test_env": {"PYTEST_ADDOPTS": "--runslow"}}, "in PYTEST_ADDOPTS"),
        ({"packages": {"numpy": "2.0"}}, "the version of numpy"),
        ({}, "1 test ran in more than one shard"),
    ],
)
def test_shards_must_be_cut_from_one_suite(tmp_path, change, reason):
    leave(tmp_path / "1", results=passing("test_a", "test_b"), shard=(1, 2))
    path = leave(
        tmp_path / "2", results=passing("test_c", "test_b")[: 2 - len(change)], shard=(2, 2)
    )
    path.write_bytes(msgspec.json.encode(json.loads(path.read_text()) | change))
    reached = judge(tmp_path)
    assert [leg.state for leg in reached.legs] == ["inconsistent"] * 2
    assert reason in reached.legs[0].reason


def test_sets_of_shards_on_two_runners_are_each_whole(tmp_path):
    for runner, index in (("l4", 1), ("l4", 2), ("h100", 1)):
        leave(
            tmp_path / f"{runner}-{index}", shard=(index, 2), settings={"LEG": f"{runner}-{index}"}
        )
    assert "shard 1 has 2 records, and shard 2 has 1" in judge(tmp_path).bad[0].reason
    leave(tmp_path / "last", shard=(2, 2), settings={"LEG": "h100-2"})
    assert judge(tmp_path).passed


def test_legs_of_different_commits_are_pointed_out(tmp_path):
    for session, commit in ((TEST, "a" * 40), (ROCM, "b" * 40)):
        leave(tmp_path, session, sources=[SourceRecord("demo", "git", commit, commit)])
    assert "2 different commits of demo" in judge(tmp_path).warnings[0]


def test_legs_of_one_session_are_named_by_what_differs(tmp_path):
    for folder, x64, jax in (("a", "0", "0.11.0"), ("b", "1", "0.11.0"), ("c", "0", "0.10.2")):
        leave(tmp_path / folder, settings={"ENABLE_X64": x64}, packages={"jax": jax})
    assert [leg.name.removeprefix(TEST) for leg in judge(tmp_path).legs] == [
        " (jax 0.10.2, JAXCI_ENABLE_X64=0)",
        " (jax 0.11.0, JAXCI_ENABLE_X64=0)",
        " (jax 0.11.0, JAXCI_ENABLE_X64=1)",
    ]


def test_a_numpy_assertion_is_told_by_its_first_real_line(tmp_path):
    message = "AssertionError: \nNot equal to tolerance rtol=1e-07, atol=0\n\nMismatched: 1 / 3"
    leave(tmp_path, results=[failing("test_close", message)])
    [finding] = Report.of(judge(tmp_path)).failures
    assert finding.cause == "AssertionError: Not equal to tolerance rtol=1e-07, atol=0"
