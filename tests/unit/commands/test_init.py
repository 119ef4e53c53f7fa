"""The `init` session, called in this process."""

import json
import os
import textwrap
import tomllib
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from jaxci.cli import init as session, matrix
from jaxci.commands.init.workflow import origin_of
from jaxci.system import JaxciError, Journal, Runner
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


def names(call, channel):
    return [row["name"] for row in rows(call, channel)]


def configuration(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["tool"]["jaxci"]


def test_the_nightly_has_every_python_three_jaxes_and_one_build(call, tmp_path):
    lock = " ".join(f"/jaxlib-0.5.0-cp3{n}-cp3{n}-linux.whl" for n in (11, 12, 13))
    write(tmp_path, {"uv.lock": lock, ".github/workflows/scan.yml": "os: [macos-latest]"})
    git(tmp_path, "init", "-b", "trunk")
    said = call("--jaxci", "team/jaxci@v1")
    assert "the locked jaxlib has no wheel for 3.14" in said
    workflow = YAML(typ="safe").load(tmp_path / WORKFLOW)
    assert workflow["jobs"]["test"]["steps"][-1]["uses"] == "team/jaxci@v1"
    assert workflow["jobs"]["report"]["name"] in said
    assert workflow["on"]["push"]["branches"] == ["trunk"]
    assert "merge_group" in workflow["on"]
    assert [job for job, keys in workflow["jobs"].items() if "permissions" in keys] == ["propose"]
    assert names(call, "presubmit") == ["test-3.11-cpu", "test-3.13-cpu"]
    nightly = json.loads(call(function=matrix.matrix))["include"]
    assert [row["name"] for row in nightly] == [
        "build-3.11-cpu",
        *("test-3.11-cpu", "test-3.12-cpu", "test-3.13-cpu"),
        *("test-3.11-cpu-oldest-jax", "test-3.13-cpu-newest-jax", "test-3.13-cpu-nightly-jax"),
        *("check-3.12-tpu", "check-3.12-rocm", "check-3.12-cuda"),
    ]
    assert [row["name"] for row in nightly if not row["blocking"]] == ["test-3.11-cpu-oldest-jax"]


PRESENT = """\
    on: [push, pull_request]
    env: { JAX_ENABLE_X64: 1, UV_LINK_MODE: copy }
    jobs:
      test:
        runs-on: ${{ matrix.os }}
        strategy:
          matrix:
            os: [ubuntu-latest, macos-latest, windows-latest]
            python: [3.9, 3.12, "3.13"]
            part: [fast, slow]
            exclude: [{ os: macos-latest, python: 3.12 }, { os: macos-latest, part: slow }]
        steps:
          - uses: actions/checkout@v4
            with: { lfs: true }
          - uses: actions/setup-python@v5
            with: { python-version: "${{ matrix.python }}" }
          - uses: someone/swap-space@v1
          - run: |
              python -m pip install --upgrade pip
              pip install -e ".[plots]" pytest-cov
          - env: { HF_TOKEN: "${{ secrets.HF_TOKEN }}" }
            run: |
              if [ "${{ matrix.part }}" = slow ]; then
                SLOW=1 python -m pytest -n 4 --cov=demo tests/test_slow.py
              else
                pytest -n 4 --cov=demo \\
                  tests/test_fast.py
              fi
          - name: Report
            run: coverage report | tee report.txt
          - uses: codecov/codecov-action@v4
            with: { token: "${{ secrets.CODECOV_TOKEN }}", flags: "${{ matrix.os }}" }
      types:
        runs-on: ubuntu-24.04
        steps:
          - run: uv run -p 3.13 --group lint mypy demo/*.py && touch done > made
          - run: uv run -p 3.13 --group lint mypy demo/*.py
      deploy:
        if: github.ref == 'refs/heads/main'
        runs-on: ubuntu-latest
        steps: [{ run: mkdocs build }]
    """


@pytest.mark.parametrize("spelt", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_the_present_workflow_is_carried_over_and_the_rest_is_listed(call, tmp_path, spelt):
    present = spelt(textwrap.dedent(PRESENT)).encode()
    files = {
        "tests/test_fast.py": "",
        "tests/test_slow.py": "",
        ".github/workflows/ci.yml": present,
    }
    write(tmp_path, files | {".github/workflows/broken.yml": "on: [\n"})
    unknown = "on: pull_request\njobs: {a: {steps: [{run: ./go}]}}"
    write(tmp_path, {".github/workflows/other.yml": unknown})
    left = call().partition("not carried over:\n")[2].partition("warning")[0]
    assert not (tmp_path / "made").exists()
    table = configuration(tmp_path)
    assert table["test-requires"] == [".[plots]", "pytest-cov"]
    assert table["pytest-args"] == ["-n", "4", "--cov=demo"]
    assert table["env"] == {"JAX_ENABLE_X64": "1"}
    assert table["suite"] == {
        "fast": {"tests": ["tests/test_fast.py"]},
        "slow": {"tests": ["tests/test_slow.py"], "env": {"SLOW": "1"}},
        "mypy": {"test-requires": ["--group lint"], "command": "mypy demo/*.py"},
    }
    assert sorted(names(call, "presubmit")) == [
        *("run-3.13-cpu-mypy", "test-3.12-cpu-fast", "test-3.12-cpu-slow"),
        *("test-3.13-cpu-fast", "test-3.13-cpu-fast-macos", "test-3.13-cpu-slow"),
    ]
    jobs = YAML(typ="safe").load(tmp_path / WORKFLOW)["jobs"]
    checkout, run = jobs["test"]["steps"]
    assert (checkout["with"]["lfs"], run["env"]) == (True, {"HF_TOKEN": "${{ secrets.HF_TOKEN }}"})
    assert jobs["report"]["steps"][2]["env"] == run["env"]
    assert jobs["report"]["steps"][-1]["with"] == {
        "token": "${{ secrets.CODECOV_TOKEN }}",
        "files": "test-artifacts/jaxci.report/report/coverage.xml",
    }
    listed = ("broken.yml", "swap-space", "UV_LINK_MODE", "“Report”", "windows-latest")
    listed += ("touch done", "job deploy", "other.yml", "Python 3.9", "`flags`")
    assert [[word for word in listed if word in line] for line in left.splitlines()] == [
        [word] for word in listed
    ]


@pytest.fixture
def carry(call, tmp_path):
    """Runs init on a workflow with one job. Returns the configuration, and what was left."""

    def carry(*steps, on="pull_request", **keys):
        steps = [{"run": step} if isinstance(step, str) else step for step in steps]
        job = {"runs-on": "ubuntu-latest", "steps": steps, **keys}
        write(tmp_path, {".github/workflows/ci.yml": json.dumps({"on": on, "jobs": {"a": job}})})
        left = call().partition("not carried over:\n")[2].partition("warning")[0]
        return configuration(tmp_path), left

    return carry


@pytest.mark.parametrize(
    "step",
    [
        "for f in examples/*.py; do python $f; done",
        "python - <<END\nassert 0\nEND",
        "python < check.py",
        "cd docs && python check.py",
        ".venv/bin/python check.py && python more.py",
        "source setup.sh && python check.py",
        "env -u HOME python check.py",
        '[ -z "${CI:-}" ] || python check.py',
        "if [ -f made-earlier ]; then python check.py; fi",
        "A=1 python check.py; A=2 python check.py",
        {"run": "python check.py $API_TOKEN", "env": {"API_TOKEN": "hunter2-hunter2"}},
    ],
)
def test_a_step_that_a_suite_would_not_repeat_is_listed(carry, step):
    table, left = carry("pytest", step)
    assert "suite" not in table
    assert "ci.yml, job a, step" in left


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"on": "push"}, "no pull request runs it"),
        ({"on": {"push": {"branches": ["main"], "tags": ["v*"]}}}, "no pull request runs it"),
        ({"on": {"push": {"tags": ["v*"]}}}, "for no pull request, branch or schedule"),
        ({"environment": "production"}, "it has `environment`"),
    ],
)
def test_pull_requests_get_nothing_that_may_deploy(carry, tmp_path, keys, said):
    deploy = {"run": "mike deploy", "env": {"KEY": "${{ secrets.KEY }}"}}
    table, left = carry("pytest", deploy, **keys)
    assert "suite" not in table
    assert said in left
    assert "secrets.KEY" not in (tmp_path / WORKFLOW).read_text()


