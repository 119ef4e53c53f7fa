from datetime import date
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from jaxci.cell.bazel import testlogs
from jaxci.cell.testing import known_failures
from jaxci.cell.testing.bazel_plan import BazelPhasePlan, with_known_failures
from jaxci.config.projects import discovery, profiles
from jaxci.config.projects.project import KnownFailure
from jaxci.guest.id_patterns import IdPatterns
from jaxci.results.cases import Case
from jaxci.system import ProjectError, tables

TODAY = date(2030, 6, 1)
ENTRY = KnownFailure("t/a.py", "a fault", TODAY)
TOML = '[[tool.jaxci.known-failure]]\ntests = "t"\nreason = "a fault"\nuntil = 2030-06-01\n'


def plan(*entries, jax="0.12.1.dev20270101", **options):
    return known_failures.plan(entries, "rocm", ["AMD Instinct MI300X"], jax, TODAY, **options)


@pytest.mark.parametrize(
    ("pattern", "covered", "others"),
    [
        ("t", ["t/a.py::x", "t/u/b.py"], ["tt/a.py::x", "u/t/a.py::x"]),
        ("t/a.py", ["t/a.py", "t/a.py::C::x[1]"], ["t/a.pyi::x"]),
        ("t/a.py::*", ["t/a.py", "t/a.py::x"], ["t/b.py::x"]),
        ("t/a.py::x", ["t/a.py::x", "t/a.py::x[a/b]"], ["t/a.py", "t/a.py::xy"]),
        ("t/a.py::x[1]", ["t/a.py::x[1]"], ["t/a.py::x1", "t/a.py::x[12]"]),
        ("t/a.py::x*", ["t/a.py::xy[1]"], ["t/a.py"]),
        ("*[f64*]", ["t/a.py::x[f64-2]"], ["t/a.py::f", "t/a.py::x[f32]"]),
        (r"t/a.py::x[\*]", ["t/a.py::x[*]"], ["t/a.py::x[+]"]),
        ("//t:a", ["//t:a", "//t:a::C::x"], ["//t:ab"]),
    ],
)
def test_what_a_pattern_covers(pattern, covered, others):
    patterns = IdPatterns([pattern])
    assert [test for test in covered + others if patterns.covering(test)] == covered


@pytest.mark.parametrize(
    ("changes", "applies"),
    [
        ({}, True),
        ({"until": date(2030, 5, 31)}, False),
        ({"backend": ["cuda", "rocm"]}, True),
        ({"backend": "cuda"}, False),
        ({"device": "mi300"}, True),
        ({"device": "MI250"}, False),
        ({"jax": ">=0.12.1"}, True),
        ({"jax": "<0.12.1"}, False),
        ({"tests": "./t/a.py"}, True),
        ({"skip": True}, False),
    ],
)
def test_when_an_entry_excuses(changes, applies):
    assert plan(replace(ENTRY, **changes)).excused == ["t/a.py"] * applies


def test_an_unknown_jax_is_in_no_range():
    assert plan(replace(ENTRY, jax=">0"), jax="").excused == []


def test_an_expired_entry_skips_nothing_and_names_its_date():
    known = plan(replace(ENTRY, skip=True, until=date(2020, 1, 1)))
    assert known.skipped == []
    [result] = known_failures.results(known, [Case("t/a.py::x", "failed")], is_part=False)
    assert (result.state, "2020-01-01" in result.in_words) == ("expired", True)


def test_each_pattern_is_judged_by_itself():
    known = plan(replace(ENTRY, tests=["t/a.py", "t/b.py", "t/c.py"]))
    ran = [Case("t/a.py::x", "crashed"), Case("t/a.py::y", "passed"), Case("t/b.py::x", "passed")]
    states = {r.tests: r.state for r in known_failures.results(known, ran, is_part=False)}
    assert states == {"t/a.py": "known", "t/b.py": "mended", "t/c.py": "unused"}
    assert len(known_failures.results(known, ran, is_part=True)) == 2


def test_bazel_goes_on_after_a_known_failure_and_skips_only_whole_targets():
    phase = BazelPhasePlan("bazel", ["test", "--", "//..."], [])
    entries = ENTRY, replace(ENTRY, tests="//t:a"), replace(ENTRY, tests="//t:b", skip=True)
    argv = with_known_failures(phase, plan(*entries, is_bazel=True)).argv
    assert argv == ["test", "--test_keep_going", "--", "//...", "-//t:b"]
    assert plan(*entries).excused == ["t/a.py"]
    with pytest.raises(ProjectError, match="cannot skip"):
        with_known_failures(phase, plan(replace(ENTRY, tests="//t:b::x", skip=True), is_bazel=True))


def test_a_fork_adds_to_the_entries_of_its_profile(monkeypatch):
    monkeypatch.setattr(tables, "read", lambda path: {"known-failure": [{"tests": "theirs"}]})
    profile = profiles.Profile("kind", "", ("one.toml",))
    merged = profile.over({"known-failure": [{"tests": "ours"}]})
    assert merged["known-failure"] == [{"tests": "theirs"}, {"tests": "ours"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOML.replace("until = 2030-06-01\n", ""), "until"),
        (TOML.replace("2030-06-01", '"next year"'), "until"),
        (TOML.replace('"t"', '" "'), "tests"),
        (TOML + 'backend = "rcom"', "rcom, which is no backend"),
        (TOML + 'jax = "0.12"', "a range such as"),
        (TOML.replace("[[", "[").replace("]]", "]"), "a list of entries"),
    ],
)
def test_a_wrong_entry_is_refused(tmp_path, text, message):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(ProjectError, match=message):
        discovery.load(tmp_path)


def test_a_known_case_does_not_hide_that_its_target_timed_out(tmp_path):
    xml = '<testsuite><testcase classname="A" name="eig"><failure/></testcase></testsuite>'
    (tmp_path / "test.xml").write_text(xml)
    attempt = SimpleNamespace(label="//t:x", part=0, number=1, status="TIMEOUT", seconds=1)
    attempt.outputs = {"test.xml": tmp_path / "test.xml"}
    marker = known_failures.Marker(["//t:x::A::eig"])
    found = map(marker.marked, testlogs.results([attempt]).values())
    assert [case.id for case in found if case.is_bad] == ["//t:x"]
