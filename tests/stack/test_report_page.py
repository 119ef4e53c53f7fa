"""The report's page, in a real browser."""

import shlex
from pathlib import Path

import pytest
from msgspec.structs import replace

from jaxci.commands.report import comparison, page, verdict
from jaxci.commands.report.content import Report
from jaxci.results.cases import Case
from jaxci.results.portability import Portability, Site
from jaxci.results.record import Curve, SourceRecord, StepRecord
from jaxci.results.usage import FileUsage, Repeat, Sample, Usage
from support import browser as browsers
from support.records import MARKUP, failing, gate, leave, matrix, passing
from support.running import TEST

pytestmark = pytest.mark.xdist_group("browser")
TAGS = MARKUP.partition("\n")[0]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with browsers.browsing(tmp_path_factory.mktemp("chromium")) as started:
        yield started


def rendered(top, *rows, before=None):
    reached = verdict.of_records(top, [matrix(top / "matrix.json", *rows)])
    earlier = verdict.of_records(before).legs if before else []
    compared = comparison.compare(reached.legs, earlier, lambda *_: [TAGS]) if before else None
    (top / "report.html").write_text(page.render(Report.of(reached, compared)))
    return top / "report.html"


@pytest.fixture(scope="module")
def nightly(tmp_path_factory):
    """Has every section, and markup in each kind of text that a record holds."""
    top, before = tmp_path_factory.mktemp("nightly"), tmp_path_factory.mktemp("before")
    leave(before, TEST, [failing(TAGS)], sources=[SourceRecord(TAGS, "git", "", "a" * 40)])
    results = [
        Case(f"tests/test_a.py::test_[{TAGS}]", "failed", 3.0, MARKUP, MARKUP + "x" * 400),
        Case(
            "tests/test_a.py::test_flaky", "passed", 9.0, earlier=(Case("x", "failed", 0, MARKUP),)
        ),
        *(failing(f"test_{number}") for number in range(6)),
    ]
    steps = [
        StepRecord(TAGS, "passed", 1, False),
        StepRecord("pytest", "failed", 3, False, 1, TAGS),
    ]
    source = SourceRecord(TAGS, "git", "", "b" * 40, url="javascript:document.title='ran'")
    leave(top / "it's", TEST, results, steps=steps, seconds=4, sources=[source], notes=[MARKUP])
    old, new = (Site(name, ("tpu",), TAGS, 4, TAGS, tests=(TAGS,)) for name in ("eig", "schur"))
    leave(before, "test-3.9-cpu", portability=Portability(1, [replace(old, line=3)]))
    found = Portability(9, [old, new, replace(old, line=9, excuse="pinned")])
    samples = [Sample(0, 1 << 28, False), Sample(5, 1 << 30, False), Sample(6, 1 << 29, True)]
    files = {TAGS: FileUsage(1 << 30, 1 << 29, 12, 3.0)}
    usage = Usage(1 << 31, files, [Repeat(TAGS, TAGS, 12, 3.0)], [samples])
    leave(top, "test-3.9-cpu", passing("test_a", "test_b"), portability=found, usage=usage)
    error = {"message": MARKUP, "hint": MARKUP}
    named = {"settings": {"LEG": TAGS, "OTHER": MARKUP}, "project": {"name": TAGS}}
    record = leave(top, "test-3.12-rocm", [], outcome="error", error=error, **named)
    record.with_name("log.txt").write_text(MARKUP)
    loss = Curve(TAGS, TAGS, [1, 2, 3], [3.0, None, 1.0])
    speed = Curve("speed", "1/s", [1, 2, 3], [8.0] * 3, [1, 2, 3], [10.0] * 3)
    leave(top, "perf-transformer-cpu", perf=gate(8.0, [loss, speed]))
    return rendered(top, TEST, "test-3.9-cpu", "test-3.12-tpu", before=before)


