"""From a culprit to a pin in the project, and to the nightly row that says when it can go."""

import json
import runpy
import tomllib
from datetime import date

import pytest

from jaxci.cell.dependencies import project_pins
from jaxci.commands.bisect import pinning
from jaxci.commands.bisect.culprits import Culprit
from jaxci.commands.bisect.factors import Factor
from jaxci.commands.report import verdict
from jaxci.config import loader
from jaxci.results.known_failures import EntryResult
from jaxci.results.record import Record
from jaxci.system import JaxciError
from support import REPOSITORY
from support.records import failing, leave, passing
from support.running import PYPROJECT, TEST, write

PINS = '[[tool.jaxci.pin]]\nrequirement = "jax<0.6"\n[[tool.jaxci.pin]]\nrequirement = "flax<1"\n'
CHECKED = runpy.run_path(str(REPOSITORY / "ci/propose.py"))["checked"]
CULPRIT = Culprit(Factor("package", "jax"), "0.5.3", "0.6.0", [], "jax<0.6.0", "https://a.b/c")
TEXT = pinning.as_toml(
    CULPRIT,
    'a test ("\n[tool.x]\x1b\u2028)',
    Record(session=f"{TEST}-x64"),
    "cpu",
    date(2026, 1, 2),
)


def test_a_failures_message_stays_a_comment():
    pin = {"requirement": "jax<0.6.0", "python": "3.12", "suite": "x64"}
    assert tomllib.loads(TEXT) == {"tool": {"jaxci": {"pin": [pin]}}}
    assert TEXT.startswith("\n# jax 0.6.0 (0.5.3 passes) breaks a test")
    assert CHECKED(json.dumps(TEXT)) == TEXT


@pytest.mark.parametrize(
    "bad",
    [
        Record(session="check-3.12-cpu"),
        Record(session="test-3.12-rocm"),
        Record(session=TEST, settings={"JAXCI_ENABLE_X64": {"origin": "environment"}}),
    ],
)
def test_the_nightly_tries_no_other_cell_than_the_one_that_failed(bad):
    text = pinning.as_toml(CULPRIT, "a test", bad, "cpu", date(2026, 1, 2))
    assert tomllib.loads(CHECKED(json.dumps(text)))["tool"]["jaxci"]["pin"][0]["nightly"] is False


@pytest.mark.parametrize(
    "text",
    ["", f"{TEXT}[build-system]\n", TEXT.replace("# jax", "# \rx = 1 #"), TEXT.replace("<", " @ ")],
)
def test_the_job_that_may_write_takes_nothing_but_pins(text):
    with pytest.raises(SystemExit, match="is not what"):
        CHECKED(json.dumps(text))


def test_a_pin_gives_way_to_a_jax_that_is_asked_for_and_to_unpin(tmp_path):
    def in_force(chosen=(), **environ):
        return project_pins.in_force(*loader.load(tmp_path, [], environ=environ), chosen)

    write(tmp_path, {"pyproject.toml": PYPROJECT + PINS})
    assert in_force() == ["jax<0.6", "flax<1"]
    assert in_force(["jax"]) == in_force(JAXCI_JAX_VERSION="0.7") == ["flax<1"]
    assert in_force(JAXCI_UNPIN="flax < 1") == ["jax<0.6"]
    with pytest.raises(JaxciError, match="is no pin of the project"):
        in_force(JAXCI_UNPIN="flax")


def judged(folder, results, version, blocking=False, **fields):
    leave(folder / "a", settings={"LEG": "usual"})
    given = {"LEG": "unpinned", "UNPIN": "jax<0.6"}
    leave(folder / "b", results=results, settings=given, packages={"jax": version}, **fields)
    rows = [
        {"session": TEST, "settings": {"JAXCI_LEG": name}, "blocking": blocks}
        for name, blocks in (("usual", True), ("unpinned", blocking), ("lost", False))
    ]
    (folder / "matrix.json").write_text(json.dumps({"include": rows}))
    return verdict.of_records(folder, [folder / "matrix.json"])


def test_the_report_says_when_a_pin_can_go(tmp_path):
    said = "the pin jax<0.6 can go: unpinned passes with jax 0.6.1"
    assert judged(tmp_path, None, "0.6.1").warnings == [said]
    assert judged(tmp_path, None, "0.5.3").warnings == []
    assert judged(tmp_path, [failing("test_it")], "0.6.1").warnings == []
    assert judged(tmp_path, None, "0.6.1", shard=(1, 2)).warnings == []
    excused = [EntryResult("t.py", "why", date.max, failed=["t.py::test"])]
    assert judged(tmp_path, None, "0.6.1", known_failures=excused).warnings == []


def test_only_the_matrix_can_say_that_a_leg_does_not_block(tmp_path):
    reached = judged(tmp_path, [failing("test_it")], "0.6.1")
    assert reached.passed
    assert reached.headline == "1 of 3 legs passed, and the others do not block"
    assert not verdict.of_records(tmp_path).passed
    assert not judged(tmp_path, [failing("test_it")], "0.6.1", blocking=True).passed


def expect(path, *rows):
    named = [{"session": TEST, "settings": given, "blocking": blocks} for given, blocks in rows]
    path.write_text(json.dumps({"include": named}))
    return path


def test_a_row_blocks_if_it_does_in_any_matrix(tmp_path):
    leave(tmp_path, settings={"LEG": "a"})
    strict, lenient = (
        expect(tmp_path / f"{b}.json", ({"JAXCI_LEG": "a"}, True), ({"JAXCI_LEG": "b"}, b))
        for b in (True, False)
    )
    assert verdict.of_records(tmp_path, [lenient]).passed
    assert not verdict.of_records(tmp_path, [strict, lenient]).passed


def test_a_lost_shard_that_does_not_block_hides_no_fault_of_those_that_do(tmp_path):
    for index in (1, 2):
        leave(tmp_path / str(index), results=passing("test_twice"), shard=(index, 2))
    rows = [({"JAXCI_SHARD": f"{index}/2"}, True) for index in (1, 2)]
    matrix = expect(
        tmp_path / "matrix.json", *rows, ({"JAXCI_SHARD": "1/2", "JAXCI_LEG": "x"}, False)
    )
    assert "2 inconsistent" in verdict.of_records(tmp_path, [matrix]).headline
