"""What is kept of a test file's run, and the folder in the cache that keeps it."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from jaxci.results.cases import Case
from jaxci.system import files
from jaxci.system.redaction import redact

T = TypeVar("T")
Kind = Literal["read", "listed", "probed", "searched", "variable"]

INSTALLED = "venv:"
"""Starts the name of a file of the wheels. Other names are relative to the project."""
_KEPT_SECONDS = 30 * 86400


class Module(Struct, array_like=True):
    """A Python file that the process imported. `ModuleUsage` explains the rest."""

    content: str
    """Its digest, under which the store has its text."""
    package: str
    within: str
    functions: str
    """With spaces between, which is many times quicker to load than a list."""
    is_exposed: bool
    has_loaded: bool


class Input(Struct, array_like=True, frozen=True):
    kind: Kind
    name: str
    detail: str = ""
    """For a folder that imports have searched, the names that they looked for."""


class Note(Struct):
    """What a pytest process used, with each thing's value then. No name has the checkout's path."""

    conditions: dict[str, str]
    modules: dict[str, Module]
    inputs: list[tuple[Input, str]]
    data_files: str
    """The digest of the list of the project's other files."""
    order: str
    names: set[str]
    reads_docs: bool
    is_coarse: bool
    doubt: str

    # What came of it.
    run: str = ""
    cases: list[Case] = []
    has_passed: bool = False
    unproved: list[str] = []
    keywords: str = ""
    """Of a collection: a line for each test."""
    files: dict[str, str] = {}
    """Of a listing: the test files' names, by node id."""
    arguments: list[str] = []

    def has_imported(self, module: str) -> bool:
        path = f"{INSTALLED}{module.replace('.', '/')}"
        is_named = f"\n{module}\n" in self.order or f"\n{module}/\n" in self.order
        return is_named or f"\n{path}/" in self.order or f"\n{path}.py" in self.order


def _withheld(note: Note) -> Note:
    """Says only why the file has to run again."""
    return Note(
        conditions={},
        modules={},
        inputs=[],
        data_files="",
        order="",
        names=set(),
        reads_docs=False,
        is_coarse=False,
        doubt="its results hold a secret, so they were not kept",
        has_passed=note.has_passed,
    )


class Store:
    """Notes, and the texts and lists that they name by digest. A damaged file counts as missing.

    CI publishes the folder, so what holds a secret is not kept. That can only make more tests run.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._used: set[str] = set()

    def read(self, name: str) -> bytes | None:
        with suppress(OSError):
            self._used.add(name)
            return (self._folder / name).read_bytes()
        return None

    def load(self, name: str, kind: type[T]) -> T | None:
        with suppress(msgspec.DecodeError):
            return msgspec.msgpack.decode(self.read(name) or b"", type=kind)
        return None

    def save(self, name: str, value: object) -> None:
        is_kept = self.write(name, msgspec.msgpack.encode(value))
        if not is_kept and isinstance(value, Note):
            self.write(name, msgspec.msgpack.encode(_withheld(value)))

    def write(self, name: str, content: bytes) -> bool:
        self._used.add(name)
        if redact.finds_secret(content.decode(errors="replace")):
            self.remove(name)
            return False
        files.write(self._folder / name, content)
        return True

    def has(self, name: str) -> bool:
        was_used = name in self._used
        self._used.add(name)
        return was_used or (self._folder / name).exists()

    def remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def remove_unused(self) -> None:
        """Removes what no run has used for a month."""
        now = time.time()
        for entry in os.scandir(self._folder):
            with suppress(OSError):
                age = now - entry.stat().st_mtime
                if entry.name in self._used and age > _KEPT_SECONDS / 30:
                    os.utime(entry)
                elif age > _KEPT_SECONDS:
                    Path(entry).unlink()
