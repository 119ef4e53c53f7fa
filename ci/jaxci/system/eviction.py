"""Keeps the cache under its size limit, by removing what was used longest ago."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from . import console, files
from .cache import Cache

# Measuring a venv means visiting thousands of files, so a size is trusted for this long.
_TRUSTED_SECONDS = 3600
# Its files are independent of each other, so the oldest can go while it is in use.
_DIVISIBLE = "compiled"


def enforce(cache: Cache, limit: int) -> None:
    """Removes entries until the cache is within `limit` bytes. Those in use stay."""
    used = {
        path: cache.last_used(path) for path in cache.contents() if path.parent.name != "scratch"
    }
    sizes = _sizes(cache, used)
    excess = sum(sizes.values()) - limit
    kinds: Counter[str] = Counter()
    left = excess
    for path in sorted(used, key=used.__getitem__):
        if left > 0 and cache.remove(path):
            left -= sizes[path]
            kinds[path.parent.name] += sizes[path]
    if left > 0:
        kinds[_DIVISIBLE] += _remove_oldest_programs(cache, left)
    if freed := kinds.total():
        largest = ", ".join(kind for kind, _ in (+kinds).most_common(3))
        cache.journal.note(
            f"the cache was over JAXCI_CACHE_LIMIT, so the {console.size(freed)} that were used "
            f"longest ago are gone (mostly {largest})"
        )


def _sizes(cache: Cache, used: dict[Path, float]) -> dict[Path, int]:
    memo, now = cache.root / "sizes.json", time.time()
    known = files.read_json_object(memo)
    current = {}
    for path, when in used.items():
        name = f"{path.parent.name}/{path.name}"
        match known.get(name):
            case [int(size), float(measured)] if (
                when < measured or now - measured < _TRUSTED_SECONDS
            ):
                current[name] = [size, measured]
            case _:
                current[name] = [files.tree_size(path), now]
    if current != known:
        files.write_json(memo, current)
    return {cache.root / name: int(size) for name, (size, _) in current.items()}


def _remove_oldest_programs(cache: Cache, excess: int) -> int:
    found, freed = [], 0
    for path in cache.root.glob(f"{_DIVISIBLE}/*/*"):
        with suppress(OSError):
            found.append((path.stat().st_mtime, path.stat().st_size, path))
    for _, size, path in sorted(found):
        if freed < excess:
            path.unlink(missing_ok=True)
            freed += size
    (cache.root / "sizes.json").unlink(missing_ok=True)
    return freed
