"""What is kept of a test file's run, and the folder in the cache that keeps it."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from jaxci.results.cases import Case
from jaxci.results.portability import Portability
from jaxci.system import files
from jaxci.system.redaction import redact

T = TypeVar("T")
Kind = Literal["read", "listed", "probed", "searched", "variable"]

INSTALLED = "venv:"
"""Starts the name of a file of the wheels. Other names are relative to the project."""
_DAY = 86400


class Module(Struct, array_like=True):
    """A Python file that the process imported."""

    content: str
    """Its hash, under which the store has its outline."""
    packed_functions: bytes
    """Few of these are ever needed, and unpacking them all would take most of a quick run."""

    @property
    def functions(self) -> dict[str, list[str]]:
        """Those that ran, each with some of the tests that ran it."""
        return msgspec.msgpack.decode(self.packed_functions, type=dict[str, list[str]])


class Input(Struct, array_like=True, frozen=True):
    kind: Kind
    name: str
    detail: str = ""
    """For a folder that imports have searched, the names that they looked for."""


class Note(Struct):
    """What a pytest process used, with each thing's value then. No name has the checkout's path."""

    conditions: dict[str, str] = {}
    modules: dict[str, Module] = {}
    inputs: list[tuple[Input, str]] = []
    files: str = ""
    """The digest under which the store has the list of all the project's files."""
    sees_calls: bool = False
    always_runs: str = ""

    # What came of it.
    run: str = ""
    cases: list[Case] = []
    has_passed: bool = False
    unproved: list[str] = []
    portability: Portability | None = None
    wheels: list[str] = []
    """Those that it imported."""
    keywords: dict[str, tuple[str, str]] = {}
    """Of a collection: for each test file, its hash, and a line for each of its tests."""
    test_files: dict[str, str] = {}
    """Of a listing: their names, by node id."""
    arguments: list[str] = []
    limit: str = ""


class Store:
    """Notes, and the outlines and lists that they name by digest. A damaged file counts as missing.

    CI publishes the folder, so what holds a secret is not kept. That can only make more tests run.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._used: set[str] = set()

    def load(self, name: str, kind: type[T]) -> T | None:
        self._used.add(name)
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.msgpack.decode((self._folder / name).read_bytes(), type=kind)
        return None

    def save(self, name: str, value: object) -> None:
        self._used.add(name)
        content = msgspec.msgpack.encode(value)
        if redact.finds_secret(content.decode(errors="replace")):
            self.remove(name)
            if not isinstance(value, Note):
                return
            reason = "its results hold a secret, so they were not kept"
            content = msgspec.msgpack.encode(Note(always_runs=reason, has_passed=value.has_passed))
        files.write(self._folder / name, content)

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
                if entry.name in self._used and age > _DAY:
                    os.utime(entry)
                elif age > 30 * _DAY:
                    Path(entry).unlink()
