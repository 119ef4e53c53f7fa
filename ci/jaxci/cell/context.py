"""What every stage works with: the settings, the cache and the runner of processes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from jaxci.config import Settings, declared
from jaxci.system import Cache, Journal, Runner, eviction
from .venvs import bytecode

_NEARLY_FULL = 1 << 30


@dataclass(frozen=True)
class Context:
    settings: Settings
    cache: Cache
    runner: Runner

    @classmethod
    @contextmanager
    def open(
        cls,
        settings: Settings,
        journal: Journal | None = None,
        *,
        fresh: bool = False,
        verbose: bool = False,
    ) -> Iterator[Self]:
        """A context whose cache entries no other run removes during the block."""
        journal = journal or Journal()
        with Cache(settings[declared.CACHE_DIR], journal, fresh=fresh) as cache:
            yield cls(settings, cache, Runner(journal, settings.environ, verbose=verbose))

    @property
    def journal(self) -> Journal:
        return self.runner.journal

    @contextmanager
    def cleaning_cache(self) -> Iterator[None]:
        """Removes what killed runs and full disks leave, and keeps the cache under its limit."""
        cache = self.cache
        if self.runner.dry_run:
            yield
            return
        cache.sweep()
        if cache.fresh:
            bytecode.drop_all(cache.root / "bytecode")
        ended_well = False
        try:
            yield
            ended_well = True
        finally:
            with suppress(OSError):
                # Looking at every file would slow a quick rerun.
                if not ended_well or shutil.disk_usage(cache.root).free < _NEARLY_FULL:
                    bytecode.drop_truncated(cache.root / "bytecode")
                if limit := self.settings[declared.CACHE_LIMIT]:
                    eviction.enforce(cache, limit)
