"""Whatever goes wrong around a run, the next one is right, with no cleaning by hand."""

import json
import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import stack
from support.running import (
    BUILD,
    JAXCI,
    PYPROJECT,
    TEST,
    commit_all,
    git,
    marked,
    snapshot,
    wait_for,
)
from support.wheels import make_wheel

# In every Python that jaxci starts, it stops the one whose command line has the word in $GATE.
GATE = """\
import os, sys, time
def stop_here():
    if os.environ.get("GATE", "no gate") in " ".join(sys.orig_argv):
        open(os.environ["REACHED"], "w").close()
        time.sleep(600)
"""
NEEDS_HELPER = PYPROJECT + '[dependency-groups]\ntest = ["helper"]\n'


@pytest.fixture
def helped(project, index, tmp_path):
    """Its tests require a package from `index`, which no earlier test has downloaded."""
    files = {"helper.py": f"{GATE}# {tmp_path}", "helper.pth": "import helper; helper.stop_here()"}
    make_wheel(index.folder, "helper", "1.0", files)
    project.write({"pyproject.toml": NEEDS_HELPER})
    project.env |= {"UV_INDEX": index.url, "UV_HTTP_RETRIES": "0"}
    return project


def test_a_signal_and_a_kill_at_each_step(helped, index, tmp_path):
    reached, released = tmp_path / "reached", threading.Event()
    backend = f"{GATE}stop_here()\nfrom flit_core.buildapi import *\n"
    pyproject = NEEDS_HELPER.replace('"flit_core.buildapi"', '"backend"\nbackend-path = ["."]')
    # Not quoted in the build scripts, so the variables are in no cache key.
    helped.write({"backend.py": f"{backend}# {tmp_path}", "pyproject.toml": pyproject})
    sources = snapshot(helped.path)

    def stall(path):
        if gate in path:
            reached.touch()
            released.wait(600)

    index.fault = stall
    # One handler takes SIGINT and SIGTERM, so each step gets one of the two.
    gates = [
        ("build demo", "_in_process.py", signal.SIGINT),
        ("environment", "/simple/helper", signal.SIGTERM),
        ("environment", "/files/helper", signal.SIGINT),
        ("devices", "_jaxci.proof", signal.SIGTERM),
        ("pytest", "bin/pytest", signal.SIGINT),
    ]
    try:
        for step, gate, handled in gates:
            for number in (handled, signal.SIGKILL):
                reached.unlink(missing_ok=True)
                job = helped.start(TEST, GATE=gate, REACHED=reached)
                wait_for(lambda: reached.exists() or job.poll() is not None, 600)  # noqa: B023
                job.send_signal(number)
                run = helped.finish(job, TEST)
                assert run.record["outcome"] == "interrupted", run
                assert run.junit.find("testsuite").get("failures") == "1"
                if number != signal.SIGKILL:
                    last = run.record["steps"][-1]
                    assert (run.status, last["name"], last["outcome"]) == (130, step, "interrupted")
                    assert number.name in run.record["error"]["message"]
                wait_for(lambda: not marked(f"REACHED={reached}"), 10)
    finally:
        released.set()
    assert helped.run(TEST).passed().counts == {"passed": 1}
    assert sources.items() <= snapshot(helped.path).items()


def test_an_index_that_fails_is_slow_or_is_down(helped, index):
    released = threading.Event()
    down = f"http://127.0.0.1:{stack.free_port()}/simple"
    for fault, env in [
        (lambda path: "helper" in path and 503, {}),
        (lambda path: "/files/" in path and 500, {}),
        (lambda path: "helper" in path and released.wait(600) and None, {"UV_HTTP_TIMEOUT": 1}),
        (lambda _: None, {"UV_INDEX": down}),
    ]:
        index.fault = fault
        run = helped.run(TEST, **env).failed("127.0.0.1", "Check the network")
        assert run.record["outcome"] == "error"
    released.set()
    helped.run(TEST).passed()
    index.fault = lambda _: 503
    assert helped.run(TEST).passed().worked == ["pytest"]


@pytest.fixture
def mounting():
    if subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
        stack.refused("a mount namespace")


def test_a_full_disk(project, tmp_path, mounting):
    """The disk grows until the run passes, and so fills at one step after another."""
    disk = tmp_path / "disk"
    disk.mkdir()
    script = """
        mount -t tmpfs -o size=16k none "$0" || exit
        for size in 4k 32k 64k 256k 1m 3m 8m 64m; do
          mount -o remount,size=$size "$0" 2>/dev/null
          "$@" && exec python3 -m zipfile -t "$0"/dist/*.whl
        done"""
    places = {
        f"JAXCI_{n}_DIR": disk / f
        for n, f in [("CACHE", "c"), ("OUTPUT", "dist"), ("ARTIFACTS", "a")]
    }
    command = ["unshare", "-m", "sh", "-c", script, disk, *JAXCI]
    run = project.run(BUILD, command=command, PYTHONDONTWRITEBYTECODE="", **places).passed()
    assert run.output.count("No space left on device") >= 3, run
    assert "Done testing" in run.stdout
    assert "a bug in jaxci" not in run.output
    assert "raised exception" not in run.output


