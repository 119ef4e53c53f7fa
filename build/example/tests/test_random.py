"""Random numbers: repeatable, independent and rightly distributed."""

import math

import jax
import numpy as np
import pytest

SAMPLES = 20_000
# Five standard errors, so that a change of JAX's bit stream is very unlikely to fail a test.
MARGIN = 5 / math.sqrt(SAMPLES)


def uniform(key):
    return np.asarray(jax.random.uniform(key, (SAMPLES,), np.float32))


def test_the_seed_decides_the_samples():
    first = uniform(jax.random.key(1))
    np.testing.assert_array_equal(uniform(jax.random.key(1)), first)
    assert np.mean(uniform(jax.random.key(2)) == first) < 0.001


def test_the_device_draws_the_same_as_the_host():
    with jax.default_device(jax.devices("cpu")[-1]):
        on_host = uniform(jax.random.key(3))
    np.testing.assert_array_equal(uniform(jax.random.key(3)), on_host)


def test_split_keys_are_uncorrelated():
    streams = [uniform(key) for key in jax.random.split(jax.random.key(4), 3)]
    np.testing.assert_allclose(np.corrcoef(streams), np.eye(3), atol=MARGIN)


@pytest.mark.parametrize(
    ("name", "cdf"),
    [("uniform", lambda x: x), ("normal", lambda x: (1 + math.erf(x / math.sqrt(2))) / 2)],
    ids=["uniform", "normal"],
)
def test_samples_follow_their_distribution(name, cdf):
    samples = getattr(jax.random, name)(jax.random.key(5), (SAMPLES,), np.float32)
    quantiles = [cdf(x) for x in sorted(samples.tolist())]
    # An empirical distribution function has a standard error of at most 0.5 / sqrt(n).
    np.testing.assert_allclose(quantiles, np.linspace(0, 1, SAMPLES), atol=MARGIN / 2)


def test_categorical_frequencies():
    p = np.array([0.1, 0.2, 0.3, 0.4], np.float32)
    draw = jax.jit(lambda key: jax.random.categorical(key, np.log(p), shape=(SAMPLES,)))
    counts = np.bincount(np.asarray(draw(jax.random.key(6))))
    np.testing.assert_allclose(counts / SAMPLES, p, atol=MARGIN / 2)


def test_permutation_reorders_and_loses_nothing():
    shuffled = np.asarray(jax.random.permutation(jax.random.key(7), 100))
    np.testing.assert_array_equal(np.sort(shuffled), np.arange(100))
    assert np.sum(shuffled == np.arange(100)) < 10
