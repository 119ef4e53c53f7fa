"""What a report says beyond its verdict."""

import json
import math
import os
import re
import tracemalloc
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from jaxci.cli import report as session
from jaxci.commands.report import (
    charts,
    comparison,
    markdown,
    merged_junit,
    page,
    report_files,
    suites,
    verdict,
)
from jaxci.commands.report.content import Report
from jaxci.results import junit
from jaxci.results.cases import Case
from jaxci.results.record import Curve, PhaseRecord
from jaxci.system import SettingsError
from support.records import failing, gate, leave, passing
from support.running import TEST, clean_environment

ROCM, TPU = "test-3.12-rocm", "test-3.12-tpu"


def against(now, before):
    reached = verdict.of_records(now)
    earlier = verdict.of_records(before).legs
    return Report.of(reached, comparison.compare(reached.legs, earlier, lambda *_: []))


def ages(report):
    return {finding.id.rpartition("::")[2]: finding.age for finding in report.failures}


def test_a_failure_is_new_only_where_the_earlier_run_can_tell(tmp_path):
    before, now = tmp_path / "before", tmp_path / "now"
    leave(before, TEST, [failing("test_old"), failing("test_mended"), failing("test_spreads")])
    leave(before, TPU, [failing("test_first")], phases=[PhaseRecord("pytest", 1, {}, not_run=9)])
    leave(before, ROCM, packages={"numpy": "2.0", "gone": "1"})
    leave(before, "test-3.13-cpu", [failing("test_hidden")], packages={"numpy": "2.0"})
    leave(now, TEST, [failing("test_old"), failing("test_new"), failing("test_spreads")])
    leave(now, TPU, [failing("test_after_maxfail")])
    leave(now, ROCM, [failing("test_spreads")], packages={"numpy": "2.1", "added": "1"})
    leave(now, "test-3.13-cpu", [], outcome="error")
    leave(now, "test-3.14-cpu", [failing("test_in_a_new_leg")])
    report = against(now, before)
    assert list(ages(report).items()) == [
        ("test_spreads", "new"),
        ("test_new", "new"),
        ("test_after_maxfail", ""),
        ("test_in_a_new_leg", ""),
        ("test_old", "old"),
    ]
    assert [name[17:] for name in report.comparison.fixed] == ["test_mended", "test_first"]
    assert [(c.name, c.before, c.after) for c in report.comparison.changes] == [
        ("added", "", "1"),
        ("gone", "1", ""),
        ("numpy", "2.0", "2.1"),
    ]


def test_a_failure_that_moves_to_another_shard_is_old(tmp_path):
    leave(tmp_path / "before/1", results=[failing("test_x")], shard=(1, 2))
    leave(tmp_path / "before/2", shard=(2, 2))
    for index in (1, 2):
        leave(tmp_path / f"now/{index}", shard=(index, 3))
    leave(tmp_path / "now/3", results=[failing("test_x"), failing("test_y")], shard=(3, 3))
    report = against(tmp_path / "now", tmp_path / "before")
    assert (ages(report), report.comparison.fixed) == ({"test_x": "old", "test_y": "new"}, {})


