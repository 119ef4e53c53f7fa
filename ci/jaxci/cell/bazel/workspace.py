"""A project's Bazel workspace, ready to run in: the clean copy, its configs, and its XLA."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from jaxci.cell.sources import tree, xla
from jaxci.cell.sources.packages import Source
from jaxci.cell.sources.tree import Tree
from jaxci.config import Project
from jaxci.config.backends.schema import BazelConfig
from jaxci.results.record import SourceRecord
from jaxci.system import files
from . import options
from .client import BazelClient

# git ignores it, and a developer who has one means it to apply.
_PERSONAL = ".bazelrc.user"


@dataclass
class Workspace:
    project: Project
    python: str
    client: BazelClient
    overrides: list[SourceRecord] = field(default_factory=list)
    """XLA, once it has been fetched in place of the one that the checkout pins."""

    @cached_property
    def tree(self) -> tree.Tree:
        context = self.client.context
        return tree.read(self.project.home, context.runner, context.cache, context.settings.outputs)

    @cached_property
    def xla(self) -> Source | None:
        found = xla.obtain(self.client.context)
        if found:
            self.overrides.append(found.record)
        return found

    @property
    def blanks(self) -> dict[str, str]:
        return options.blanks(self.python, options.host())

    def configs(self, table: BazelConfig, more: Sequence[str] = ()) -> list[str]:
        defined = options.defined_configs(
            self.project.home / table.workspace, table.startup_options
        )
        return options.configs(table, self.client.context.settings, self.blanks, defined, more)

    def personal_options(self, table: BazelConfig) -> str:
        path = self.project.home / table.workspace / _PERSONAL
        return files.sha256(path) if path.is_file() else ""

    @contextmanager
    def opened(self, folder: str) -> Iterator[tuple[Path, Path]]:
        """`folder` within the clean copy, and the place for Bazel's state, for one run at a time.

        Only what has changed is written, so that Bazel's work stays valid.
        """
        cache, runner = self.client.context.cache, self.client.context.runner
        entry = cache.entry("workspaces", self.tree.root)
        top, listing = entry.path / "source", entry.path / "files.json"
        root = self.tree.place_in(top)
        with entry.locked():
            runner.journal.action(f"bring {root} up to date with {self.tree.root}")
            if not runner.dry_run:
                if cache.is_stale(entry.path):
                    listing.unlink(missing_ok=True)
                _update(self.tree, root, listing)
                files.remove_tree(top / ".git")
                self.tree.copy_history(top, runner)
                if (personal := self.project.home / folder / _PERSONAL).is_file():
                    shutil.copyfile(personal, root / folder / _PERSONAL)
            yield root / folder, entry.path / "state" / files.digest(folder)[:8]


def _update(tree: Tree, root: Path, listing: Path) -> None:
    known = files.read_json_object(listing)
    # With no listing, which an interrupted update also leaves, nothing there can be trusted.
    listing.unlink(missing_ok=True)
    if not known:
        files.remove_tree(root)
    root.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(root, {root / file.name for file in tree.files})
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


def _remove_leftovers(root: Path, sources: set[Path]) -> None:
    """What an earlier command left, such as an rc file or `build/lib`, could change this one."""
    wanted = sources | {folder for path in sources for folder in path.parents}
    for parent, folders, names in os.walk(root):
        for path in {Path(parent, name) for name in (*folders, *names)} - wanted:
            if path.is_dir() and not path.is_symlink():
                files.remove_tree(path)
            else:
                path.unlink()


def _touched(path: Path) -> int:
    """So that a file which a build has rewritten is put back."""
    try:
        return path.lstat().st_mtime_ns
    except OSError:
        return 0
