"""The folder that a link is built in. It has nothing that is not in the link's key.

bin/     uv and jaxci-finalize, for the first link
opt/     what goes to /opt: wheels, sources, and the lists of requirements
files/   the project's files that the link names
"""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from jaxci.cell.sources import tree
from jaxci.cell.sources.tree import Tree
from jaxci.system import Cache, Runner, files
from . import mealkits
from .chain import Link
from .mealkits import Mealkit


@dataclass(frozen=True)
class BuildContext:
    name: str
    link: Link
    dockerfile: str
    """Its text."""
    programs: Mapping[str, Path]
    own_files: Tree | None
    kit: Mealkit = field(default_factory=Mealkit)

    @cached_property
    def key(self) -> str:
        return files.digest(
            [
                self.dockerfile,
                self.kit.lists(self.name),
                [wheel.sha256 for wheel in self.kit.wheels],
                [(source.record.name, source.record.digest) for source in self.kit.sources],
                {name: files.sha256(path) for name, path in self.programs.items()},
                self.own_files and self.own_files.digest,
            ]
        )

    def write(self, folder: Path, cache: Cache, runner: Runner) -> None:
        """Fills `folder`, with modes that let any user of the image read it."""
        if runner.dry_run or folder.exists():
            return
        opt = folder / "opt"
        runner.write(folder / "Dockerfile", self.dockerfile).chmod(0o644)
        for name, text in self.kit.lists(self.name).items():
            runner.write(opt / mealkits.LISTS / name, text).chmod(0o644)
        for name, path in self.programs.items():
            _copy(path, folder / "bin" / name, 0o755)
        for wheel in self.kit.wheels:
            _copy(wheel.path, opt / mealkits.WHEELS / wheel.path.name, 0o644)
        trees = {folder / "files": self.own_files} if self.own_files else {}
        for source in self.kit.sources:
            trees[opt / source.record.name] = tree.read(source.folder, runner, cache, ())
        for root, found in trees.items():
            for file in found.files:
                found.copy_file(file, root)
        for parent, _, _ in os.walk(folder):
            Path(parent).chmod(0o755)


def _copy(source: Path, target: Path, mode: int) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(mode)
