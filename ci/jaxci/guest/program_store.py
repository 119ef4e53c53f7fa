"""Gives JAX a compilation cache, test by test. JAX's variables for one would reach every test."""

import os
import sys
import time
import zlib
from collections.abc import Generator, Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from types import FrameType
from typing import Any

import pytest

from . import UNCACHED_MARKER
from .events import EventWriter
from .protocol import CachePlan, CacheTotals, CacheUse

_MINIMUM_TIME = "jax_persistent_cache_min_compile_time_secs"


class Store:
    """A store of compiled programs. JAX's own can be left with half an entry by a killed writer."""

    def __init__(
        self, folder: Path, events: EventWriter, *, reads: bool, hidden: Iterable[str] = ()
    ) -> None:
        self._hidden = set(hidden)
        self._path = folder
        self._events = events
        self._reads = reads
        self._missed: dict[str, float] = {}
        self.hits = self.misses = 0

    def get(self, key: str) -> bytes | None:
        if _is_ahead_of_time():
            return None
        with suppress(OSError):
            path = self._file(key)
            stored = path.read_bytes() if self._reads and key not in self._hidden else b""
            if len(stored) > 4 and stored[:4] == _checksum(stored[4:]):
                if not self.hits:
                    self._events.send(CacheUse(has_hit=True))
                self.hits += 1
                # The time is what eviction goes by.
                os.utime(path)
                return stored[4:]
        self.misses += 1
        self._hidden.discard(key)
        self._events.send(CacheUse(missed_key=key))
        self._missed[key] = time.monotonic()
        return None

    def put(self, key: str, value: bytes) -> None:
        if _is_ahead_of_time():
            return
        partial = self._path / f"{os.urandom(8).hex()}.partial"
        try:
            partial.write_bytes(_checksum(value) + value)
            partial.replace(self._file(key))
            if missed := self._missed.pop(key, None):
                self._events.send(CacheUse(compile_seconds=time.monotonic() - missed))
        except OSError:
            # A full disk costs speed, and fails no test.
            with suppress(OSError):
                partial.unlink()

    def _file(self, key: str) -> Path:
        """A key is the function's name, which can be anything, and then a hash."""
        return self._path / key.rpartition("-")[2]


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


class CompilationCache:
    def __init__(self, plan: CachePlan | None, events: EventWriter) -> None:
        self._store = plan and Store(
            Path(plan["folder"]), events, reads=plan["reads"], hidden=plan["hidden"]
        )
        self._patterns: list[str] = plan["uncached"] if plan else []
        self._known = set(plan["failed_with_it"]) if plan else set()
        self._events = events

    def pytest_configure(self, config: pytest.Config) -> None:
        text = "examines compilation, so jaxci runs it without the compilation cache"
        config.addinivalue_line("markers", f"{UNCACHED_MARKER}: {text}")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        """Switches the cache on around the whole test: JAX's test class objects to changes."""
        module: Any = sys.modules.get("jax._src.compilation_cache")
        if not (self._store and module and self._may_use(item, module)):
            yield
            return
        import jax

        minimum = jax.config.values[_MINIMUM_TIME]
        jax.config.update(_MINIMUM_TIME, 0)
        module._cache = self._store
        self._events.send(CacheUse())
        yield
        if module._cache is self._store:
            module._cache = None
        if jax.config.values[_MINIMUM_TIME] == 0:
            jax.config.update(_MINIMUM_TIME, minimum)

    def _may_use(self, item: pytest.Item, module: Any) -> bool:
        values = getattr(getattr(sys.modules.get("jax"), "config", None), "values", {})
        # A project with a cache of its own keeps it, and an unknown JAX gets none.
        is_free = getattr(module, "_cache", self) is None and _MINIMUM_TIME in values
        return (
            is_free
            and not values.get("jax_compilation_cache_dir")
            and item.nodeid not in self._known
            and item.get_closest_marker(UNCACHED_MARKER) is None
            and not any(fnmatchcase(item.nodeid, pattern) for pattern in self._patterns)
        )

    def pytest_sessionfinish(self) -> None:
        if self._store:
            self._events.send(CacheTotals(self._store.hits, self._store.misses))