def test_each_pytest_of_a_job_keeps_what_it_ran_with(carry):
    table, left = carry(
        "pip install . && env X=1 pytest -k 'a|b'",
        "pip install jax==0.6.2 chex && uv run --no-sync -p 3.12 pytest",
        "pip install -U jax && uv run --no-sync --resolution lowest pytest",
        "ruff check --exclude 'docs/*' src/*.py",
        **{"continue-on-error": True, "timeout-minutes": 20},
    )
    assert left.strip() == "ci.yml, job a: its time limit, since a cold cache needs longer"
    assert table["test-requires"] == ["chex"]
    assert list(table["suite"].values()) == [
        {"env": {"X": "1"}, "pytest-args": ["-k", "a|b"], "test-requires": []},
        {"test-requires": ["jax==0.6.2", "chex"]},
        {"test-requires": ["chex", "jax"]},
        {"test-requires": ["chex", "jax"], "command": "ruff check --exclude 'docs/*' src/*.py"},
    ]
    groups = [group for group in table["matrix"]["group"].values() if "suite" in group]
    assert [(group["python"], group.get("resolution")) for group in groups] == [
        (["3.11"], None),
        (["3.12"], None),
        (["3.11"], "oldest"),
    ]
    assert {group["blocking"] for group in groups} == {False}


