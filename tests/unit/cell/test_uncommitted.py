"""What goes into changes.patch, which is uploaded with the record."""

import os
import re

import pytest

from jaxci.cell.context import Context
from jaxci.cell.sources import uncommitted
from jaxci.commands.reproduce import differences
from jaxci.config.settings import values
from support.running import commit_all, git, write


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "root", {"settings.json": "{}"})
    commit_all(tmp_path / "root")
    return tmp_path / "root"


def save(root):
    """The record, and the names of the files in the patch."""
    environ = {"PATH": os.environ["PATH"], "JAXCI_CACHE_DIR": str(root.parent / "cache")}
    patch = root.parent / "changes.patch"
    patch.touch()
    with Context.open(values.load(home=root, start=root, environ=environ)) as context:
        record = uncommitted.save(root, patch, context)
    return record, set(re.findall(r"(?m)^diff --git a/(\S+)", patch.read_text()))


def test_an_untracked_file_is_saved_only_if_it_is_source_code(root):
    code = {"demo/tokens.py", "native/kernel.cu", "native/CMakeLists.txt"}
    others = {".envrc", ".pgpass", "api_key.txt", "login.sh", "hub", "a.py/hub.json", "a.ipynb"}
    write(root, dict.fromkeys(code | others, "text\n"))
    record, saved = save(root)
    assert saved == code
    assert record.left_out.keys() == others


def test_a_file_that_git_knows_is_saved_whatever_it_is(root):
    names = {"settings.json", "added.txt", "intended.npy"}
    write(root, dict.fromkeys(names, "text\n"))
    git(root, "add", "added.txt")
    git(root, "add", "--intent-to-add", "intended.npy")
    record, saved = save(root)
    assert (saved, record.left_out) == (names, {})


def test_a_file_that_was_taken_out_of_git_is_untracked(root):
    git(root, "rm", "--cached", "settings.json")
    write(root, {"settings.json": "private"})
    record, saved = save(root)
    assert (saved, list(record.left_out)) == (set(), ["settings.json"])


def test_a_replay_names_the_first_of_many_unsaved_files_and_counts_the_rest(root):
    write(root, {f"data/{number:02}.npy": "" for number in range(25)})
    record, _ = save(root)
    first, *_, last = differences.unsaved(record)
    assert first.startswith("the change to data/00.npy was not saved: it is not source code")
    assert "5 more files" in last
    assert len(record.left_out) == 25
