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
# Or a full cache would be measured whole after every run.
_SHARE_LEFT = 0.9
_MEMO = "sizes.json"


def enforce(cache: Cache, limit: int) -> None:
    """Removes entries until the cache is within `limit` bytes. Those in use or kept stay."""
    used = {}
    for path in cache.contents():
        if path.parent.name != "scratch" and not cache.is_kept(path):
            used[path] = cache.last_used(path)
    if _estimate(cache, used) <= limit:
        return
    # A shared file counts for its latest user, since only removing that one frees it.
    sizes = files.tree_sizes(sorted(used, key=used.__getitem__, reverse=True))
    total = sum(sizes.values())
    target = limit * _SHARE_LEFT if total > limit else limit
    freed: Counter[str] = Counter()
    for path in reversed(list(sizes)):
        if total > target and cache.remove(path):
            size = sizes.pop(path)
            total -= size
            freed[path.parent.name] += size
    now = time.time()
    files.write_json(cache.root / _MEMO, {_name(path): [sizes[path], now] for path in sizes})
    if total > limit:
        freed[_DIVISIBLE] += _remove_oldest_programs(cache, total - limit)
    if freed.total():
        largest = ", ".join(kind for kind, size in freed.most_common(3) if size)
        cache.journal.note(
            f"the cache was over JAXCI_CACHE_LIMIT, so the {console.size(freed.total())} that "
            f"were used longest ago are gone (mostly {largest})"
        )


def _name(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"


def _estimate(cache: Cache, used: dict[Path, float]) -> int:
    """The cache's size, from remembered ones. A new entry's shared files count again here."""
    now = time.time()
    known = files.read_json_object(cache.root / _MEMO)
    if not known.keys() <= set(map(_name, used)):
        # An entry that has gone may have stood for files that others still share.
        known = {}
    current: dict[str, list[float]] = {}
    stale = []
    for path, when in used.items():
        match known.get(_name(path)):
            case [int(size), float(measured)] if (
                when < measured or now - measured < _TRUSTED_SECONDS
            ):
                current[_name(path)] = [size, measured]
            case _:
                stale.append(path)
    for path, size in files.tree_sizes(stale).items():
        current[_name(path)] = [size, now]
    if current != known:
        files.write_json(cache.root / _MEMO, current)
    return int(sum(size for size, _ in current.values()))


def _remove_oldest_programs(cache: Cache, excess: int) -> int:
    found = []
    for path in cache.root.glob(f"{_DIVISIBLE}/*/*"):
        with suppress(OSError):
            found.append((path.stat().st_mtime, path.stat().st_size, path))
    freed = 0
    for _, size, path in sorted(found):
        if freed < excess:
            path.unlink(missing_ok=True)
            freed += size
    (cache.root / _MEMO).unlink(missing_ok=True)
    return freed
