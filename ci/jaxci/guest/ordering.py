"""Which tests a shard gets, and which a worker starts with. Pure functions of node ids."""

from __future__ import annotations

import bisect
import heapq
import itertools
import statistics
import zlib
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence

# Every test takes some time, or all those that round to nothing would go to one place.
_LEAST_SECONDS = 0.001
# A test that is quicker than this cannot keep one worker busy long after the others.
_LONG_SECONDS = 0.5
# How much over its share a queue may be, to keep a file whole.
_SLACK = 0.05
_ROUNDING = 1e-9


def shard(ids: Iterable[str], durations: Mapping[str, float], index: int, count: int) -> set[str]:
    """Longest first, each to the shard with the least so far. `index` starts at 1.

    It depends on nothing but its arguments, and not on their order, so every machine agrees. With
    no durations it deals the sorted ids round, which parts the cases of one slow test.
    """
    names = set(ids)
    known = [durations[name] for name in names if name in durations]
    usual = statistics.median(known) if known else 1.0
    costs = sorted((-max(durations.get(name, usual), _LEAST_SECONDS), name) for name in names)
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


def deal(
    ids: Sequence[str], durations: Mapping[str, float], failed: Container[str], workers: int
) -> list[list[int]]:
    """A queue of positions in `ids` for each worker, all of about the same time.

    A file's tests stay together where they fit. They share fixtures, and what JAX has traced and
    lowered, all of which a second process would make again.
    """
    files: dict[str, list[int]] = defaultdict(list)
    for place, name in enumerate(ids):
        files[name.partition("::")[0]].append(place)
    costs = _costs(ids, durations, files.values())
    share = sum(costs) / workers

    def piece(places: list[int]) -> tuple[float, list[int]]:
        return -sum(costs[place] for place in places), places

    # A test that fills much of a queue must be placed while the queues are still empty.
    huge = {place for place, cost in enumerate(costs) if cost > share / 2}
    parts = [[place for place in places if place not in huge] for places in files.values()]
    pieces = sorted(piece(places) for places in (*parts, *([n] for n in huge)) if places)
    loads = [(0.0, worker) for worker in range(workers)]
    queues: list[list[int]] = [[] for _ in range(workers)]
    while pieces:
        (cost, places), (load, worker) = heapq.heappop(pieces), loads[0]
        if load - cost > share * (1 + _SLACK):
            ends = list(itertools.accumulate(costs[place] for place in places))
            fitting = max(bisect.bisect(ends, share * (1 + _ROUNDING) - load), 1)
            if rest := places[fitting:]:
                heapq.heappush(pieces, piece(rest))
            cost, places = piece(places[:fitting])
        queues[worker] += places
        heapq.heapreplace(loads, (load - cost, worker))

    long = max(_LONG_SECONDS, share * _SLACK)
    for queue in queues:
        late = _late(queue, costs, long)
        queue.sort(key=lambda place: (ids[place] not in failed, place not in late, place))
    return queues


def _costs(
    ids: Sequence[str], durations: Mapping[str, float], files: Iterable[list[int]]
) -> list[float]:
    """A new test counts as the mean of its file, or else as that of them all."""

    def mean(names: Iterable[str], otherwise: float) -> float:
        known = [durations[name] for name in names if name in durations]
        return statistics.fmean(known) if known else otherwise

    costs, overall = [0.0] * len(ids), mean(ids, 0)
    for places in files:
        usual = mean((ids[place] for place in places), overall)
        for place in places:
            costs[place] = max(durations.get(ids[place], usual), _LEAST_SECONDS)
    return costs


def _late(queue: list[int], costs: Sequence[float], long: float) -> set[int]:
    """The long tests that would come so late that other workers would have to wait for them."""
    late, following = set(), 0.0
    for place in sorted(queue, reverse=True):
        if costs[place] > max(long, following):
            late.add(place)
        else:
            following += costs[place]
    return late
