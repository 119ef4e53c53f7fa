"""Which tests a shard gets. Pure functions of node ids."""

import heapq
import statistics
import zlib
from collections.abc import Iterable, Mapping

# Every test takes some time, or all those that round to nothing would go to one place.
MIN_SECONDS = 0.001


def shard(ids: Iterable[str], durations: Mapping[str, float], index: int, count: int) -> set[str]:
    """The tests of one shard. Longest first, each to the shard with the least so far. `index`
    starts at 1.

    It depends on nothing but its arguments, and not on their order, so every machine agrees. With
    no durations it deals the sorted ids round, which parts the cases of one slow test.
    """
    names = set(ids)
    known = [durations[name] for name in names if name in durations]
    usual = statistics.median(known) if known else 1.0
    costs = sorted((-max(durations.get(name, usual), MIN_SECONDS), name) for name in names)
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
