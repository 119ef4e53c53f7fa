"""The git commands for the repositories that jaxci has made itself."""

import os
from pathlib import Path

from jaxci.system import Command, Runner, SourceError
from .git import LOCATING_VARIABLES

_ALWAYS = ("-c", f"core.hooksPath={os.devnull}", "-c", "gc.auto=0", "-c", "maintenance.auto=false")
# Signing, line-end conversion or the user's name would give each machine another commit.
_IMPERSONAL = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_COMMITTER_NAME": "jaxci",
    "GIT_COMMITTER_EMAIL": "jaxci@localhost",
    "LC_ALL": "C",
    "TZ": "UTC",
}
_PERSONAL = (
    *("GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS", "GIT_TEMPLATE_DIR", "GIT_DIFF_OPTS"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"),
)


def remote(runner: Runner, folder: Path | None, *argv: str | Path) -> Command:
    """A git command with the user's configuration, for its credentials and proxies."""
    env = {**_removed(runner, LOCATING_VARIABLES), "GIT_TERMINAL_PROMPT": "0"}
    return Command(["git", *_within(folder), *argv], Path.cwd(), env)


def local(runner: Runner, folder: Path | None, *argv: str | Path, **env: str) -> Command:
    """A git command without the user's configuration, so everyone gets the same result."""
    git = ["git", *_within(folder), "-c", f"core.attributesFile={os.devnull}", *argv]
    removed = _removed(runner, (*LOCATING_VARIABLES, *_PERSONAL))
    return Command(git, Path.cwd(), {**removed, **env}, unshown_env=_IMPERSONAL)


def do(runner: Runner, folder: Path | None, *argv: str | Path, **env: str) -> str:
    """What a local command prints, where it has no reason of its own to fail."""
    finished = runner.run(local(runner, folder, *argv, **env), capture=True)
    return finished.check(SourceError, f"git {argv[0]}").stdout.strip()


def ask(runner: Runner, folder: Path, *argv: str) -> str | None:
    """What a local command that changes nothing prints, or None where it says no."""
    finished = runner.query(local(runner, folder, "--no-optional-locks", *argv), timeout=600)
    return finished.stdout.strip() if finished.status == 0 else None


def commit_of(runner: Runner, folder: Path, name: str) -> str | None:
    return ask(runner, folder, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")


def contains(runner: Runner, folder: Path, commit: str, ancestor: str) -> bool:
    return ask(runner, folder, "merge-base", "--is-ancestor", ancestor, commit) is not None


def _within(folder: Path | None) -> list[str | Path]:
    return ["-C", folder, *_ALWAYS] if folder else []


def _removed(runner: Runner, names: tuple[str, ...]) -> dict[str, str | None]:
    return {name: None for name in names if name in runner.environ}
