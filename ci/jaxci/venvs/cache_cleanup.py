"""Looks after the cache around a run: what killed runs and full disks leave, and its size."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from jaxci.system import eviction
from jaxci.system.cache import Cache
from jaxci.venvs import bytecode

_NEARLY_FULL = 1 << 30


@contextmanager
def around(cache: Cache, limit: int) -> Iterator[None]:
    """Removes stale cache entries around a run, down to `limit` bytes (0: no limit)."""
    cache.sweep()
    if cache.fresh and not cache.journal.dry_run:
        bytecode.drop_all(cache.root / "bytecode")
    ended_well = False
    try:
        yield
        ended_well = True
    finally:
        with suppress(OSError):
            if not cache.journal.dry_run:
                # Looking at every file would slow a quick rerun.
                if not ended_well or shutil.disk_usage(cache.root).free < _NEARLY_FULL:
                    bytecode.drop_truncated(cache.root / "bytecode")
                if limit:
                    eviction.enforce(cache, limit)
