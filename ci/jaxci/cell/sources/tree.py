"""A working tree as it is now, uncommitted edits included: its digest, and a clean copy of it."""

import os
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from jaxci.results.record import SourceRecord
from jaxci.system import BuildError, Cache, ProjectError, Runner, files
from . import file_list, git
from .hashes import Hashes

# A file of this size is copied once, into the cache, and each build gets a link to that copy.
_LARGE = 16 << 20


class SourceFile(NamedTuple):
    name: str
    content: str
    """Its SHA-256, or for a link within the tree, its target."""
    mode: int
    """0 for such a link."""


@dataclass(frozen=True)
class Tree:
    root: Path
    files: Sequence[SourceFile]
    checkout: git.Checkout | None = None
    history: str = ""
    """A digest of the refs and of what is staged: a version can come from any of them."""
    dirty: bool = False
    untracked: frozenset[str] = frozenset()
    """Some build backends ship only the files that git tracks."""
    submodules: Mapping[str, git.Checkout] = field(default_factory=dict)
    """By their folders. A nested repository counts as one."""

    @property
    def top(self) -> Path:
        return self.checkout.top if self.checkout else self.root

    @property
    def digest(self) -> str:
        return files.digest(self.files)

    @property
    def identity(self) -> object:
        """All that a build can learn from it."""
        commit = self.checkout and self.checkout.commit
        untracked = [file.name for file in self.files if file.name in self.untracked]
        submodules = tuple((name, each.commit) for name, each in self.submodules.items())
        return self.digest, commit, self.history, files.digest(untracked), submodules

    @property
    def epoch(self) -> int:
        return max(self.checkout.committed if self.checkout else 0, files.YEAR_1980)

    def only(self, inputs: Sequence[str]) -> "Tree":
        folders = tuple(f"{os.path.normpath(name)}/" for name in inputs)
        if not folders or "./" in folders:
            return self
        kept = [file for file in self.files if f"{file.name}/".startswith(folders)]
        if not kept:
            raise ProjectError(f"a wheel's inputs, {', '.join(inputs)}, are not in {self.root}")
        return replace(self, files=kept)

    def copy_to(self, scratch: Path, cache: Cache | None = None) -> Path:
        """Copies the files, with modes and times that do not depend on this machine."""
        root = self.place_in(scratch)
        root.mkdir(parents=True, exist_ok=True)
        for file in self.files:
            if cache and file.mode and (self.root / file.name).stat().st_size >= _LARGE:
                self._link_copy(file, root, cache)
                continue
            self.copy_file(file, root)
            os.utime(root / file.name, (self.epoch, self.epoch), follow_symlinks=False)
        return root

    def copy_history(self, scratch: Path, runner: Runner) -> None:
        """Gives a copy the history of the checkout, and that of each submodule in it."""
        root = self.place_in(scratch)
        for name, checkout in self.submodules.items():
            if (root / name).is_dir():
                git.copy_history(runner, checkout, root / name)
        if self.checkout:
            git.copy_history(runner, self.checkout, scratch)

    def copy_file(self, file: SourceFile, root: Path) -> None:
        target = root / file.name
        target.parent.mkdir(parents=True, exist_ok=True)
        if not file.mode:
            target.symlink_to(file.content)
            return
        shutil.copyfile(self.root / file.name, target)
        # Or the wheel would be cached under the key of other content.
        if files.sha256(target) != file.content:
            raise BuildError(f"{file.name} changed while it was being read", hint="Run again.")
        target.chmod(file.mode)

    def _link_copy(self, file: SourceFile, root: Path, cache: Cache) -> None:
        """A build that writes to the file spoils only the cache's copy, whose stamp then tells."""

        def make(folder: Path) -> None:
            shutil.copyfile(self.root / file.name, folder / "file")
            (folder / "file").chmod(file.mode)
            os.utime(folder / "file", (files.YEAR_1980, files.YEAR_1980))

        entry = cache.entry("large-files", [file.content, file.mode])
        entry.ensure(make)
        copy = entry.path / "file"
        if entry.hashes() != {copy: file.content}:
            copy.unlink()
            raise BuildError(f"{file.name} changed while it was being read", hint="Run again.")
        (root / file.name).parent.mkdir(parents=True, exist_ok=True)
        files.link_or_copy(copy, root / file.name)

    def place_in(self, scratch: Path) -> Path:
        return scratch / self.root.relative_to(self.top)


def read(
    root: Path, runner: Runner, cache: Cache, outputs: Collection[Path], *, use_git: bool = True
) -> Tree:
    """Lists and hashes the source files under `root`, leaving out jaxci's `outputs`."""
    checkout = git.holding(runner, root) if use_git else None
    scan = _Scan(root, runner, outputs, Hashes(cache, root))
    questions = (("status", "--porcelain", "."), ("show-ref",))
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda argv: checkout and git.ask(runner, root, *argv), questions)
        found = list(scan.folder("", use_git=bool(checkout), ancestors=()))
        changed, refs = answers
    scan.hashes.save()
    # The files themselves show what is edited or new.
    staged = [line for line in (changed or "").splitlines() if line[:2] not in (" M", "??")]
    branch = checkout and files.read_end(checkout.git_dir / "HEAD", 1000)
    history = files.digest([refs, branch, staged])
    untracked = frozenset(scan.untracked)
    return Tree(root, found, checkout, history, bool(changed), untracked, scan.submodules)


def describe(name: str, tree: Tree) -> SourceRecord:
    if tree.checkout is None:
        return SourceRecord(name, "folder", tree.digest)
    return SourceRecord(name, "git", tree.digest, tree.checkout.commit, tree.dirty)


@dataclass
class _Scan:
    root: Path
    runner: Runner
    outputs: Collection[Path]
    hashes: Hashes
    untracked: set[str] = field(default_factory=set)
    submodules: dict[str, git.Checkout] = field(default_factory=dict)

    def folder(
        self, prefix: str, *, use_git: bool, ancestors: tuple[Path, ...]
    ) -> Iterator[SourceFile]:
        folder = (self.root / prefix).resolve()
        if any(ancestor.is_relative_to(folder) for ancestor in ancestors):
            return
        listed = file_list.source_files(self.runner, folder, self.outputs, use_git=use_git)
        self.untracked.update(prefix + name for name in listed.untracked)
        for relative in listed.names:
            name = prefix + relative
            path = f"{self.root}/{name}"
            try:
                found = os.lstat(path)
                if stat.S_ISLNK(found.st_mode):
                    target = Path(path).readlink()
                    if not target.is_absolute() and Path(path).resolve().is_relative_to(self.root):
                        yield SourceFile(name, str(target), 0)
                        continue
                    if name.startswith("bazel-"):
                        continue
                    found = Path(path).stat()
            except (FileNotFoundError, NotADirectoryError):
                continue
            if stat.S_ISREG(found.st_mode):
                mode = 0o755 if found.st_mode & stat.S_IXUSR else 0o644
                yield SourceFile(name, self.hashes.of(path, found), mode)
            elif stat.S_ISDIR(found.st_mode):
                # A submodule, a nested repository, or a link to a folder elsewhere.
                is_repository = Path(path, ".git").exists()
                if is_repository and (checkout := git.inspect(self.runner, Path(path).resolve())):
                    self.submodules[name] = checkout
                deeper = (*ancestors, folder)
                yield from self.folder(f"{name}/", use_git=is_repository, ancestors=deeper)
