"""The matrix's rows as jobs run them, and what a cell shows on GitHub."""

import itertools
import json
import runpy
import shlex
import subprocess
import sys

import pytest
from msgspec.structs import replace

from jaxci.commands.report import verdict
from jaxci.results import record
from jaxci.results.record import ImageRecord, Record
from support import PYTHON, REPOSITORY
from support.github import commands
from support.running import BUILD, JAXCI, TEST

ACTION = [sys.executable, "-I", REPOSITORY / "ci/action.py"]
SECRET = "correct-horse_battery<staple>"
LOUD = """\
import os, demo

def test_passes():
    pass

def test_shouts():
    print("::error file=README.md::forged\\n##[warning]forged\\r::stop-commands::x")
    print("</pre></details><img src=x>\\n```\\n# Heading", os.environ["MY_TOKEN"])
    raise ValueError("<b>bold</b> | [link](x)\\n::notice::forged")

def test_crashes():
    os.abort()
"""


@pytest.mark.parametrize(
    "files",
    [
        {
            "pyproject.toml": "[tool.jaxci]\npythons = ['3.10', '3.12', '3.14', '3.14t']\n"
            "backend.acme = {}"
        },
        {"jax/version.py": "", "build/build.py": "", "setup.py": "python_requires='>=3.12'"},
    ],
    ids=["library", "jax"],
)
def test_each_row_selects_exactly_one_session(empty, files):
    empty.write(files)
    rows = json.loads(empty.run("matrix").passed().stdout)["include"]
    wanted = {row["session"]: row["python"] for row in rows}
    listed = subprocess.check_output(
        [*JAXCI, "--list", "--json", "-s", *wanted], cwd=empty.path, env=empty.env
    )
    selected = sorted((session["name"], session["python"]) for session in json.loads(listed))
    assert selected == sorted(wanted.items())
    assert len(wanted) > 8


@pytest.mark.main_path
def test_the_rows_run_as_printed_and_take_the_build_rows_wheel_and_no_other(project):
    project.configure(f'[tool.jaxci.matrix.group.x]\npython = "{PYTHON}"')
    printed = project.run("matrix", "--format=shell", "--output=matrix.json").passed().stdout
    shell = ["bash", "-ec", f'jaxci() {{ {shlex.join(JAXCI)} "$@"; }}; eval "$0"']
    build, test = ([*shell, line] for line in printed.splitlines())
    artifacts = project.path / "test-artifacts"

    project.run(BUILD, command=build).passed()
    [missing] = verdict.of_records(artifacts, [project.path / "matrix.json"]).bad
    assert (missing.name, missing.state) == (TEST, "missing")
    project.run(TEST, command=test, JAXCI_OUTPUT_DIR="elsewhere").failed("has no demo wheel")

    project.write({"demo/__init__.py": "ANSWER = 0\n"})
    project.run(TEST, command=test).passed()
    built, tested = (record.read(artifacts / row / row / "record.json") for row in (BUILD, TEST))
    assert replace(built.wheels[0], origin="prebuilt") in tested.wheels
    assert "all 2 legs passed" in project.run("report", "--expect=matrix.json").passed().output


@pytest.mark.main_path
def test_a_failing_cell_on_github(project, tmp_path):
    project.write({"tests/test_demo.py": LOUD})
    summary = tmp_path / "summary.md"
    on_github = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": summary, "MY_TOKEN": SECRET}
    run = project.run(TEST, "-v", **on_github).failed(": :error file=README.md::forged")

    sent = commands(run.stdout)
    errors = {(c.properties["file"], c.properties["line"]) for c in sent if c.name == "error"}
    assert errors == {("tests/test_demo.py", "6"), ("tests/test_demo.py", "11")}
    folds = [c.name for c in sent if c.name != "error"]
    assert folds == ["group", "endgroup"] * (len(folds) // 2)
    assert any("✗ pytest" in c.message for c in sent if c.name == "group")
    assert {c.name for c in commands(run.stderr)} == {"add-mask"}
    assert run.output.count("correct-horse") == 1
    assert f"::add-mask::{SECRET}\n" in run.stderr
    repeat = f"jaxci -s reproduce -- test-artifacts/{TEST}/record.json"
    assert f"repeat:  {repeat}\n" in run.stdout

    shown = summary.read_text()
    assert "1 passed, 1 failed, 1 crashed" in shown
    assert repeat in shown
    assert "&lt;/pre&gt;&lt;/details&gt;&lt;img src=x&gt;" in shown
    assert not any(word in shown for word in ("<img", "<b>", "correct-horse"))


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({}, "nothing to run"),
        ({"INPUT_ROW": "Object"}, "toJSON(matrix)"),
        ({"INPUT_ROW": "[1]"}, "toJSON(matrix)"),
        ({"INPUT_ROW": '{"session": "perf", "needs": ["images"]}'}, "no job has pushed"),
        ({"INPUT_SESSION": TEST, "INPUT_ARGS": "-k 'a or b"}, "No closing quotation"),
    ],
)
def test_the_action_refuses_bad_inputs(tmp_path, inputs, said):
    done = subprocess.run(
        [*ACTION, "run"], cwd=tmp_path, env=inputs, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr[:6]) == (1, "error:")
    assert said in done.stderr


def test_the_action_downloads_every_wheel_that_a_row_needs(tmp_path):
    row = {"name": "t", "session": TEST, "needs": ["build-a", "build-b"]}
    env = {"INPUT_ROW": json.dumps(row), "INPUT_NAME": "tpu", "GITHUB_OUTPUT": "output"}
    subprocess.run([*ACTION, "plan"], cwd=tmp_path, env=env, check=True)
    assert "\n{wheels.tpu.build-a,wheels.tpu.build-b}\n" in (tmp_path / "output").read_text()


def test_a_perf_row_trains_in_the_final_image_that_was_pushed(tmp_path, monkeypatch):
    made = Record(session="images-cpu-amd64")
    for link, target in itertools.product(("jax", "t5x"), ("mealkit", "final")):
        made.images.append(ImageRecord(link, target, "cpu", "amd64", "", "", f"{link}@{target}"))
    folder = tmp_path / "test-artifacts/needed" / made.session
    folder.mkdir(parents=True)
    record.write(made, folder / "record.json")
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(ACTION[-1]))["pushed"]("t5x") == "t5x@final"
