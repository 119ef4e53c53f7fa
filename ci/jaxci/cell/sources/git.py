"""Reads a git checkout without changing it, its index or the user's configuration."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from jaxci.system import Command, Runner

# Set inside git hooks, where they would aim every git command at the hook's own repository.
LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_NAMES_AT_ONCE = 2000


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


def ignore_uncopied(runner: Runner, checkout: Checkout, copy: Path) -> None:
    """The files that were not copied must not look deleted, and so make the version dirty."""
    absent = _listed(runner, copy, "--deleted")
    _mark(runner, copy, "--skip-worktree", [n for n in absent if os.path.lexists(checkout.top / n)])


def assume_unchanged(runner: Runner, checkout: Checkout, copy: Path) -> None:
    """Git would otherwise read every file of the copy, to learn what the checkout can tell it."""
    unchanged = {*_listed(runner, copy, "--cached")} - {
        *_listed(runner, checkout.top, "--modified")
    }
    _mark(runner, copy, "--assume-unchanged", sorted(unchanged))


def _listed(runner: Runner, folder: Path, kind: str) -> list[str]:
    return (ask(runner, folder, "ls-files", "-z", kind) or "").split("\0")[:-1]


def _mark(runner: Runner, copy: Path, flag: str, names: list[str]) -> None:
    for start in range(0, len(names), _NAMES_AT_ONCE):
        batch = names[start : start + _NAMES_AT_ONCE]
        ask(runner, copy, "-c", "core.splitIndex=false", "update-index", flag, "--", *batch)


def share_history(checkout: Checkout, copy: Path) -> None:
    """Lets a build in `copy` ask git for its version, as it could in the checkout.

    This is a linked worktree that the repository is not told of. Its HEAD and its index, which
    `git describe --dirty` rewrites, are its own.
    """
    private = copy / ".git"
    private.mkdir()
    (private / "commondir").write_text(f"{checkout.common_dir}\n")
    for path in (checkout.git_dir / "HEAD", *checkout.git_dir.glob("*index*")):
        if path.is_file() and path.suffix != ".lock":
            shutil.copyfile(path, private / path.name)
