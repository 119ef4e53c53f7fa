"""Replaying a run elsewhere, after everything that it depended on has moved on."""

import json
import shutil
from types import SimpleNamespace

import pytest

from support import index as index_server
from support.running import JAXCI, LIBRARY, PYPROJECT, TEST, Workspace, commit_all, git, snapshot
from support.terminal import terminal
from support.wheels import make_wheel

pytestmark = pytest.mark.xdist_group("reproduce")

SECRET = "s3cr3t-of-the-job"
TESTS = """\
    import demo, helper, os

    def test_fine(): assert demo
    def test_unselected(): assert not demo

    def test_state():
        found = demo.ANSWER, helper.VERSION, os.getenv("JAX_ENABLE_X64"), os.getenv("COLOUR")
        assert os.path.exists("new é.bin") and not os.path.exists("old.txt")
        assert os.environ["HERE"] == os.getcwd() and "NCCL_MINE" not in os.environ
        assert not found, f"state {found}"
    """
FAILURE = "state (43, '1.0', '1', '$(touch evaluated)')"


@pytest.fixture(scope="module")
def ci(tmp_path_factory, shared_cache):
    """A run that failed with uncommitted changes. Its branch is then rewritten."""
    root = tmp_path_factory.mktemp("ci")
    job = Workspace(root / "job", shared_cache)
    requires = PYPROJECT + '[dependency-groups]\ntest = ["helper"]\n'
    job.write({**LIBRARY, "pyproject.toml": requires, "tests/test_demo.py": TESTS, "old.txt": ""})
    commit_all(job.path)
    git(root, "clone", "-q", "--bare", "job", "origin.git")
    git(job.path, "remote", "add", "origin", f"file://{root}/origin.git")
    job.write({"demo/__init__.py": "ANSWER = 43\n", "new é.bin": b"\0\xff"})
    job.write({"creds.json": "{}", "notes.py": f"# {SECRET}", "dump": f"\0{SECRET}", "gone": ""})
    git(job.path, "add", "new é.bin", "dump")
    git(job.path, "add", "--intent-to-add", "gone")
    (job.path / "gone").unlink()
    (job.path / "old.txt").unlink()
    (root / "ci.env").write_text("JAXCI_ENABLE_X64=1\nCOLOUR='$(touch evaluated)'\nHERE=$PWD\n")
    before = snapshot(job.path / ".git")
    with index_server.serving(root / "index") as index:
        make_wheel(index.folder, "helper", "1.0")
        args = ("--env", root / "ci.env", "tests", "-k", "not unselected")
        run = job.run(TEST, *args, UV_INDEX=index.url, API_TOKEN=SECRET).failed(FAILURE, "repeat:")
    assert snapshot(job.path / ".git") == before
    shutil.copytree(run.folder, root / "artifact")
    git(job.path, "commit", "-qa", "--amend", "-m", "Rewritten")
    git(job.path, "push", "-qf", "origin", "HEAD")
    shutil.rmtree(job.path)
    (root / "ci.env").write_text("touch evaluated\n")
    return root


@pytest.fixture
def laptop(ci, empty, index, tmp_path):
    """A fresh clone, with its own edit, an index that has a newer helper, and the run's files."""
    git(empty.path, "clone", "-q", "--depth=1", f"file://{ci}/origin.git", ".")
    empty.write({"demo/__init__.py": "ANSWER = 'mine'\n"})
    for version in ("1.0", "2.0"):
        make_wheel(index.folder, "helper", version)
    empty.env |= {
        "UV_INDEX": index.url,
        "JAX_ENABLE_X64": "0",
        "JAXCI_TEST_RETRIES": "2",
        "NCCL_MINE": "1",
    }
    folder = shutil.copytree(ci / "artifact", tmp_path / "artifact")
    before = snapshot(empty.path)
    yield SimpleNamespace(
        workspace=empty,
        folder=folder,
        replay=lambda *args: empty.run("reproduce", folder / "record.json", *args),
    )
    assert snapshot(empty.path) == before


