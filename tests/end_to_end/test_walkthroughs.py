"""Follows each walk-through of the manual, with the files and commands that it shows.

A `console` block has commands after `$ `, each followed by lines that it must print. Any other
block that starts with `# PATH` is that file, and one with `# add to PATH` is added to that file.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support import JAX, REPOSITORY, manual
from support.running import TEST, Workspace, clean_environment, commit_all, git, write
from support.vendors import require_on_index
from support.wheels import published, unpack

pytestmark = pytest.mark.xdist_group("walkthroughs")


class Reader:
    """Works through the walk-through with this title, step by step, as if in one terminal."""

    def __init__(self, title, folder, env):
        parts = manual.WALKTHROUGHS.read_text().split("\n## ")
        [text] = [part for part in parts if part.startswith(f"{title}\n")]
        self.folder, self.env = folder, dict(env)
        self.sections = [
            re.findall(r"(?ms)^```(\w+)\n(.*?)^```$", section) for section in text.split("\n### ")
        ]

    def follow(self, number, *statuses):
        """Section 0 is the introduction. `statuses` has the exit status of each command."""
        found = []
        for language, text in self.sections[number]:
            if language == "console":
                steps = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", text)
                found += [self.run(command, shown) for command, shown in steps]
            elif named := re.match(r"(?:#|//) (add to )?(\S+)\n", text):
                path = self.folder / named[2]
                write(self.folder, {named[2]: f"{path.read_text()}\n{text}" if named[1] else text})
        assert [done.returncode for done in found] == [*statuses], found
        return [done.stdout for done in found]

    def run(self, command, shown):
        if exported := re.fullmatch(r"export (\w+)=(\w+)", command):
            self.env[exported[1]] = exported[2]
        done = subprocess.run(
            ["bash", "-c", command],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        assert_shows(done.stdout, shown)
        return done


def assert_shows(output, shown):
    """Each line must be there, in order, give or take its spacing, its time and any `…`."""
    lines = (" ".join(line.split()) for line in output.splitlines())
    for line in shown.splitlines():
        parts = re.split(r"(…|\d+\.\d s\b)", " ".join(line.split()))
        parts[::2] = map(re.escape, parts[::2])
        # Another test may have left the step's result in the cache.
        time = r"([\d.]+ s|\d+m \d+s|cached)"
        parts[1::2] = [".*" if part == "…" else time for part in parts[1::2]]
        is_there = any(re.fullmatch("".join(parts), found) for found in lines)
        assert is_there, f"the page shows\n{line}\nand the output is\n{output}"


def record_in(folder, session):
    return json.loads((folder / "test-artifacts" / session / "record.json").read_text())


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A PATH with the `jaxci` command, which is installed as the page says."""
    tools = tmp_path_factory.mktemp("tools")
    path = f"{tools / 'bin'}:{Path(find_uv_bin()).parent}:{os.environ['PATH']}"
    env = clean_environment() | {
        "PATH": path,
        "UV_TOOL_DIR": str(tools),
        "UV_TOOL_BIN_DIR": str(tools / "bin"),
        "UV_PYTHON": sys.executable,
        "UV_CONSTRAINT": str(REPOSITORY / "ci/requirements.txt"),
    }
    Reader("Install jaxci", REPOSITORY, env).follow(0, 0)
    assert shutil.which("jaxci", path=path) == str(tools / "bin/jaxci")
    return path


@pytest.fixture
def here(empty, path):
    del empty.env["PYTHONPATH"]
    empty.env["PATH"] = path
    return empty


def test_a_library_from_install_to_a_green_workflow(here):
    git(here.path, "init", "-q")
    reader = Reader("A library author", here.path, here.env)
    reader.follow(0)
    reader.follow(1, 0)
    reader.follow(2, 0, 0)
    assert (
        "the tests imported jax, jaxlib, softy from the venv"
        in record_in(here.path, TEST)["proved"]
    )
    assert (here.path / "test-artifacts" / TEST / "junit.xml").is_file()

    reader.follow(3, 0, 0)
    assert (here.path / ".venv/bin/ipython").exists()

    [table] = reader.follow(4, 0)
    assert len([line for line in table.splitlines() if "ubuntu" in line]) == 3

    reader.follow(5, 0, 0, 0, 0)
    [built] = record_in(here.path, "build-3.12-cpu/build-3.12-cpu")["wheels"]
    for row in ("tests", "x64"):
        tested = record_in(here.path, f"{TEST}-{row}/{TEST}")
        assert built | {"origin": "prebuilt"} in tested["wheels"]
        assert (tested["settings"]["JAXCI_ENABLE_X64"]["value"] == "1") == (row == "x64")