def test_it_shows_the_run(browser, nightly):
    browser.open(nightly)
    assert browser.each("h1") == ["✕ Failed"]
    cells = "[...e.cells].map(c => c.querySelector('.score')?.innerText ?? c.innerText)"
    assert browser.each(".grid tr", cells) == [
        ["Python", "cpu", "tpu", "rocm"],
        ["3.9", "2", "", ""],
        ["3.12", "7 failed", "missing", "error"],
    ]
    command = shlex.split(browser.each(".failure[open] .command code")[0])
    assert (command[:4], command[5:]) == (["nox", "-s", "reproduce", "--"], ["--failed"])
    assert Path(command[4]).is_file()
    assert browser.each(".failure[open] pre") == ["the output of test_0"]
    assert browser.each(".slowest code")[0] == "tests/test_a.py::test_flaky"
    assert browser.each("#flaky summary code") == ["tests/test_a.py::test_flaky"]

    box = "e.getBoundingClientRect().toJSON()"
    long, short = browser.each(".lane:has(.failed) i:not(.whole)", box)
    assert long["width"] == pytest.approx(3 * short["width"], abs=1)
    assert long["left"] == pytest.approx(short["right"], abs=1)
    run, baseline = browser.each("#performance figure:last-child g path", box)
    assert run["top"] > baseline["bottom"] + 50, "the slower run is drawn below its baseline"
    assert "-20.0%" in browser.each(".metrics tr.bad")[0]


def test_it_shows_missing_rules_and_memory(browser, nightly):
    browser.open(nightly)
    assert browser.each(".findings li > :first-child") == [
        "schur no rule on tpu new",
        "eig no rule on tpu",
    ]
    assert browser.each("#memory td.figure")[:4] == ["1.0 GiB", "512 MiB", "12", "3.0 s"]
    [freed, line] = browser.each("#memory svg .freed, #memory g path", "e.getBBox().x")
    assert freed > line + 300, "it was freed at the end of the run"


def test_markup_stays_text_and_nothing_is_asked_for(browser, nightly, tmp_path):
    # Without its content security policy, so that this rests on the escaping alone.
    bare = tmp_path / "bare.html"
    bare.write_text(nightly.read_text().replace("Content-Security-Policy", "none", 1))
    for path in (nightly, bare):
        browser.open(path)
        browser.each("details", "e.open = true")
        assert browser.value("document.title") == f"Failed: {TAGS}"
        assert browser.each("img, script, style", "e.tagName") == ["STYLE", "SCRIPT"]
        assert sum(TAGS in shown for shown in browser.each("pre")) == 4
        assert all(browser.each("a", "!!document.getElementById(e.getAttribute('href').slice(1))"))
        asked = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
        assert asked == [path.as_uri()]
        assert browser.seen("Log.entryAdded") + browser.seen("Runtime.exceptionThrown") == []


def test_the_filter_and_the_links_work(browser, nightly):
    browser.open(nightly)
    browser.each("input", "e.focus()")
    browser.call("Input.insertText", text="CPU test_3")
    assert browser.each(".failure:not([hidden]) summary code") == ["tests/test_a.py::test_3"]
    browser.each(".chip.missing", "e.click()")
    assert browser.each(".leg[open] .notice") == ["the matrix expects it, and it left no record"]
    for place, session in ((2, "reproduce"), (1, "bisect")):
        browser.each(f".failure[open] .command:nth-last-child({place}) button", "e.click()")
        selected = browser.value("getSelection().anchorNode.textContent")
        assert selected.count(f" -s {session} -- ") == 1


def test_it_fits_a_phone_and_follows_the_colour_scheme(browser, nightly):
    backgrounds = set()
    for width, scheme in ((360, "dark"), (760, "light"), (1400, "light")):
        browser.open(nightly, width, scheme)
        browser.each("details", "e.open = true")
        assert browser.value("document.documentElement.scrollWidth") <= width
        backgrounds.add(browser.value("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
