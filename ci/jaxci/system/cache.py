"""The cache. An entry is keyed by the content of its inputs, made under a lock and stamped last.

ROOT/jaxci-1/KIND/KEY/        an entry
ROOT/jaxci-1/locks/KIND-KEY.* its locks
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from . import files
from .journal import Journal
from .locks import Lock

_STAMP = "stamp.json"
_KEPT = "kept-by-jaxci"
_LOCKS = "locks"
_SCRATCH = "scratch"
_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n# jaxci's cache: `jaxci -s clean` frees it.\n"


class Cache:
    """An open cache. The entries that it has handed out are safe from `remove`."""

    def __init__(self, root: Path, journal: Journal, *, fresh: bool = False) -> None:
        # A folder of its own, so that removal never touches what a user keeps in `root`.
        self.root = root / "jaxci-1"
        self.journal = journal
        self.fresh = fresh
        self._held = ExitStack()
        self._in_use: set[Path] = set()
        self._remade: set[Path] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def entry(self, kind: str, key: object) -> "Entry":
        return Entry(self, self._claim(self.root / kind / files.digest(key)))

    def folder(self, kind: str, key: object) -> Path:
        """A place for state that grows from run to run, such as bytecode or timings."""
        path = self.entry(kind, key).path
        if not self.journal.dry_run:
            path.mkdir(exist_ok=True)
        return path

    @contextmanager
    def scratch(self, purpose: str, key: object = None) -> Iterator[Path]:
        """A folder that lasts for the block, on the same file system as the entries.

        With a `key`, runs take turns, and it has the same path each time until one is killed.
        """
        if self.journal.dry_run:
            yield self.root / _SCRATCH / purpose
            return
        with self._scratch_name(key) as name:
            path = self.root / _SCRATCH / f"{purpose}-{name}"
            self._prepare(path)
            with self.lock(path, "use") as lock:
                lock.acquire()
                try:
                    files.remove_tree(path)
                    path.mkdir()
                    yield path
                finally:
                    files.remove_tree(path)
                    self._lock_path(path, "use").unlink(missing_ok=True)

    @contextmanager
    def _scratch_name(self, key: object) -> Iterator[str]:
        """That of a killed run is not used again: its children may live on."""
        if not key:
            yield os.urandom(4).hex()
            return
        entry = self.entry("turns", key)
        next_name = entry.path / "name"
        with entry.locked():
            name = files.read_end(next_name, 8) or entry.path.name[:8]
            files.write(next_name, os.urandom(4).hex())
            try:
                yield name
            finally:
                with suppress(OSError):
                    files.write(next_name, name)

    def lock(self, path: Path, purpose: str) -> Lock:
        return Lock(self._lock_path(path, purpose))

    def take(self, path: Path) -> bool:
        """Keeps an entry from all other takers while this cache is open, unless one has it."""
        return self._held.enter_context(self.lock(path, "take")).try_acquire()

    def is_stale(self, path: Path) -> bool:
        """Whether an entry is to be made again, as each is once in a run under `--fresh`."""
        stale = self.fresh and path not in self._remade
        self._remade.add(path)
        return stale

    def contents(self, kind: str = "*") -> list[Path]:
        return [path for path in self.root.glob(f"{kind}/*/") if path.parent.name != _LOCKS]

    def last_used(self, path: Path) -> float:
        with suppress(OSError):
            return self._lock_path(path, "use").stat().st_mtime
        return 0

    def keep(self, path: Path) -> None:
        """Marks an entry as holding the user's own work, which nothing could make again."""
        (path / _KEPT).touch()

    def is_kept(self, path: Path) -> bool:
        return (path / _KEPT).is_file()

    def remove(self, path: Path, *, even_kept: bool = False) -> bool:
        """Removes an entry, unless a run is using it or it is kept."""
        self._prepare(path)
        with self.lock(path, "use") as lock:
            if not lock.try_acquire() or (self.is_kept(path) and not even_kept):
                return False
            (path / _STAMP).unlink(missing_ok=True)
            files.remove_tree(path)
            if path.parent.name == _SCRATCH:
                self._lock_path(path, "use").unlink(missing_ok=True)
            return True

    def sweep(self) -> None:
        """Removes the scratch folders of runs that were killed."""
        if not self.journal.dry_run:
            for path in self.contents(_SCRATCH):
                self.remove(path)

    def _lock_path(self, path: Path, purpose: str) -> Path:
        return self.root / _LOCKS / f"{path.parent.name}-{path.name}.{purpose}"

    def _prepare(self, path: Path) -> None:
        if not (self.root / _LOCKS).is_dir():
            files.make_ignored_folder(self.root)
            (self.root / "CACHEDIR.TAG").write_text(_TAG)
            (self.root / _LOCKS).mkdir(exist_ok=True)
        path.parent.mkdir(exist_ok=True)

    def _claim(self, path: Path) -> Path:
        if not self.journal.dry_run and path not in self._in_use:
            self._prepare(path)
            self._held.enter_context(self.lock(path, "use")).acquire(shared=True)
            self._in_use.add(path)
            with suppress(PermissionError):
                self._lock_path(path, "use").touch()
        return path


@dataclass(frozen=True)
class Entry:
    cache: Cache
    path: Path

    def ensure(self, make: Callable[[Path], object], *, stale: bool = False) -> bool:
        """Has `make` fill an empty folder, unless the entry is whole and not stale. True if so."""
        stale |= self.cache.is_stale(self.path)
        if not stale and self.is_whole():
            return True
        if self.cache.journal.dry_run:
            make(self.path)
            return False
        with self.locked():
            if not stale and self.is_whole():
                return True
            with self.cache.scratch(self.path.parent.name) as scratch:
                made = scratch / "new"
                made.mkdir()
                make(made)
                files.write_json(made / _STAMP, {"files": _describe(made)})
                if self.path.exists():
                    self.path.rename(scratch / "old")
                made.rename(self.path)
        return False

    @contextmanager
    def locked(self, purpose: str = "make") -> Iterator[None]:
        journal = self.cache.journal
        if journal.dry_run:
            yield
            return
        with self.cache.lock(self.path, purpose) as lock:
            lock.acquire(lambda: journal.progress("waiting for another run that makes the same"))
            yield

    def is_whole(self) -> bool:
        """Whether it was stamped, and its files are still as they were then."""
        try:
            return all(self._is_intact(name, *facts) for name, facts in self._stamped().items())
        except (OSError, TypeError, KeyError):
            return False

    def hashes(self) -> dict[Path, str]:
        """The SHA-256 of each file, from the stamp."""
        return {self.path / name: facts[2] for name, facts in self._stamped().items()}

    def _stamped(self) -> dict[str, tuple[int, int, str]]:
        stamped = files.read_json_object(self.path / _STAMP)["files"]
        if not isinstance(stamped, dict):
            raise TypeError(stamped)
        return stamped

    def _is_intact(self, name: str, size: int, modified: int, sha256: str) -> bool:
        found = (self.path / name).stat()
        if found.st_size != size:
            return False
        # Restoring a CI cache changes the times, and then only the content can tell.
        return found.st_mtime_ns == modified or files.sha256(self.path / name) == sha256


def _describe(folder: Path) -> dict[str, tuple[int, int, str]]:
    return {
        path.name: (path.stat().st_size, path.stat().st_mtime_ns, files.sha256(path))
        for path in sorted(folder.iterdir())
        if path.is_file()
    }