def rewrite(folder, **fields):
    path = folder / "record.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.main_path
def test_a_failure_is_the_same_after_the_branch_and_the_index_have_moved_on(laptop):
    assert not [p for p in snapshot(laptop.folder) if SECRET.encode() in p.read_bytes()]
    run = laptop.replay().failed(FAILURE, "1 passed, 1 failed", "\nreproduced: the same 1 test")
    assert "using the run's own demo-1.0" in run.output
    assert "build demo" not in run.output
    assert [line for line in run.stdout.splitlines() if line.startswith("differs:")] == [
        "differs: the change to creds.json was not saved: it is not source code, and `git add` had "
        "not been run on it",
        "differs: the change to dump was not saved: its changes hold a secret",
        "differs: the change to notes.py was not saved: its changes hold a secret",
        "differs: the files of demo are not the same",
    ]


def test_what_cannot_be_had_is_named(laptop, index):
    (index.folder / "helper-1.0-py3-none-any.whl").unlink()
    [wheel] = laptop.folder.glob("wheels/*.whl")
    wheel.write_bytes(b"another")
    run = laptop.replay("--failed").failed("of 1 test, 1 failed", "build demo", "is not the run's")
    assert "differs: helper: 1.0 then, 2.0 now" in run.output
    assert "not reproduced: 0 of 1 failure came again, 1 failed with another message" in run.output
    assert run.output.count(" then, ") == 1


def test_a_shell_and_another_backend(laptop):
    rewrite(laptop.folder, session="test-3.12-rocm", backend="rocm")
    argv = [*JAXCI, "-s", "reproduce", "--", laptop.folder, "--shell", "--backend", "cpu"]
    with terminal(argv, laptop.workspace.path, laptop.workspace.env) as shell:
        shell.expect("-cpu) $ ")
        shell.type("pytest -q -k state; echo mine >work.txt; exit")
        shell.expect(FAILURE)
        shell.expect("backend: rocm then, cpu now")
        assert shell.status() == 0
    laptop.replay("--backend", "cpu", "--failed").failed(FAILURE)
    [work] = laptop.workspace.cache.glob("*/replays/*/project/work.txt")
    assert work.read_text() == "mine\n"
    said = f"Kept {work.parents[1]}"
    assert said in laptop.workspace.run("clean", "--dry-run").passed().stdout


def test_a_shard_that_was_killed_outright(project):
    tests = """\
        import demo, os, pytest
        @pytest.mark.parametrize("n", range(4))
        def test_part(n):
            assert demo.ANSWER == 42
            if os.getenv("KILL"): os.kill(os.getppid(), 9)
        """
    project.write({"tests/test_demo.py": tests, ".gitignore": ".test_durations"})
    durations = {f"tests/test_demo.py::test_part[{n}]": 1 + 9 * (n == 0) for n in range(4)}
    project.write({".test_durations": json.dumps(durations)})
    commit_all(project.path)
    killed = project.run(TEST, "--shard", "1/2", KILL=1)
    assert (killed.status, killed.record["packages"]["demo"]) == (-9, "1.0")
    project.write({"demo/__init__.py": "ANSWER = 0\n", ".test_durations": "{}"})
    commit_all(project.path)
    replay = project.run("reproduce", killed.folder).passed()
    assert " 1 passed" in replay.output
    assert "the outcome was interrupted, and is passed" in replay.output


def test_a_record_is_data(laptop, ci):
    shown = laptop.replay("--dry-run").passed().stdout
    assert "COLOUR='$(touch evaluated)'" in shown
    assert f"file://{ci}/origin.git" in shown
    assert f"-s {TEST} -- tests -k 'not unselected'" in shown
    rewrite(laptop.folder, pytest_args=["--env", str(ci / "ci.env")])
    laptop.replay().failed("a flag of jaxci's")
