"""A project's Bazel workspace, ready to run in: the clean copy, its configs, and its XLA."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from jaxci.cell.bazel import options
from jaxci.cell.bazel.client import BazelClient
from jaxci.cell.sources import build_copy, tree, xla
from jaxci.cell.sources.packages import Source
from jaxci.config import Project
from jaxci.config.backends.schema import BazelConfig
from jaxci.results.record import SourceRecord
from jaxci.system import files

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
        self.overrides += [found.record] if found else []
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
        """`folder` within the clean copy, and the place for Bazel's state."""
        context = self.client.context
        with build_copy.synchronised(self.tree, context.cache, context.runner) as (root, state):
            personal = self.project.home / folder / _PERSONAL
            if not context.runner.dry_run:
                (root / folder / _PERSONAL).unlink(missing_ok=True)
                if personal.is_file():
                    shutil.copyfile(personal, root / folder / _PERSONAL)
            yield root / folder, state / files.digest(folder)[:8]
