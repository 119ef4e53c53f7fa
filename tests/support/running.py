"""Runs the `jaxci` command on a small project, and reads what it leaves."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from jaxci.config import declared
from jaxci.system.files import digest
from support import JAX, PYTHON, REPOSITORY

TEST = f"test-{PYTHON}-cpu"
BUILD = f"build-{PYTHON}-cpu"
JAXCI = [sys.executable, "-P", "-m", "jaxci"]

PYPROJECT = """\
[build-system]
requires = ["flit_core>=3.9,<4"]
build-backend = "flit_core.buildapi"

[project]
name = "demo"
version = "1.0"
description = "A project to test"
"""
SETUPTOOLS = """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "demo"
version = "1.0"

[tool.setuptools]
packages = ["demo"]
"""
LIBRARY = {
    "pyproject.toml": PYPROJECT,
    "demo/__init__.py": "ANSWER = 42\n",
    "tests/test_demo.py": "import demo\n\ndef test_answer():\n    assert demo.ANSWER == 42\n",
}


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(textwrap.dedent(content))


def git(folder, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    argv = ["git", *identity, "-c", "commit.gpgsign=false", "-c", "protocol.file.allow=always"]
    return subprocess.run(
        [*argv, *args], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def commit_all(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "A commit")


def snapshot(folder):
    return {p: (p.stat().st_size, p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


def clean_environment():
    dropped = (
        "JAXCI_",
        "_JAXCI_",
        "JAX_",
        "XLA_",
        "PYTEST_",
        "NOX",
        "GITHUB_",
        "FORCE_COLOR",
        "PYTHONDONT",
    )
    kept = (k for k in os.environ if not k.startswith(dropped) and k not in declared.SETTINGS)
    # Otherwise uv would download a missing Python, libtpu ask a metadata server, and git upstream.
    closed = {
        "UV_PYTHON_DOWNLOADS": "never",
        "TPU_SKIP_MDS_QUERY": "1",
        "GIT_ALLOW_PROTOCOL": "file",
    }
    return {name: os.environ[name] for name in kept} | closed


def without_network():
    """A prefix that runs a command in an empty network namespace, where that is permitted."""
    for flags in ("-n", "-rn"):
        argv = [shutil.which("unshare") or "false", flags]
        if subprocess.run([*argv, "true"], capture_output=True).returncode == 0:
            return argv
    return []


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def marked(variable):
    """The processes that have inherited it."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        try:
            found += [int(path.parent.name)] * (variable.encode() in path.read_bytes())
        except OSError:
            continue
    return list(filter(is_alive, found))


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str
    folder: Path

    def __post_init__(self):
        # Read now: the next run replaces them.
        path = self.folder / "record.json"
        self.record = json.loads(path.read_text()) if path.exists() else None
        self.junit = ElementTree.parse(self.folder / "junit.xml") if self.record else None
        self.log = (self.folder / "log.txt").read_text() if self.record else ""

    def __repr__(self):
        return f"exit {self.status}\n{self.output}"

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def counts(self):
        return {key: count for key, count in self.record["tests"].items() if count}

    @property
    def worked(self):
        """The steps that were not cached."""
        return [step["name"] for step in self.record["steps"] if not step["cached"]]

    def wheel(self, name):
        return next(wheel for wheel in self.record["wheels"] if wheel["name"] == name)

    def passed(self):
        __tracebackhide__ = True
        assert self.status == 0, f"{self!r}\n{self.log[-6000:]}"
        return self

    def failed(self, *phrases):
        __tracebackhide__ = True
        assert self.status == 1, repr(self)
        assert "raised exception" not in self.output
        assert "a bug in jaxci" not in self.output, self.log
        for phrase in phrases:
            assert phrase in self.output, repr(self)
        return self


@dataclass
class Workspace:
    path: Path
    cache: Path

    def __post_init__(self):
        self.env = clean_environment() | {
            "PYTHONPATH": str(REPOSITORY / "ci"),
            "JAXCI_CACHE_DIR": str(self.cache),
            "JAXCI_JAX_VERSION": JAX,
            # For the sessions that would take the Python which runs these tests.
            "JAXCI_HERMETIC_PYTHON_VERSION": PYTHON,
            "JAXCI_WORKERS": "1",
        }

    def write(self, files):
        write(self.path, files)

    def history(self, session):
        """The folder of what jaxci remembers about this session's tests."""
        key = digest([self.path.resolve(), session])
        return Path(self.env["JAXCI_CACHE_DIR"], "jaxci-1/history", key)

    def pytest_state(self, session=TEST):
        """The folder of pytest's own cache, which `--lf` goes by."""
        return self.history(session).parent.with_name("pytest") / self.history(session).name

    def notes(self, session=TEST):
        """The folder of what `--changed` has noted, which goes by the project's name."""
        return Path(self.env["JAXCI_CACHE_DIR"], "jaxci-1/changed", digest(["demo", session]))

    def forget_passes(self):
        for session in (TEST, "test-3.11-cpu", f"test-{PYTHON}-rocm"):
            shutil.rmtree(self.notes(session), ignore_errors=True)

    def configure(self, text):
        with (self.path / "pyproject.toml").open("a") as file:
            file.write(f"\n{textwrap.dedent(text)}\n")

    def start(self, session, *args, command=JAXCI, nox=(), cwd=".", stdin=None, **env):
        return subprocess.Popen(
            [*command, *nox, "-s", session, "--", *map(str, args)],
            cwd=self.path / cwd,
            env=self.env | {name: str(value) for name, value in env.items()},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, session):
        try:
            stdout, stderr = process.communicate(timeout=900)
        finally:
            process.terminate()
        return Run(process.returncode, stdout, stderr, self.path / "test-artifacts" / session)

    def run(self, session, *args, **options):
        return self.finish(self.start(session, *args, **options), session)
