# /// script
# requires-python = ">=3.11"
# dependencies = ["nox"]
# ///
"""jaxci: build, audit and test JAX wheels. Every session answers `-- --help`."""

import os
import sys
from pathlib import Path

import nox

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "ci"))

import jaxci  # noqa: E402
from jaxci.cli import startup  # noqa: E402

# jaxci's dependencies are not in the metadata above, since Nox would install them unpinned at every
# start, with pip's report on standard output, where `settings -- --json` must be alone.
if not Path(sys.prefix, "jaxci-ready").exists():
    os.chdir(startup.folder())
    os.environ["_JAXCI_PROGRAM"] = "nox"
    os.execv(sys.executable, [sys.executable, str(ROOT / "ci" / "nox"), *sys.argv[1:]])

from jaxci.config.projects import discovery  # noqa: E402

startup.speed_up_imports()
jaxci.register(discovery.enclosing(startup.folder()))


def _install_tools(session: nox.Session) -> None:
    session.chdir(ROOT)
    session.install("--quiet", "-r", "ci/requirements-dev.txt")


def _answers_help(session: nox.Session, text: str) -> bool:
    asked = bool({"-h", "--help"} & set(session.posargs))
    if asked:
        print(f"usage: nox -s {session.name} -- {text}")
    return asked


@nox.session(default=False, venv_backend="uv|virtualenv", reuse_venv=True)
def selftest(session: nox.Session) -> None:
    """Run jaxci's own tests."""
    if not _answers_help(session, "[PYTEST ARGUMENTS]"):
        _install_tools(session)
        session.run("pytest", "-n", "auto", "--dist", "loadgroup", *session.posargs)


@nox.session(default=False, venv_backend="uv|virtualenv", reuse_venv=True)
def lint(session: nox.Session) -> None:
    """Check jaxci's own code: ruff, mypy and the layers."""
    if not _answers_help(session, "[--fix]"):
        _install_tools(session)
        fix = "--fix" in session.posargs
        session.run("ruff", "format", *([] if fix else ["--check"]))
        session.run("ruff", "check", *(["--fix"] if fix else []))
        session.run("mypy")
        session.run("lint-imports", "--no-cache", env={"PYTHONPATH": "ci"})


@nox.session(default=False, venv_backend="uv|virtualenv", reuse_venv=True)
def benchmark(session: nox.Session) -> None:
    """Time jaxci beside bare pytest, a plain noxfile and tox."""
    _install_tools(session)
    env = {
        "PYTHONPATH": f"{ROOT / 'ci'}{os.pathsep}{ROOT / 'tests'}",
        "BENCHMARK_START": session.invoked_from,
    }
    session.run("python", "-P", "-m", "benchmarks.run", *session.posargs, env=env)
