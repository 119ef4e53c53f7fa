"""Which tests a shard gets, and the order that xdist gets them in. Pure functions of node ids."""

from __future__ import annotations

import heapq
import statistics
import zlib
from collections.abc import Iterable, Mapping, Sequence


def shard(ids: Iterable[str], durations: Mapping[str, float], index: int, count: int) -> set[str]:
    """Longest first, each to the shard with the least so far. `index` starts at 1.

    It depends on nothing but its arguments, and not on their order, so every machine agrees. With
    no durations it deals the sorted ids round, which parts the cases of one slow test.
    """
    names = set(ids)
    known = [durations[name] for name in names if name in durations]
    usual = statistics.median(known) if known else 1.0
    # Every test takes some time, or all those that round to nothing would go to one shard.
    costs = sorted((-max(durations.get(name, usual), 0.001), name) for name in names)
    loads = [(0.0, number) for number in range(1, count + 1)]
    chosen = set()
    for cost, name in costs:
        load, number = loads[0]
        heapq.heapreplace(loads, (load - cost, number))
        if number == index:
            chosen.add(name)
    return chosen


def shard_of_file(name: str, count: int) -> int:
    """The one shard that reports a file which skips itself."""
    return zlib.crc32(name.encode()) % count + 1


def order(ids: Sequence[str], early: Sequence[str], workers: int) -> list[int]:
    """Positions in `ids`, with those in `early` at the head of the workers' queues, in turn.

    Work stealing starts each worker on an equal run of the list and takes from the ends, so a long
    test must not be last. The rest keep their order, and with it their fixtures and JAX's caches.
    """
    rank = {name: place for place, name in enumerate(early)}
    ahead = sorted((n for n, name in enumerate(ids) if name in rank), key=lambda n: rank[ids[n]])
    rest = [n for n, name in enumerate(ids) if name not in rank]
    positions: list[int] = []
    taken = 0
    for worker in range(workers):
        head = ahead[worker::workers]
        size = (len(ids) - len(positions)) // (workers - worker)
        end = len(rest) if worker == workers - 1 else taken + max(size - len(head), 0)
        positions += head + rest[taken:end]
        taken = end
    return positions
