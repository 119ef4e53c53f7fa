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


@pytest.mark.parametrize(
    ("early", "workers", "wanted"),
    [
        ("", 2, "abcdefgh"),
        ("gxc", 1, "gcabdefh"),
        ("hgf", 2, "hfabgcde"),
        ("hgfedcba", 3, "hebgdafc"),
    ],
)
def test_early_tests_head_the_queues_and_the_rest_keep_their_order(early, workers, wanted):
    ids = "abcdefgh"
    assert "".join(ids[n] for n in ordering.order(ids, early, workers)) == wanted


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
