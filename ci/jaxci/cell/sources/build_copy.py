"""A clean copy of a working tree that stays in one place, for builds that keep state."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxci.cell.sources import git
from jaxci.cell.sources.tree import Tree
from jaxci.system import Cache, Runner, files


@contextmanager
def synchronised(tree: Tree, cache: Cache, runner: Runner) -> Iterator[tuple[Path, Path]]:
    """The copy's root, and a folder beside it for the build's state. One run has it at a time.

    Only what has changed is written, and what a build has left there stays.
    """
    entry = cache.entry("workspaces", tree.root)
    top = entry.path / "source"
    root = tree.place_in(top)
    with entry.locked():
        runner.journal.action(f"bring {root} up to date with {tree.root}")
        if not runner.dry_run:
            if cache.is_stale(entry.path):
                # With it goes whatever earlier builds have left in the copy.
                (entry.path / "files.json").unlink(missing_ok=True)
            _update(tree, root, entry.path / "files.json")
            files.remove_tree(top / ".git")
            if tree.checkout:
                git.share_history(tree.checkout, top)
                git.ignore_uncopied(runner, tree.checkout, top)
        yield root, entry.path / "state"


def _update(tree: Tree, root: Path, listing: Path) -> None:
    known = files.read_json_object(listing)
    # With no listing, which an interrupted update also leaves, nothing there can be trusted.
    listing.unlink(missing_ok=True)
    if not known:
        files.remove_tree(root)
    root.mkdir(parents=True, exist_ok=True)
    for name in known.keys() - {file.name for file in tree.files}:
        (root / name).unlink(missing_ok=True)
    current = {}
    for file in tree.files:
        target = root / file.name
        if known.get(file.name) != [file.content, file.mode, _touched(target)]:
            if target.is_dir() and not target.is_symlink():
                shutil.rmtree(target)
            target.unlink(missing_ok=True)
            tree.copy_file(file, root)
        current[file.name] = [file.content, file.mode, _touched(target)]
    files.write_json(listing, current)


def _touched(path: Path) -> int:
    """So that a file which a build has rewritten is put back."""
    try:
        return path.lstat().st_mtime_ns
    except OSError:
        return 0
