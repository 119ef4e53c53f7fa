"""Reads a git checkout without changing it, its index or the user's configuration."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from jaxci.system import Command, Runner, files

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


def ask(runner: Runner, folder: Path, *argv: str) -> str | None:
    """What git prints, or None where it fails or is not installed."""
    top = next((p for p in (folder, *folder.parents) if (p / ".git").exists()), None)
    if top is None:
        return None
    # In a CI container the checkout often belongs to another user. Its code is run anyway.
    git = ["git", "--no-optional-locks", "-c", f"safe.directory={top}", *argv]
    finished = runner.query(Command(git, folder, dict.fromkeys(LOCATING_VARIABLES)), timeout=600)
    return finished.stdout if finished.status == 0 else None


def inspect(runner: Runner, folder: Path) -> Checkout | None:
    places = ask(runner, folder, "rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir")
    if places is None:
        return None
    top, git_dir, common_dir = ((folder / line).resolve() for line in places.splitlines())
    head = ask(runner, folder, "log", "-1", "--no-show-signature", "--format=%H %ct %at")
    commit, committed, authored = head.split() if head else ("", "0", "0")
    return Checkout(top, git_dir, common_dir, commit, int(committed), int(authored))


def list_files(runner: Runner, folder: Path) -> tuple[list[str], list[str]] | None:
    """The tracked names and the untracked ones that are not ignored, relative to `folder`."""
    listed = ask(
        runner, folder, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"
    )
    if listed is None:
        return None
    entries = listed.split("\0")[:-1]
    tracked = [entry[2:] for entry in entries if entry[0] != "?"]
    return tracked, [entry[2:].rstrip("/") for entry in entries if entry[0] == "?"]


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
    config = ["git", "config", "--file", str(private / "config")]
    for change in (["--unset", "core.worktree"], ["core.bare", "false"]):
        runner.query(Command([*config, *change], Path("/"), dict.fromkeys(LOCATING_VARIABLES)))
    # The files that were not copied must not look deleted, and so make the version dirty.
    absent = (ask(runner, copy, "ls-files", "-z", "--deleted") or "").split("\0")[:-1]
    uncopied = [name for name in absent if os.path.lexists(checkout.top / name)]
    for start in range(0, len(uncopied), _NAMES_AT_ONCE):
        batch = uncopied[start : start + _NAMES_AT_ONCE]
        ask(runner, copy, "update-index", "--skip-worktree", "--", *batch)
