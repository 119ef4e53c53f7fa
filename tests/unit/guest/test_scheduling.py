import itertools
import random

import pytest

from jaxci.guest import scheduler, shards


@pytest.mark.parametrize("seed", range(5))
def test_shards_are_disjoint_complete_and_even(seed):
    chance = random.Random(seed)
    ids = [f"test_{n}" for n in range(chance.randrange(300, 900))]
    durations = {name: chance.expovariate(1) for name in ids}
    # Some tests are new, and some that the file lists are gone.
    known = {name: durations[name] for name in ids[5:]} | {"removed": 1000}
    parts = [shards.shard(chance.sample(ids, len(ids)), known, n + 1, 8) for n in range(8)]
    assert sorted(name for part in parts for name in part) == sorted(ids)
    loads = [sum(known.get(name, 0) for name in part) for part in parts]
    assert max(loads) < 1.05 * sum(loads) / 8


def test_tests_that_take_no_time_are_still_shared_out():
    ids = list("abcdef")
    assert [len(shards.shard(ids, dict.fromkeys(ids, 0), n, 3)) for n in (1, 2, 3)] == [2, 2, 2]


def simulate(ids, workers, *, known=None, took=None, spread=False, dies=None):
    """What each worker runs, when tests take the times in `took`. One worker `dies` at a test."""
    parts = scheduler.parts_of(ids, workers, spread=spread)
    queue = scheduler.Queue(parts, scheduler.assign(ids, parts, known or {}, range(workers)))
    queue.add(range(len(ids)))
    ran, clocks = [[] for _ in range(workers)], dict.fromkeys(range(workers), 0)
    while clocks:
        worker = min(clocks, key=clocks.get)
        batch = queue.take(worker)
        if dies in batch:
            batch, lost = batch[: batch.index(dies) + 1], batch[batch.index(dies) + 1 :]
            queue.release(worker)
            queue.give_back(lost)
            clocks[len(ran)] = clocks.pop(worker) + 1
            ran.append([])
        elif batch:
            clocks[worker] += sum((took or {}).get(ids[place], 1) for place in batch)
        else:
            del clocks[worker]
        ran[worker] += batch
    return ran


def suite(**sizes):
    return [f"{file}::{n}" for file, size in sizes.items() for n in range(size)]


def files_run(ids, ran):
    return sorted("".join(dict.fromkeys(ids[place][0] for place in places)) for places in ran)


def test_durations_choose_each_files_worker():
    ids = suite(a=2, b=2, c=2, d=2)
    took = {name: 3 if name[0] == "d" else 1 for name in ids}
    assert files_run(ids, simulate(ids, 2, took=took)) == ["ac", "bd"]
    assert files_run(ids, simulate(ids, 2, took=took, known=took)) == ["abc", "d"]


def test_a_worker_that_is_early_takes_a_later_file_of_another():
    ids = suite(a=1, b=1, c=1, d=1)
    ran = simulate(ids, 2, known=dict.fromkeys(ids, 1), took={"b::0": 9})
    assert files_run(ids, ran) == ["acd", "b"]


@pytest.mark.parametrize(
    ("sizes", "spread", "counts"),
    [
        ({"a": 64}, False, [0, 64]),
        ({"a": 4}, True, [2, 2]),
        ({"a": 6, "b": 2}, True, [2, 6]),
        ({"a": 200, "b": 2}, False, [100, 102]),
    ],
)
def test_which_files_are_split(sizes, spread, counts):
    assert sorted(map(len, simulate(suite(**sizes), 2, spread=spread))) == counts


@pytest.mark.parametrize("workers", [1, 2, 7, 64])
@pytest.mark.parametrize("seed", range(8))
def test_each_test_runs_once_in_order_with_the_same_others_of_its_file(seed, workers):
    chance = random.Random(seed)
    ids = suite(**{f"f{n}": int(chance.paretovariate(0.8)) % 400 for n in range(30)})
    if seed % 2:
        chance.shuffle(ids)

    def times():
        return {name: chance.expovariate(1) for name in ids}

    def groups(ran):
        by_file = [
            (ids[n].partition("::")[0], w, n) for w, places in enumerate(ran) for n in places
        ]
        together = itertools.groupby(sorted(by_file), lambda entry: entry[:2])
        return sorted([entry[2] for entry in entries] for _, entries in together)

    runs = [simulate(ids, workers, known=known, took=times()) for known in ({}, times(), times())]
    assert groups(runs[0]) == groups(runs[1]) == groups(runs[2])
    runs += [
        simulate(ids, workers, known=known, took=times(), dies=chance.randrange(len(ids)))
        for known in ({}, times())
    ]
    for ran in runs:
        assert sorted(place for places in ran for place in places) == list(range(len(ids)))
        assert all(places == sorted(places) for places in ran)
