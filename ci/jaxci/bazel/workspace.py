"""A project's Bazel workspace, ready to run in: the clean copy, its configs, and its XLA."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jaxci.backends.model import Bazel
from jaxci.bazel import options
from jaxci.bazel.client import Client
from jaxci.projects.model import Project
from jaxci.results.record import SourceRecord
from jaxci.sources import mirror, tree, xla
from jaxci.sources.packages import Source
from jaxci.system import files

# git ignores it, and a developer who has one means it to apply.
_PERSONAL = ".bazelrc.user"


@dataclass
class Workspace:
    project: Project
    python: str
    client: Client
    sources: list[SourceRecord]
    """Receives XLA, where that is overridden."""

    @cached_property
    def tree(self) -> tree.Tree:
        client = self.client
        return tree.read(self.project.home, client.runner, client.cache, client.settings.outputs)

    @cached_property
    def xla(self) -> Source | None:
        found = xla.obtain(self.client.settings, self.client.cache, self.client.runner)
        self.sources += [found.record] if found else []
        return found

    @property
    def blanks(self) -> dict[str, str]:
        return options.blanks(self.python, options.host())

    def configs(self, table: Bazel, more: Sequence[str] = ()) -> list[str]:
        defined = options.defined_configs(
            self.project.home / table.workspace, table.startup_options
        )
        return options.configs(table, self.client.settings, self.blanks, defined, more)

    def personal_options(self, table: Bazel) -> str:
        path = self.project.home / table.workspace / _PERSONAL
        return files.sha256(path) if path.is_file() else ""

    @contextmanager
    def opened(self, folder: str) -> Iterator[tuple[Path, Path]]:
        """`folder` within the clean copy, and the place for Bazel's state."""
        client = self.client
        with mirror.synchronised(self.tree, client.cache, client.runner) as (root, state):
            personal = self.project.home / folder / _PERSONAL
            if not client.runner.dry_run:
                (root / folder / _PERSONAL).unlink(missing_ok=True)
                if personal.is_file():
                    shutil.copyfile(personal, root / folder / _PERSONAL)
            yield root / folder, state / files.digest(folder)[:8]