@pytest.fixture
def upstream(tmp_path, shared_cache):
    """A repository with the sources of JAX's sdist, which cannot build jaxlib."""
    folder = tmp_path / "upstream"
    unpack(published(shared_cache, "jax", JAX, sdist=True), folder)
    version = folder / "jax/version.py"
    # An sdist has its version written in, where a checkout works it out.
    unstamped = "_release_version: str | None = None"
    text = re.sub(r"(?m)^_release_version: str = .*", unstamped, version.read_text())
    version.write_text(re.sub(r"(?m)^(\s+old_version_string = ).*", rf'\1"{unstamped}"', text))
    (folder / "PKG-INFO").unlink()
    write(folder, {"build/build.py": "", "build/test-requirements.txt": ""})
    commit_all(folder)
    return folder


def test_a_jax_contributor_from_a_red_job_to_a_fix(here, upstream, tmp_path):
    git(here.path, "clone", "-q", upstream, ".")
    reader = Reader("A JAX contributor", here.path, here.env)
    reader.follow(0)
    commit_all(here.path)

    # The job, as the action runs its row, but on the released jaxlib.
    job = Workspace(tmp_path / "job", here.cache)
    git(tmp_path, "clone", "-q", here.path, job.path)
    job.env["JAXCI_JAXLIB_FROM"] = "release"
    matrix = job.run("matrix", "--channel=presubmit", "--backend=cpu", "--only=enable-x64=1")
    [row] = [row for row in json.loads(matrix.passed().stdout)["include"] if row["job"] == "test"]
    settings = {name: row["settings"][name] for name in ("JAXCI_ENABLE_X64", "JAXCI_LEG")}
    artifact = job.path / f"test-artifacts/jaxci.{row['name']}"
    run = job.run(row["session"], **settings, JAXCI_ARTIFACTS_DIR=artifact)
    [(_, end_of_log)] = reader.sections[1]
    assert_shows(run.failed().stdout, end_of_log)

    write(tmp_path, {"bin/gh": f'#!/bin/sh\nmkdir -p "$5" && cp -r "{artifact}" "$5"\n'})
    (tmp_path / "bin/gh").chmod(0o755)
    reader.env["PATH"] = f"{tmp_path / 'bin'}:{reader.env['PATH']}"
    _, replay = reader.follow(2, 0, 1)
    assert "using the run's own jax-" in replay
    assert "of 1 test, 1 failed" in replay
    assert git(here.path, "diff") == ""

    reader.follow(3, 0, 0, 1)
    [only_failed] = reader.follow(4, 0)
    assert "2 passed" not in only_failed
    assert record_in(here.path, TEST)["settings"]["JAXCI_ENABLE_X64"]["value"] == "1"


# The head of a PJRT_Api, which is all that `check` reads.
def test_a_plugin_vendor_from_a_checkout_to_a_tested_wheel(here, tmp_path):
    require_on_index("xla-cpu-pjrt", here.env)
    env = here.env | {"JAXCI_JAX_VERSION": "", "JAXCI_DEVICE_LOCK_DIR": str(tmp_path / "locks")}
    reader = Reader("A plugin vendor", here.path, env | {"JAXCI_WORKERS": "2"})
    reader.follow(0)
    commit_all(here.path)
    reader.follow(1)

    reader.follow(2, 0, 0)
    [wheel] = (here.path / "dist").glob("*.whl")
    sha256 = hashlib.sha256(wheel.read_bytes()).hexdigest()

    reader.follow(3, 0, 0, 1)
    assert record_in(here.path, "test-3.12-acme")["steps"] == []

    reader.follow(4, 0, 0, 0)
    for session in ("check-3.12-acme", "test-3.12-acme"):
        wheels = record_in(here.path, session)["wheels"]
        assert (sha256, "prebuilt") in [(found["sha256"], found["origin"]) for found in wheels]
