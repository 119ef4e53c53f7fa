"""Runs a project under jaxci, and a copy of it under plain pytest in an editable venv."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from uv import find_uv_bin

from support.running import TEST, clean_environment

# What jaxci keeps in its cache and plain pytest in the checkout, and each one's own leavings.
_NOT_COMPARED = ("__pycache__", ".pytest_cache", ".hypothesis", "test-artifacts", ".egg-info")


def outcomes(junit):
    """By test. Pytest and jaxci name a file that skips itself differently, so those count apart."""
    found = {}
    for case in ElementTree.parse(junit).iter("testcase"):
        tags = {child.tag for child in case}
        outcome = "skipped" if "skipped" in tags else "passed"
        outcome = "failed" if tags & {"failure", "error"} else outcome
        classname, name = case.get("classname"), case.get("name")
        is_file = not classname or name in (classname, case.get("file"))
        key = (classname or name) if is_file else f"{classname}::{name}"
        # jaxci adds a case of its own to a run that fails apart from its tests.
        if classname != "jaxci" and key:
            found[key] = "failed" if found.get(key) == "failed" else outcome
    return found


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and not any(part.endswith(_NOT_COMPARED) for part in path.parts)
    }


@dataclass
class Result:
    passed: bool
    outcomes: dict
    files: dict
    """For each file in the checkout, whether it is as it was before the first run."""

    @classmethod
    def of(cls, status, junit, folder, before):
        files = {name: before.get(name) == text for name, text in contents(folder).items()}
        return cls(status == 0, outcomes(junit) if junit.exists() else {}, files)


class Differential:
    def __init__(self, project, folder):
        self.project, self._folder, self.copy = project, folder, folder / "checkout"
        self.venv = folder / "venv"
        """Plain pytest's. One serves all the tests, which then share its bytecode."""
        self.run = self.output = None
        """jaxci's last run, and plain pytest's last output."""
        self._before = {}

    def check(self, *args, passes, cwd=".", **env):
        """Two runs of each must agree, with `passes` too if it is given. Returns the outcomes."""
        self.copy_project()
        self.compare(*args, passes=passes, cwd=cwd, **env)
        return self.compare(*args, passes=passes, cwd=cwd, **env)

    def copy_project(self):
        shutil.rmtree(self.copy, ignore_errors=True)
        shutil.copytree(self.project.path, self.copy, ignore=shutil.ignore_patterns(*_NOT_COMPARED))
        self._before = contents(self.copy)

    def compare(self, *args, passes, cwd=".", **env):
        """One run of each, on what the runs since `copy_project` have left."""
        self.run = run = self.project.run(TEST, *args, cwd=cwd, **env)
        assert run.record["packages"], run
        ours = Result.of(run.status, run.folder / "junit.xml", self.project.path, self._before)
        self._install(run.record)
        theirs = self._plain(args, cwd, env)
        assert passes in (None, theirs.passed), self.output
        assert ours == theirs, f"{run!r}\n{run.log[-3000:]}\n{self.output}"
        return ours.outcomes

    def _install(self, record):
        built = {wheel["name"] for wheel in record["wheels"] if wheel["origin"] == "source"}
        pins = [f"{name}=={v}" for name, v in record["packages"].items() if name not in built]
        uv = find_uv_bin()
        if not self.venv.exists():
            self._call([uv, "venv", "--python", record["interpreter"]["executable"], self.venv])
        layout = sorted(name for name in self._before if not name.startswith("tests/"))
        wanted = ascii([pins, layout, self._before["pyproject.toml"]])
        stamp = self.venv / "installed"
        if not stamp.exists() or stamp.read_text() != wanted:
            options = ["--exact", "--no-deps", *(f"--reinstall-package={name}" for name in built)]
            self._call([uv, "pip", "install", "-p", self.venv, *options, *pins, "-e", self.copy])
            stamp.write_text(wanted)

    def _call(self, argv):
        done = subprocess.run(argv, env=clean_environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def _plain(self, args, cwd, env):
        junit = self._folder / "junit.xml"
        junit.unlink(missing_ok=True)
        environ = clean_environment() | {"JAX_PLATFORMS": "cpu"}
        environ["PATH"] = f"{self.venv / 'bin'}:{environ['PATH']}"
        done = subprocess.run(
            ["pytest", "--continue-on-collection-errors", f"--junitxml={junit}", *args],
            cwd=Path(self.copy, cwd),
            env=environ | {name: str(value) for name, value in env.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.output = done.stdout
        return Result.of(done.returncode, junit, self.copy, self._before)
