"""Digests of the parts of Python files. They tell what an edit has changed, and hold no text."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from jaxci.cell.context import Context
from jaxci.guest import outline
from jaxci.system import Command
from .notes import Store

# Fewer are not worth starting another Python for.
_FILES_PER_PROCESS = 20


class Outline(msgspec.Struct):
    content: str
    """The hash of the whole file."""
    rest: str
    """Of all but the bodies of its functions. Docstrings and signatures are in it."""
    functions: dict[str, str]

    def edited_functions(self, other: "Outline") -> set[str]:
        return {name for name, _ in self.functions.items() ^ other.functions.items()}


class Outlines:
    def __init__(self, store: Store, python: Path, context: Context, version: str) -> None:
        """`version` is that of the Python and of jaxci, on which the digests depend."""
        self._store, self._python, self._context, self._version = store, python, context, version
        self._loaded: dict[str, Outline | None] = {}
        self._tried: set[str] = set()

    def of(self, content: str) -> Outline | None:
        """None for a text that was never added, or that does not compile without a warning."""
        if content not in self._loaded:
            self._loaded[content] = self._store.load(self._name(content), Outline)
        return self._loaded[content]

    def add(self, contents: Mapping[str, str]) -> None:
        """Takes the hash of each file, by its path."""
        new = {path: content for path, content in contents.items() if content not in self._tried}
        self._tried.update(new.values())
        for made in self.read([path for path in new if self._is_missing(new[path])]):
            self._store.save(self._name(made.content), made)
            self._loaded[made.content] = made

    def _is_missing(self, content: str) -> bool:
        return bool(content) and not self._store.has(self._name(content))

    def read(self, paths: Sequence[str]) -> list[Outline]:
        """Those of the files as they are now, in no order. Not every file has one."""
        count = min(os.cpu_count() or 1, math.ceil(len(paths) / _FILES_PER_PROCESS))
        with ThreadPoolExecutor(count or 1) as threads:
            parts = threads.map(self._ask, (paths[start::count] for start in range(count)))
            return [made for part in parts for made in filter(None, part)]

    def _ask(self, paths: Sequence[str]) -> list[Outline | None]:
        runner = self._context.runner
        with self._context.cache.scratch("outline") as scratch:
            listing = runner.write(scratch / "paths.json", json.dumps(paths))
            command = Command([self._python, "-IS", outline.__file__], scratch, stdin=listing)
            finished = runner.query(command, timeout=600)
        if finished.status:
            return []
        return msgspec.json.decode(finished.stdout, type=list[Outline | None])

    def _name(self, content: str) -> str:
        return f"{content[:32]}-{self._version}"
