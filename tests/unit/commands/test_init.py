"""The `init` session, called in this process."""

import json
import os
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from jaxci.cli import init as session, matrix
from jaxci.system import JaxciError
from support.running import PYPROJECT, clean_environment, commit_all, git, snapshot, write

WORKFLOW = ".github/workflows/jaxci.yml"


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(os, "environ", clean_environment())
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"pyproject.toml": PYPROJECT})

    def call(*args, function=session.init, folder="."):
        assert function(SimpleNamespace(name="init", posargs=[*args]), tmp_path / folder, "")
        return "".join(capsys.readouterr())

    return call


def rows(call, channel):
    found = json.loads(call("--channel", channel, function=matrix.matrix))["include"]
    return [row for row in found if row["job"] != "build"]


def test_the_nightly_has_three_jaxes_and_a_check_for_each_accelerator(call, tmp_path):
    write(tmp_path, {"uv.lock": "", ".github/workflows/old.yml": "os: [macos-latest]"})
    git(tmp_path, "init", "-b", "trunk")
    said = call("--jaxci", "team/jaxci@v1")
    assert "those of uv.lock" in said
    workflow = YAML(typ="safe").load(tmp_path / WORKFLOW)
    assert workflow["jobs"]["test"]["uses"] == "team/jaxci/.github/workflows/cells.yml@v1"
    assert workflow["on"]["push"]["branches"] == ["trunk"]
    assert [row["name"] for row in rows(call, "presubmit")] == [
        "test-3.11-cpu",
        "test-3.15-cpu",
        "test-3.15-cpu-macos",
    ]
    nightly = rows(call, "nightly")
    asked = {
        r["settings"].get("JAXCI_RESOLUTION", r["settings"]["JAXCI_ENV_FILES"]) for r in nightly
    }
    assert asked == {"nightly", "nightly,oldest", "highest", "nightly,upstream"}
    assert {r["backend"] for r in nightly if r["job"] == "check"} == {"cuda", "rocm", "tpu", "xpu"}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_nothing_is_overwritten(call, tmp_path, end):
    before = f"{PYPROJECT}[tool.jaxci]\nworkers = 2 # kept".replace("\n", end).encode()
    write(tmp_path, {"pyproject.toml": before})
    untouched = snapshot(tmp_path)
    assert "[tool.jaxci.matrix.group.cpu]" in call("--dry-run")
    assert snapshot(tmp_path) == untouched
    call()
    after = (tmp_path / "pyproject.toml").read_bytes()
    assert after.startswith(before + end.encode())
    assert after.count(b"\n") == after.count(end.encode())
    written = snapshot(tmp_path)
    assert "nothing to add" in call()
    assert snapshot(tmp_path) == written


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({WORKFLOW: "name: another"}, "is another workflow"),
        (
            {"pyproject.toml": f"{PYPROJECT}[tool]\njaxci = {{ workers = 2 }}"},
            "cannot take a table",
        ),
    ],
)
def test_a_refusal_changes_nothing(call, tmp_path, files, said):
    write(tmp_path, files)
    before = snapshot(tmp_path)
    with pytest.raises(JaxciError, match=said):
        call()
    assert snapshot(tmp_path) == before


def test_each_project_of_a_repository_gets_a_workflow_at_the_top(call, tmp_path):
    write(tmp_path, {"libs/one/pyproject.toml": PYPROJECT})
    commit_all(tmp_path)
    call()
    call(folder="libs/one")
    workflow = YAML(typ="safe").load(tmp_path / ".github/workflows/jaxci-libs-one.yml")
    assert workflow["jobs"]["test"]["with"]["project"] == "libs/one"
