"""The searches of `bisect`, and what it takes for the same failure."""

import itertools

import pytest
from hypothesis import given, strategies as st

from jaxci.commands.bisect import search
from jaxci.commands.bisect.failure import Failure
from jaxci.results.cases import Case
from jaxci.results.record import Record


def check_search(count, first, skipped):
    tried = []

    def judge(value, left):
        tried.append(value)
        return "skipped" if value in skipped else "good" if value < first else "bad"

    good, bad = search.first_bad(range(count), judge)
    assert good < first <= bad
    assert set(range(good + 1, bad)) <= skipped
    # A skip can split the range in two, and each part is then halved in its turn.
    parts = 1 + len(skipped.intersection(tried))
    assert len(tried) == len(set(tried)) <= parts * count.bit_length()


@given(st.data(), st.integers(2, 3000))
def test_the_range_holds_the_first_bad_value_and_only_skipped_ones(data, count):
    first = data.draw(st.integers(1, count - 1))
    skipped = data.draw(st.sets(st.integers(0, count - 1), max_size=4)) - {0, count - 1}
    check_search(count, first, skipped)


def test_every_place_of_one_skipped_value():
    for first, skipped in itertools.product(range(1, 19), range(1, 18)):
        check_search(19, first, {skipped})


@given(st.data(), st.integers(1, 200))
def test_exactly_the_changes_that_fail_together_are_needed(data, count):
    culprits = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=3))
    tried = set()

    def judge(chosen, left):
        tried.add(frozenset(chosen))
        return "bad" if culprits <= set(chosen) else "good"

    assert set(search.needed(range(count), judge)) == culprits
    assert len(tried) <= len(culprits) * (count.bit_length() + 2)


REMOVED = "AttributeError: jax.tree_map was removed in JAX v0.6.0: use jax.tree.map"


@pytest.mark.parametrize(
    ("then", "now", "verdict"),
    [
        ("AttributeError: module 'jax' has no attribute 'tree_map'", REMOVED, "bad"),
        ("AttributeError: module 'jax' has no attribute 'shard_map'", REMOVED, "skipped"),
        ("assert 1 == 2", "AssertionError: assert 3 == 2", "bad"),
        ("assert 'TypeError' == 2", "TypeError: 2", "skipped"),
        ("ImportError: libfoo (/a/b/libfoo.so)", "ValueError: libfoo", "skipped"),
    ],
)
def test_the_same_failure_in_other_words(then, now, verdict):
    run, trial = (
        Record(session="", outcome="failed", failures=[Case("t.py::t", "failed", message=text)])
        for text in (then, now)
    )
    assert Failure.of(run).judge(trial)[0] == verdict
