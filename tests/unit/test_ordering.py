import random

import pytest

from jaxci.guest import ordering
from jaxci.testing.keywords import Index


@pytest.mark.parametrize("seed", range(5))
def test_shards_are_disjoint_complete_and_even(seed):
    chance = random.Random(seed)
    ids = [f"test_{n}" for n in range(chance.randrange(300, 900))]
    durations = {name: chance.expovariate(1) for name in ids}
    # Some tests are new, and some that the file lists are gone.
    known = {name: durations[name] for name in ids[5:]} | {"removed": 1000}
    parts = [ordering.shard(chance.sample(ids, len(ids)), known, n + 1, 8) for n in range(8)]
    assert sorted(name for part in parts for name in part) == sorted(ids)
    loads = [sum(known.get(name, 0) for name in part) for part in parts]
    assert max(loads) < 1.05 * sum(loads) / 8


def test_tests_that_take_no_time_are_still_shared_out():
    ids = list("abcdef")
    assert [len(ordering.shard(ids, dict.fromkeys(ids, 0), n, 3)) for n in (1, 2, 3)] == [2, 2, 2]


def dealt(files, workers, failed=()):
    """`files` has each file's durations, with None for a new test."""
    known = {f"{file}::{n}": s for file, seconds in files.items() for n, s in enumerate(seconds)}
    ids, known = list(known), {name: s for name, s in known.items() if s is not None}
    queues = ordering.deal(ids, known, failed, workers)
    return sorted(" ".join(ids[n].replace("::", "") for n in queue) for queue in queues)


def test_files_stay_whole_and_in_order_where_they_fit():
    files = {"a": [0.1] * 2, "b": [0.2] * 3, "c": [0.1] * 4}
    assert dealt(files, 2) == ["a0 a1 c0 c1 c2 c3", "b0 b1 b2"]


def test_a_file_that_does_not_fit_is_cut_once():
    assert dealt({"a": [0.1] * 6, "b": [0.1] * 2}, 2) == ["a0 a1 a2 a3", "a4 a5 b0 b1"]


def test_a_new_test_counts_as_the_others_of_its_file():
    files = {"a": [0.3, None], "b": [0.1] * 6}
    assert dealt(files, 2) == ["a0 a1", "b0 b1 b2 b3 b4 b5"]


def test_failures_go_first_and_then_a_long_test_that_would_end_the_queue():
    assert dealt({"a": [0.4, 2, 0.4, 0.4, 0.4, 0.4, 0.4, 3]}, 1, {"a::3"}) == [
        "a3 a7 a0 a1 a2 a4 a5 a6"
    ]


@pytest.mark.parametrize("workers", [1, 2, 7, 64])
@pytest.mark.parametrize("seed", range(5))
def test_queues_are_disjoint_complete_and_even(seed, workers):
    chance = random.Random(seed)
    sizes = [int(chance.paretovariate(0.8)) % 900 for _ in range(60)]
    ids = [f"{file}::{n}" for file, size in enumerate(sizes) for n in range(size)]
    durations = {name: chance.expovariate(1) + 0.001 for name in ids}
    queues = ordering.deal(ids, durations, (), workers)
    assert sorted(n for queue in queues for n in queue) == list(range(len(ids)))
    loads = [sum(durations[ids[n]] for n in queue) for queue in queues]
    assert max(loads) <= 1.05 * sum(loads) / workers + max(durations.values())


@pytest.mark.parametrize(
    ("expression", "hopeless"),
    [
        ("Flatten", "bc"),
        ("flatten or dot[f32-2]", "c"),
        ("slow and (dot or nothing)", "ac"),
        ("not flatten", ""),
        ("dot and not slow", "ac"),
        ("slow(level=1)", ""),
        ("dot dot", ""),
        ("__import__('os')", ""),
        ("", ""),
    ],
)
def test_which_files_cannot_match(expression, hopeless):
    index = Index(words={"a": "testflatten\nslow", "b": "test_dot[f32-2]\nslow", "c": ""})
    assert index.hopeless(expression) == list(hopeless)
