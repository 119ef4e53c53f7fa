"""The action saves the history and the notes of `--changed` where any pull request can read."""

import pytest

from jaxci.cell.testing import history
from jaxci.cell.testing.changed import notes
from jaxci.cell.testing.changed.notes import Input, Note, Store
from jaxci.results.cases import Case
from jaxci.system.redaction import Redactor

SECRET = "Made-Up-0123456789"
DURATIONS = {"t.py::a[None]": 1.0, f"t.py::a[{SECRET}]": 2.0, "t.py::a[https://me:pw@host]": 3.0}


@pytest.fixture(autouse=True)
def _knows_the_secret(monkeypatch):
    redact = Redactor()
    redact.add(SECRET)
    for module in (history, notes):
        monkeypatch.setattr(module, "redact", redact)


def test_the_history_leaves_out_a_test_whose_id_holds_a_secret(tmp_path):
    history.save(history.History(DURATIONS, set(DURATIONS)), tmp_path / "tests.json")
    public = history.History({"t.py::a[None]": 1.0}, {"t.py::a[None]"})
    assert history.load(tmp_path / "tests.json") == public


def test_so_do_the_durations_that_are_committed(tmp_path):
    history.write_shared(tmp_path / "durations", DURATIONS)
    assert history.read_shared(tmp_path / "durations") == {"t.py::a[None]": 1.0}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("cases", [Case(f"t.py::a[{SECRET}]", "passed")]),
        ("cases", [Case("t.py::a", "skipped", message=f"no access for {SECRET}")]),
        ("keywords", {"t.py": ("", f"a[{SECRET.lower()}]")}),
        ("arguments", [f"t.py::a[{SECRET}]"]),
        ("inputs", [(Input("probed", f"/tmp/{SECRET}"), "")]),
    ],
)
def test_a_note_with_a_secret_has_its_file_run_again(tmp_path, field, value):
    store, note = Store(tmp_path), Note()
    store.save("pass", note)
    assert store.load("pass", Note) == note
    setattr(note, field, value)
    store.save("pass", note)
    assert "secret" in store.load("pass", Note).always_runs
    assert SECRET.lower().encode() not in (tmp_path / "pass").read_bytes().lower()


def test_a_text_with_a_secret_is_not_kept(tmp_path):
    Store(tmp_path).save("text", f"TOKEN = {SECRET!r}")
    assert list(tmp_path.iterdir()) == []
