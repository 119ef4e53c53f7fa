"""A copy of a project, and the ways to run its tests, all with the same package versions."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from uv import find_uv_bin

from support import PYTHON, REPOSITORY
from support.differential import outcomes
from support.running import JAXCI, clean_environment, git
from support.terminal import terminal

_NOXFILE = """\
import nox

@nox.session(python={python!r}, venv_backend="uv")
def test(session):
    session.chdir({project!r})
    session.install("-r", {pins!r}, ".")
    session.run("pytest", *session.posargs)

@nox.session(venv_backend="none", default=False)
def empty(session):
    pass
"""
_TOX = """\
[tox]
setupdir = {project}

[testenv]
base_python = {python}
package = wheel
change_dir = {project}
pass_env = *
deps = -r {pins}
commands = pytest {{posargs}}
"""


@dataclass
class Result:
    seconds: float
    outcomes: dict
    record: dict | None = None

    @property
    def failing(self):
        return {test for test, outcome in self.outcomes.items() if outcome == "failed"}

    @property
    def counts(self):
        found = list(self.outcomes.values())
        return ", ".join(f"{found.count(outcome):,} {outcome}" for outcome in sorted({*found}))


class Arena:
    def __init__(self, source, folder, edited, peers, workers):
        self.workers = workers
        self.folder, self.project, self.peers = folder, folder / "project", peers
        ignored = shutil.ignore_patterns("test-artifacts", ".nox", ".tox", ".venv")
        shutil.copytree(source, self.project, symlinks=True, ignore=ignored)
        if (self.project / ".git").is_dir():
            # This refreshes the index. Until then, each question has git hash every copied file.
            git(self.project, "status")
        inits = (
            p
            for pattern in ("*/__init__.py", "src/*/__init__.py")
            for p in sorted(self.project.glob(pattern))
        )
        self.edited = (
            self.project / edited
            if edited
            else next(p for p in inits if p.parent.name not in ("tests", "examples"))
        )
        self.env = clean_environment() | {"JAXCI_CACHE_DIR": str(folder / "cache")}
        chosen = ("JAXCI_JAX_VERSION", "JAXCI_JAXLIB_FROM")
        self.env |= {name: os.environ[name] for name in chosen if name in os.environ}
        self.env["TESTMON_DATAFILE"] = str(folder / "testmon/data")
        (folder / "testmon").mkdir()
        self._own = self.env | {"PYTHONPATH": str(REPOSITORY / "ci")}
        self.use_python(PYTHON)

    def use_python(self, version):
        """Gives every runner a venv of that Python, with the packages that jaxci chooses."""
        folder, peers = self.folder, self.peers
        self._session = f"test-{version}-cpu"
        self._call([*JAXCI, "--install-only", "-s", self._session], self._own, check=True)
        path = self.project / f"test-artifacts/install-{version}-cpu/record.json"
        self.record = json.loads(path.read_text())
        built = {wheel["name"] for wheel in self.record["wheels"] if wheel["origin"] == "source"}
        pins = folder / "pins.txt"
        pins.write_text(
            "".join(f"{n}=={v}\n" for n, v in self.record["packages"].items() if n not in built)
        )
        python = self.record["interpreter"]["executable"]
        # tox looks on PATH for the Python that builds, and stops at an unselected pyenv's shim.
        self.env["PATH"] = f"{Path(python).parent}{os.pathsep}{self.env['PATH']}"
        uv, ready = find_uv_bin(), folder / f"ready-{version}"
        self._call([uv, "venv", "--allow-existing", "-p", python, ready], self.env, check=True)
        flags = ["--no-deps", "--compile-bytecode", "-r", pins, "-e", self.project]
        if "testmon" in peers:
            flags += ["pytest-testmon", "coverage"]
        self._call([uv, "pip", "install", "--python", ready, *flags], self.env, check=True)
        self.site = next(ready.glob("lib/*/site-packages"))
        facts = {"python": python, "project": str(self.project), "pins": str(pins)}
        (folder / "noxfile.py").write_text(_NOXFILE.format(**facts))
        (folder / "tox.ini").write_text(_TOX.format(**facts))
        self._commands = {
            "pytest": [ready / "bin/python", "-m", "pytest", "-p", "no:pytest-testmon"],
            "testmon": [ready / "bin/python", "-m", "pytest", "--testmon-forceselect"],
            "nox": [sys.executable, "-m", "nox", "-f", folder / "noxfile.py", "-r", "--"],
            "tox": [
                sys.executable,
                "-m",
                "tox",
                "-c",
                folder / "tox.ini",
                "--root",
                self.project,
                "--workdir",
                folder / "tox",
                "-e",
                "py",
                "--",
            ],
        }
        self.test_env = {}

    def described(self):
        versions = {
            name: self.record["packages"].get(name) for name in ("jax", "pytest", "pytest-xdist")
        }
        return {
            "python": self.record["interpreter"]["version"],
            "cores": os.cpu_count(),
            "workers": self.workers,
            **versions,
        }

    @contextmanager
    def watching(self, *args):
        argv = [*JAXCI, "-s", "watch", "-P", PYTHON, "--", *args]
        with terminal(argv, self.project, self._own) as screen:
            try:
                yield screen
            finally:
                screen.process.terminate()

    def log(self):
        return (self.project / "test-artifacts" / self._session / "log.txt").read_text()

    def edit(self):
        with self.edited.open("a") as file:
            file.write(f"# {time.time_ns()}\n")

    def forget(self):
        """Leaves the downloads, the venv and the bytecode."""
        for kind in ("compiled", "history", "changed"):
            for path in self.folder.glob(f"cache/*/{kind}"):
                shutil.rmtree(path)
        shutil.rmtree(self.folder / "jax-caches", ignore_errors=True)

    def jaxci(self, *args, workers=""):
        """With None for `workers`, jaxci chooses them."""
        chosen = (
            {} if workers is None else {"JAXCI_WORKERS": str(max(int(workers or self.workers), 1))}
        )
        seconds = self._call([*JAXCI, "-s", self._session, "--", *args], self._own | chosen)
        folder = self.project / "test-artifacts" / self._session
        record = json.loads((folder / "record.json").read_text())
        # Bare pytest must be free to show a failure that jaxci's choice of platform causes.
        self.test_env = {k: v for k, v in record["test_env"].items() if k != "JAX_PLATFORMS"}
        return Result(seconds, outcomes(folder / "junit.xml"), record)

    def peer(self, name, *args, workers=""):
        """With the variables that the tests got from jaxci, as JAX's own script sets them.

        A name that ends in `+cache` also gets JAX's compilation cache.
        """
        junit = self.folder / "junit.xml"
        junit.unlink(missing_ok=True)
        runner, _, cached = name.partition("+")
        argv = [
            *self._commands[runner],
            "-n",
            workers or self.workers,
            f"--junitxml={junit}",
            *args,
        ]
        seconds = self._call(
            argv, self.env | self.test_env | (self._cache_of(name) if cached else {})
        )
        if not junit.exists():
            sys.exit(f"{name} ran no tests:\n{(self.folder / 'output').read_text()[-3000:]}")
        result = Result(seconds, outcomes(junit))
        result.record = {"own": float(ElementTree.parse(junit).find("testsuite").get("time"))}
        return result

    def _cache_of(self, name):
        """The three variables that give a runner JAX's own compilation cache."""
        return {
            "JAX_COMPILATION_CACHE_DIR": str(self.folder / "jax-caches" / name),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES": "-1",
        }

    def empty_session(self):
        """The seconds that Nox takes by itself, which jaxci can never be under."""
        argv = [sys.executable, "-m", "nox", "-f", self.folder / "noxfile.py", "-s", "empty"]
        return self._call(argv, self.env, check=True)

    def _call(self, argv, env, check=False):
        with (self.folder / "output").open("w") as output:
            began = time.perf_counter()
            status = subprocess.call(argv, cwd=self.project, env=env, stdout=output, stderr=output)
        if check and status:
            sys.exit((self.folder / "output").read_text()[-3000:])
        return time.perf_counter() - began
