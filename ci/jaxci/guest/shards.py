"""Shares tests out by their durations, among shards or among workers. All of it is pure."""

import statistics
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")

# Every test takes some time, or all those that round to nothing would go to one place.
_MIN_SECONDS = 0.001


def estimate(ids: Iterable[str], durations: Mapping[str, float]) -> dict[str, float]:
    """The seconds of each test. One that has no duration counts as the median."""
    names = set(ids)
    known = [durations[name] for name in names if name in durations]
    usual = statistics.median(known) if known else 1.0
    return {name: max(durations.get(name, usual), _MIN_SECONDS) for name in names}


def pack(
    costs: Iterable[tuple[T, float]], count: int, group: Callable[[T], Hashable] = lambda item: item
) -> dict[T, int]:
    """Puts each item in turn into the least full of `count` bins that has none of its `group`."""
    loads = [0.0] * count
    taken: dict[Hashable, list[int]] = defaultdict(list)
    bins = {}
    for item, cost in costs:
        others = taken[group(item)]
        number = min((n for n in range(count) if n not in others), key=loads.__getitem__)
        others.append(number)
        loads[number] += cost
        bins[item] = number
    return bins


def shard(ids: Iterable[str], durations: Mapping[str, float], index: int, count: int) -> set[str]:
    """The tests of one shard. `index` starts at 1.

    It depends on nothing but its arguments, and not on their order, so every machine agrees. With
    no durations it deals the sorted ids round, which parts the cases of one slow test.
    """
    longest_first = sorted(estimate(ids, durations).items(), key=lambda test: (-test[1], test[0]))
    return {name for name, number in pack(longest_first, count).items() if number + 1 == index}


def shard_of_file(name: str, count: int) -> int:
    """The one shard that reports a file which skips itself."""
    return zlib.crc32(name.encode()) % count + 1
