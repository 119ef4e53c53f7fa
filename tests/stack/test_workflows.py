"""The action and the workflows: linted, and run by real `act` from another repository."""

import json
import re
import shutil
import subprocess

import pytest
from ruamel.yaml import YAML

from support import PYTHON, REPOSITORY, stack
from support.actions import act, repository_with_workflows
from support.running import BUILD, LIBRARY, TEST, commit_all, git, write
from support.wheels import make_wheel

pytestmark = pytest.mark.xdist_group("workflows")

WORKFLOWS = sorted((REPOSITORY / ".github/workflows").iterdir())
ACTIONS = ["action.yml", "propose/action.yml"]
MATRIX = f"""\
    [tool.jaxci]
    backends = ["cpu"]
    pythons = ["{PYTHON}"]
    matrix.group.cpu.enable-x64 = [false, true]
    """
NEEDS_THE_ANSWER_IN_X64 = """\
    import demo, jax

    def test_narrow():
        print("::set-output name=forged::1")
        assert demo.ANSWER == 42 or not jax.config.x64_enabled
    """
ROWS = [f"{TEST}-enable-x64-0", f"{TEST}-enable-x64-1"]


@pytest.mark.parametrize(
    "argv",
    [
        ["actionlint", "-config-file", ".github/actionlint.yaml", *WORKFLOWS],
        ["zizmor", "--offline", "--strict-collection", "--pedantic", *ACTIONS, *WORKFLOWS],
    ],
    ids=lambda argv: argv[0],
)
def test_linters(argv):
    done = subprocess.run(
        [stack.program(argv[0]), *argv[1:]], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("path", WORKFLOWS, ids=lambda path: path.name)
def test_what_the_manual_promises_of_forks_and_rows(path):
    for job in YAML().load(path)["jobs"].values():
        condition = str(job.get("if"))
        assert ("repository.fork" in condition) == ("vars.CI_RUN_IN_FORK" in condition)
        for step in job.get("steps", ()):
            if "row" in step.get("with", ()):
                assert "SETUP_PASSWORD" in step["env"]
                assert "matrix.blocking" in job["continue-on-error"]


def test_steps_are_one_line_and_pinned_and_give_the_action_only_its_inputs():
    read = YAML(typ="safe").load
    action = read(REPOSITORY / "action.yml")
    jobs = [job for path in WORKFLOWS for job in read(path)["jobs"].values()]
    for step in (step for job in [*jobs, action["runs"]] for step in job.get("steps", [])):
        if "run" in step:
            assert not re.search(r"\n|\$\{\{", step["run"])
        elif step["uses"].startswith("./"):
            assert step["with"].keys() <= action["inputs"].keys()
        else:
            assert re.fullmatch(r"\S+@[0-9a-f]{40}", step["uses"])


@pytest.fixture
def copied(tmp_path, shared_cache):
    """A library with copies of the workflows, and all that its jobs download at hand."""
    own, nox = repository_with_workflows(tmp_path, shared_cache)
    own.write(LIBRARY | {"tests/test_demo.py": NEEDS_THE_ANSWER_IN_X64})
    own.configure(MATRIX)
    commit_all(own.path)
    own.run(TEST, command=nox).passed()
    shutil.rmtree(own.path / "test-artifacts")
    return own


def test_a_green_nightly_and_a_red_one_that_is_compared_with_it_and_bisected(copied, tmp_path):
    flags = ["--input=bisect=true", "--var=CI_JAXCI_REPOSITORY=team/jaxci"]
    run = act(tmp_path, "nightly.yml", copied.env, *flags)
    assert run.status == 0, run

    def record(row, session):
        return json.loads((run.artifacts / f"nightly.{row}/{session}/record.json").read_text())

    [built] = record(BUILD, BUILD)["wheels"]
    for row in ROWS:
        tested = record(row, TEST)
        assert built | {"origin": "prebuilt"} in tested["wheels"]
        assert (tested["tests"]["passed"], tested["sources"][0]["dirty"]) == (1, False)
    assert all(
        row in (run.artifacts / "nightly.report/report/report.html").read_text() for row in ROWS
    )
    [cache] = (tmp_path / "caches").glob(f"nightly.{BUILD}@*")
    assert {"jaxci-nox", "wheels"} <= set(cache.read_text().split())

    shutil.rmtree(run.artifacts)
    commits = []
    for text in ("ANSWER = 0", "ANSWER = 1"):
        copied.write({"demo/__init__.py": text})
        commit_all(copied.path)
        commits.append(git(copied.path, "rev-parse", "HEAD")[:10])
    run = act(tmp_path, "nightly.yml", copied.env, *flags)
    assert run.status == 1, run
    assert (run.results["matrix"], run.results["report"]) == ("success", "failure"), run
    assert [record(row, TEST)["outcome"] for row in ROWS] == ["passed", "failed"]
    sent = [line for line in run.lines if "command" in line]
    assert "forged" in repr(run)
    folds = [line["command"] for line in sent if line["command"].endswith("group")]
    assert folds.count("group") == folds.count("endgroup") > 0
    assert not any(line.get("name") == "forged" for line in sent)
    assert any(
        line["command"] == "error" and "file=tests/test_demo.py,line=3" in line["raw"]
        for line in sent
    )
    page = (run.artifacts / "nightly.report/report/report.html").read_text()
    assert ">new<" in page
    assert "jaxci -s bisect -- test-artifacts/" in page
    assert f"culprit: demo {commits[0]}" in repr(run)


GH = """\
    #!/usr/bin/env python3
    import json, sys
    if sys.argv[1:3] == ["pr", "list"]:
        print("[]")
    if sys.argv[1:3] == ["pr", "create"]:
        json.dump(sys.argv[1:], open(sys.argv[0] + ".json", "w"))
    """
PRESENT = """\
    on: pull_request
    jobs:
      test:
        runs-on: ubuntu-latest
        steps:
          - run: pip install . jaxci-helper && pytest
            env: { MY_TOKEN: "${{ secrets.MY_TOKEN }}" }
          - run: python -c pass
    """
NEEDS_HELPER = """\
    import os, demo, helper

    def test_it():
        assert os.environ["MY_TOKEN"] == "from-the-secrets"
        assert helper.VERSION < 3
    """


def test_from_init_through_a_red_nightly_to_a_pull_request_with_the_pin(tmp_path, shared_cache):
    def release(version):
        module = {"helper.py": f"VERSION = {version}"}
        make_wheel(tmp_path / "wheels", "jaxci-helper", str(version), module)

    own, nox = repository_with_workflows(tmp_path, shared_cache)
    shutil.move(own.path / ".github", tmp_path / "repositories/team/jaxci")
    own.write(LIBRARY | {"tests/test_demo.py": NEEDS_HELPER, ".github/workflows/old.yml": PRESENT})
    own.configure(f'[tool.jaxci]\npythons = ["{PYTHON}"]\nbackends = ["cpu"]')
    own.configure('test-requires = ["jaxci-helper"]')
    write(tmp_path, {"bin/gh": GH})
    (tmp_path / "bin/gh").chmod(0o755)
    own.env["PATH"] = f"{tmp_path / 'bin'}:{own.env['PATH']}"
    own.env["UV_FIND_LINKS"] = str(tmp_path / "wheels")
    release(1)
    commit_all(own.path)
    own.run("init", "--jaxci", "team/jaxci@v1", command=nox).passed()
    (own.path / ".github/workflows/old.yml").unlink()
    subprocess.run([stack.program("actionlint")], cwd=own.path, check=True)
    # These two need an index, and the jobs have no network.
    pyproject = own.path / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().partition("[tool.jaxci.matrix.group.oldest-jax]")[0])
    commit_all(own.path)
    git(tmp_path, "init", "--bare", "origin.git")
    git(own.path, "remote", "add", "origin", str(tmp_path / "origin.git"))
    own.run(TEST, command=nox, MY_TOKEN="from-the-secrets").passed()
    shutil.rmtree(own.path / "test-artifacts")

    flags = [f"--local-repository=team/jaxci@v1={tmp_path / 'repositories/team/jaxci'}"]
    flags += ["--var=CI_PROPOSE_PINS=true", "--secret=MY_TOKEN=from-the-secrets"]
    green = act(tmp_path, "jaxci.yml", own.env, *flags, event="schedule")
    assert green.status == 0, green
    assert "all 3 legs passed" in (green.artifacts / "jaxci.report/report/summary.md").read_text()
    assert not (tmp_path / "bin/gh.json").exists()

    shutil.rmtree(green.artifacts)
    for version in (2, 3, 4):
        release(version)
    red = act(tmp_path, "jaxci.yml", own.env, *flags, event="schedule")
    assert (red.results["jaxci report"], red.results.get("propose")) == ("failure", "success"), (
        repr(red)
    )
    asked = json.loads((tmp_path / "bin/gh.json").read_text())
    branch = "jaxci/pin-jaxci-helper-3"
    base = git(own.path, "branch", "--show-current").strip()
    assert asked[:6] == ["pr", "create", "--base", base, "--head", branch]
    assert asked[6:8] == ["--title", "Pin jaxci-helper<3"]
    git(own.path, "pull", "-q", "origin", branch)
    assert "# jaxci-helper 3 (2 passes) breaks tests/test_demo.py::test_it" in pyproject.read_text()
    pinned = own.run(TEST, command=nox, MY_TOKEN="from-the-secrets").passed()
    assert pinned.record["packages"]["jaxci-helper"] == "2"
