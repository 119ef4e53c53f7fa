"""Reads a git checkout without changing it, its index or the user's configuration."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from jaxci.system import Command, Finished, Runner, files

# Set inside git hooks, where they would aim every git command at the hook's own repository.
LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_NAMES_AT_ONCE = 2000
_SHARED_BY_WORKTREES = ("config", "info", "packed-refs", "refs", "reftable", "shallow")


@dataclass(frozen=True)
class Checkout:
    top: Path
    git_dir: Path
    common_dir: Path
    commit: str
    """Empty before the first commit."""
    committed: int
    authored: int


def query(
    runner: Runner,
    folder: Path,
    *argv: str,
    env: Mapping[str, str] | None = None,
    stdin: Path | None = None,
) -> Finished:
    # In a CI container the checkout often belongs to another user. Its code is run anyway.
    top = files.repository_of(folder) or folder
    git = ["git", "--no-optional-locks", "-c", f"safe.directory={top}", *argv]
    variables = {**dict.fromkeys(LOCATING_VARIABLES), **(env or {})}
    return runner.query(Command(git, folder, variables, stdin=stdin), timeout=600)


def ask(runner: Runner, folder: Path, *argv: str) -> str | None:
    """What git prints, or None where it fails or is not installed."""
    if not files.repository_of(folder):
        return None
    finished = query(runner, folder, *argv)
    return finished.stdout if finished.status == 0 else None


def commit_of(runner: Runner, folder: Path, name: str) -> str:
    """The commit that the user means by `name`, if there is one."""
    argv = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    return (ask(runner, folder, *argv) or "").strip()


def inspect(runner: Runner, folder: Path) -> Checkout | None:
    places = ask(runner, folder, "rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir")
    if places is None:
        return None
    top, git_dir, common_dir = ((folder / line).resolve() for line in places.splitlines())
    head = ask(runner, folder, "log", "-1", "--no-show-signature", "--format=%H %ct %at")
    commit, committed, authored = head.split() if head else ("", "0", "0")
    return Checkout(top, git_dir, common_dir, commit, int(committed), int(authored))


def holding(runner: Runner, folder: Path) -> Checkout | None:
    """The checkout that a folder is part of. An sdist in an ignored folder is no part of one."""
    checkout = inspect(runner, folder)
    if checkout and checkout.top != folder and ask(runner, folder, "check-ignore", "."):
        return None
    return checkout


def copy_history(runner: Runner, checkout: Checkout, copy: Path) -> None:
    """Makes `copy` a repository like the checkout, so that a build there can use git.

    It borrows the objects, and has its own of everything that git writes to.
    """
    private = copy / ".git"
    files.remove_tree(private)
    files.write(private / "objects/info/alternates", f"{checkout.common_dir / 'objects'}\n")
    shared = [checkout.common_dir / name for name in _SHARED_BY_WORKTREES]
    for path in (*shared, checkout.git_dir / "HEAD", *checkout.git_dir.glob("*index*")):
        if path.is_dir():
            shutil.copytree(path, private / path.name)
        elif path.is_file() and path.suffix != ".lock":
            shutil.copyfile(path, private / path.name)
    for change in (["--unset", "core.worktree"], ["core.bare", "false"]):
        query(runner, Path("/"), "config", "--file", str(private / "config"), *change)
    # The files that were not copied must not look deleted, and so make the version dirty.
    absent = (ask(runner, copy, "ls-files", "-z", "--deleted") or "").split("\0")[:-1]
    uncopied = [name for name in absent if os.path.lexists(checkout.top / name)]
    for start in range(0, len(uncopied), _NAMES_AT_ONCE):
        batch = uncopied[start : start + _NAMES_AT_ONCE]
        ask(runner, copy, "update-index", "--skip-worktree", "--", *batch)