def test_a_full_disk_leaves_no_earlier_pass_and_a_log_does_not_keep_it_full(
    project, tmp_path, mounting
):
    script = """
        mount -t tmpfs -o size=256k none "$0" && "$@" || exit 9
        cat /dev/zero >"$0/filler"
        "$@"
        grep -q '"outcome": "passed"' "$0"/*/record.json && exit 8
        rm "$0/filler"
        cat /dev/zero >>"$(echo "$0"/*/log.txt)"
        "$@"
        """
    (tmp_path / "disk").mkdir()
    command = ["unshare", "-m", "sh", "-c", script, tmp_path / "disk", *JAXCI]
    run = project.run(BUILD, command=command, JAXCI_ARTIFACTS_DIR=tmp_path / "disk").passed()
    assert "error:   No space left on device" in run.stderr


def test_a_disk_that_fills_while_uv_builds_an_sdist_is_no_conflict(project, tmp_path, mounting):
    command = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=4m none "$0" && "$@"']
    (disk := tmp_path / "disk").mkdir()
    project.run(TEST).passed()
    run = project.run(
        TEST, "--with=docopt==0.6.2", command=[*command, disk, *JAXCI], UV_CACHE_DIR=disk
    )
    run.failed("resolving the requirements failed (exit status 1)", "the free space")


def test_a_read_only_checkout(project, tmp_path, mounting):
    commit_all(project.path)
    project.write({"demo/new.py": ""})
    script = 'mount --bind -o ro "$PWD" "$PWD" && cd "$PWD" && exec "$@"'
    command = ["unshare", "-m", "sh", "-c", script, "sh", *JAXCI]
    project.run(TEST, command=command).failed("Read-only file system", "JAXCI_ARTIFACTS_DIR")
    project.run(TEST, command=command, JAXCI_ARTIFACTS_DIR=tmp_path).passed()
    assert "demo/new.py" in (tmp_path / TEST / "changes.patch").read_text()


def test_a_cache_that_is_restored_by_ci_truncated_or_half_deleted(project, tmp_path):
    cache = tmp_path / "my caché"
    project.env["JAXCI_CACHE_DIR"] = str(cache)
    project.write({"tests/test_jit.py": "import jax\ndef test(): assert jax.jit(abs)(-1)"})
    first = project.run(TEST).passed()

    cache.rename(tmp_path / "saved")
    cache.mkdir()
    subprocess.run('tar -cC saved . | tar -xC "my caché"', shell=True, cwd=tmp_path, check=True)
    shutil.rmtree(tmp_path / "saved")
    run = project.run(TEST, UV_OFFLINE=1, UV_CACHE_DIR=tmp_path / "empty").passed()
    assert run.record["compilation_cache"] == {"hits": 1, "misses": 0}
    # The build can see those two variables.
    assert run.worked == ["build demo", "pytest"]

    for damage in (lambda path: os.truncate(path, path.stat().st_size // 2), Path.unlink):
        for entry in cache.glob("*/*/*/"):
            # Not the other packages of a venv, which are links into uv's cache.
            own = [*entry.glob("*"), *entry.glob("venv/lib/*/site-packages/demo/*")]
            for path in (p for p in own if p.is_file() and p.name != "stamp.json"):
                damage(path)
        run = project.run(TEST).passed()
        assert (run.counts, run.record["wheels"]) == (first.counts, first.record["wheels"])
        assert (run.record["compilation_cache"]["hits"], run.record["flaky"]) == (0, [])
    shutil.rmtree(cache)


def test_four_cells_at_once_on_one_cache(helped, tmp_path):
    helped.write({"demo/new.py": f"# {tmp_path}"})

    def run(number):
        helped.run(TEST, JAXCI_ARTIFACTS_DIR=tmp_path / str(number)).passed()
        return json.loads((tmp_path / str(number) / TEST / "record.json").read_text())

    with ThreadPoolExecutor(4) as pool:
        records = list(pool.map(run, range(4)))
    assert [record["tests"]["passed"] for record in records] == [1] * 4
    built = [s for record in records for s in record["steps"] if s["name"] == "build demo"]
    assert [step["cached"] for step in built].count(False) == 1


@pytest.mark.parametrize("kind", ["worktree", "shallow with a submodule", "no git"])
def test_checkouts_of_every_kind(project, tmp_path, kind):
    origin = shutil.move(project.path, tmp_path / "origin")
    commit_all(origin)
    git(origin, "commit", "-q", "--allow-empty", "-m", "Another")
    if kind == "worktree":
        git(origin, "worktree", "add", "-q", "--detach", project.path)
    else:
        git(tmp_path, "clone", "-q", "--depth=1", origin.as_uri(), project.path)
    if has_submodule := "submodule" in kind:
        git(project.path, "submodule", "add", "-q", origin.as_uri(), "demo/inner")
    if kind == "no git":
        programs = tmp_path / "bin"
        programs.mkdir()
        (programs / "git").symlink_to(shutil.which("false"))
        project.env["PATH"] = f"{programs}:{project.env['PATH']}"
    project.write({"demo/new.py": ""})
    before = git(project.path, "status", "--porcelain")
    run = project.run(BUILD).passed()
    [wheel] = project.path.glob("dist/*.whl")
    assert b"demo/new.py" in wheel.read_bytes()
    assert (b"demo/inner/demo/__init__.py" in wheel.read_bytes()) == has_submodule
    assert (run.record["checkout"] is None) == (kind == "no git")
    assert git(project.path, "status", "--porcelain") == before
