"""Compiled programs on disk, and for each test the ones that it has passed with."""

import hashlib
import os
import sys
import time
import zlib
from collections.abc import Collection, Container
from contextlib import suppress
from pathlib import Path
from types import FrameType

from .events import EventWriter
from .protocol import CacheUse

# A test's programs differ with the code under test, and with which tests ran before it.
_OLD_PROGRAMS_KEPT = 1000


class Store:
    """One test's view of the programs, in the form of JAX's own cache.

    It gives only the `allowed` ones, and each of them once, so a test that compiles a program
    twice still pays for it. It also gives the `freed` ones, which the process would still hold if
    jaxci had not taken them from it.
    """

    def __init__(
        self,
        folder: Path,
        events: EventWriter,
        allowed: Collection[str],
        freed: Container[str] = (),
    ) -> None:
        self._path = folder  # JAX reads it under this name.
        self._events = events
        self._allowed, self._freed = set(allowed), freed
        self.asked_for: set[str] = set()
        self._missed: dict[str, float] = {}
        self.pauses = 0
        """While there are any, JAX compiles as if it had no cache."""
        self.compiled: list[str] = []
        self.hits = self.misses = 0

    def get(self, key: str) -> bytes | None:
        if self.pauses or _is_ahead_of_time():
            return None
        name = _name_of(key)
        is_allowed = name not in self.asked_for and (name in self._allowed or name in self._freed)
        self.asked_for.add(name)
        program = _read(self._path / name) if is_allowed else None
        if program is None:
            self.misses += 1
            self._missed[key] = time.monotonic()
            return None
        if not self.hits:
            self._events.send(CacheUse(has_hit=True))
        self.hits += 1
        return program

    def put(self, key: str, value: bytes) -> None:
        missed = self._missed.pop(key, None)
        if missed is None:
            return
        self._events.send(CacheUse(compile_seconds=time.monotonic() - missed))
        self.compiled.append(_name_of(key))
        _write(self._path / _name_of(key), value)


class PassedPrograms:
    """The programs that the real compiler has made for one test, in runs that the test passed."""

    def __init__(self, folder: Path, scope: str, test: str) -> None:
        name = hashlib.sha256(ascii([scope, test]).encode()).hexdigest()
        self._path = folder / f"{name}.passed"

    def read(self, version: str) -> list[str]:
        """Nothing, if the test has had another `version`."""
        words = (_read(self._path) or b"").decode().split()
        return words[1:] if words[:1] == [version] else []

    def write(self, version: str, old: list[str], new: list[str], used: int) -> None:
        programs = [*dict.fromkeys([*new, *old])][: used + _OLD_PROGRAMS_KEPT]
        _write(self._path, " ".join([version, *programs]).encode())

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)


def _name_of(key: str) -> str:
    """A key is the function's name, which can be anything, and then a hash."""
    return key.rpartition("-")[2]


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if len(stored) > 4 and stored[:4] == _checksum(stored[4:]):
            # The time is what eviction goes by.
            os.utime(path)
            return stored[4:]
    return None


def _write(path: Path, content: bytes) -> None:
    """In one step, since JAX's own cache can be left with half an entry by a killed writer."""
    partial = path.with_name(f"{os.urandom(8).hex()}.partial")
    try:
        partial.write_bytes(_checksum(content) + content)
        partial.replace(path)
    except OSError:
        # A full disk costs speed, and fails no test.
        with suppress(OSError):
            partial.unlink()


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "big")


def _is_ahead_of_time() -> bool:
    """Whoever calls `.lower().compile()` looks at the result. A cached one can have the names and
    line numbers of another function, or of this one before an edit."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        if frame.f_code.co_name == "compile" and frame.f_code.co_filename.endswith("/stages.py"):
            return True
        frame = frame.f_back
    return False