def test_a_workflow_whose_tests_are_left_still_gets_tests(call, carry):
    python = {"uses": "actions/setup-python@v5", "with": {"python-version": "${{ inputs.py }}"}}
    _, left = carry(python, "tox", "ruff check")
    assert "cannot tell which" in left
    assert [row["job"] for row in rows(call, "presubmit")].count("test") == 2


def test_a_step_that_may_prepare_the_tests_is_named(carry):
    assert "pytest gets no file that it makes" in carry("python download.py", "pytest")[1]


def test_a_script_that_runs_the_tests_gives_plain_pytest_its_packages(call, tmp_path):
    steps = "[{run: uv sync --locked --extra all}, {run: uv run run_tests.py}]"
    present = f"on: pull_request\njobs: {{a: {{runs-on: ubuntu-latest, steps: {steps}}}}}"
    write(tmp_path, {".github/workflows/ci.yml": present})
    call()
    table = configuration(tmp_path)
    assert table["test-requires"] == [".[all]"]
    assert table["suite"] == {"run_tests": {"command": "python run_tests.py"}}
    assert table["matrix"]["group"]["locked"]["suite"] == ["default", "run_tests"]


def test_a_commit_of_jaxci_that_is_not_pushed_is_noticed(tmp_path):
    write(tmp_path, {"file": ""})
    commit_all(tmp_path)
    git(tmp_path, "remote", "add", "origin", "git@github.com:team/jaxci.git")
    runner = Runner(Journal(), clean_environment())
    assert not origin_of(tmp_path, "", runner).is_pushed
    git(tmp_path, "update-ref", "refs/remotes/origin/main", "HEAD")
    commit = git(tmp_path, "rev-parse", "HEAD").strip()
    assert origin_of(tmp_path, "", runner) == (f"team/jaxci@{commit}", True)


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
    given = workflow["jobs"]["test"]["steps"][-1]["with"]
    assert (given["project"], given["name"]) == ("libs/one", "jaxci-libs-one")
    assert workflow["jobs"]["report"]["name"] == "jaxci-libs-one report"
    assert "nothing to add" in call(folder="libs/one")