def test_the_sitrep_and_badges_and_that_no_old_badge_stays(tmp_path, monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    top, output = tmp_path / "records", tmp_path / "output"
    results = [*passing("test_a", "test_b"), failing("test_c"), Case("t.py::t", "skipped")]
    leave(top, TEST, results, project={"name": "demo"})
    leave(top, ROCM, settings={"LEG": "../gfx 950"})
    leave(top, "perf-transformer-cpu", perf=gate(10.0))
    report_files.write(Report.of(verdict.of_records(top)), output)

    def read(name):
        return json.loads((output / name).read_text())

    message = "2/3 jobs | 3/4 tests | 1/1 metrics"
    badge = {"schemaVersion": 1, "label": "demo", "message": message, "color": "yellow"}
    assert read("badge.json") == badge
    sitrep = read("sitrep.json")
    assert [sitrep[f"{key}_tests"] for key in ("total", "passed", "failed")] == [4, 3, 1]
    assert (sitrep["badge_message"], sitrep["badge_color"]) == (message, "yellow")
    assert sitrep["full_result_markdown"] == (output / "summary.md").read_text()
    assert {name[7:-5]: read(name)["color"] for name in sitrep["badges"]} == {
        "cpu": "red",
        "rocm": "brightgreen",
        TEST: "red",
        "gfx-950": "brightgreen",
        "perf-transformer-cpu": "brightgreen",
    }
    (output / "badges/mine.json").write_text("{}")
    report_files.clear(output)
    assert [path.name for path in output.rglob("[!.]*.*")] == ["mine.json"]


def test_bad_input_is_explained_and_leaves_no_green_behind(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", clean_environment())
    monkeypatch.chdir(tmp_path)

    def passes(*args):
        return session.report(SimpleNamespace(name="report", posargs=args), tmp_path, "")

    record = leave(tmp_path / "test-artifacts")
    badge = tmp_path / "test-artifacts/report/badge.json"
    assert passes("--dry-run")
    assert "1 leg passed; tests: 1 passed" in capsys.readouterr().out
    assert not badge.parent.exists()
    assert passes("--against", "none")
    assert "nothing to compare with" in capsys.readouterr().err
    assert "brightgreen" in badge.read_text()
    assert not passes("--expect", "absent.json")
    assert "cannot read absent.json" in capsys.readouterr().err
    assert "brightgreen" not in badge.read_text()
    with pytest.raises(SettingsError, match="DIR: it is empty"):
        passes("")
    with pytest.raises(SettingsError, match="is the folder of a run"):
        passes("--output", str(record.parent))


def test_results_are_streamed_and_the_slowest_keep_their_ids(tmp_path):
    names = ["a.b/c_test.py::Outer::test_x[p::q.r]", "broken_test.py", "//tests:t::Case::test_y"]
    results = [Case(name, "passed", 9 - n) for n, name in enumerate(names)]
    path = leave(tmp_path, results=results).with_name("junit.xml")
    padding = junit.testcase(Case("t.py::test", "skipped", 0, "é" * 2000)) * 4000
    path.write_text(path.read_text().replace("</testsuite>", f"{padding}</testsuite>"))
    reached = verdict.of_records(tmp_path)
    tracemalloc.start()
    try:
        suites.scan(path)
        merged_junit.write(reached, tmp_path / "merged.xml")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 3
    assert len(ElementTree.parse(tmp_path / "merged.xml").findall("*/testcase")) == 4003
    assert [name for _, name, _ in Report.of(reached).slowest] == names


def test_thousands_of_failures_make_a_report_that_can_be_read(tmp_path):
    same = [Case(f"t.py::test_{n}", "failed", 0, "no kernel", "x" * 300) for n in range(3000)]
    leave(tmp_path, results=[*same, Case("z.py::test", "failed", 0, "another", "its own output")])
    report = Report.of(verdict.of_records(tmp_path))
    summary, html = markdown.render(report), page.render(report)
    assert "| 3,000 | no kernel |" in summary
    assert "its own output" in summary
    assert "its own output" in html
    # The first is as much as a comment on a pull request holds.
    assert (len(summary) < 65_536, len(html) < 2_000_000) == (True, True)


@pytest.mark.parametrize(
    "values",
    [
        [0.0],
        [5.0, 5.0, 5.0],
        [-3.0, None, 1e-320, 1e308],
        [1e-300, 1e-299, 1e-299],
        [10.0 * math.exp(-step / 100) for step in range(5000)],
    ],
)
def test_any_curve_fits_its_plot(values):
    plot = charts.plot(Curve("loss", "", list(range(len(values))), values))
    points = [tuple(map(float, p)) for p in re.findall(r"([\d.-]+),([\d.-]+)", plot.lines[0].path)]
    assert 0 < len(points) < 700
    assert all(charts.LEFT <= x <= charts.RIGHT for x, _ in points)
    assert all(charts.TOP <= y <= charts.BOTTOM for _, y in points)
    assert 2 <= len({label for _, label in plot.up}) == len(plot.up) <= 8


def test_a_spike_and_a_gap_stay_in_a_long_curve():
    values = [1.0] * 10_000
    values[7777], values[2000] = 50.0, None
    plot = charts.plot(Curve("loss", "", list(range(10_000)), values))
    assert (plot.lines[0].path.count("M"), len(plot.gaps)) == (2, 1)
    assert f",{float(charts.TOP)}" in plot.lines[0].path
    assert charts.plot(Curve("loss", "", [1], [None])) is None


def test_a_falling_loss_gets_a_logarithmic_scale_and_a_warm_up_does_not():
    steps = list(range(60))
    assert charts.plot(Curve("loss", "", steps, [0.7**step for step in steps])).is_logarithmic
    assert not charts.plot(Curve("speed", "", steps, [0.05, *[20.0] * 59])).is_logarithmic
