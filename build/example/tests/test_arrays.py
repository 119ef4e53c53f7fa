"""Reductions, sorting, indexing and convolution."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


@pytest.mark.parametrize("name", ["sum", "max", "var", "argmin", "cumsum", "sort"])
def test_operation_along_an_axis(name, normal, assert_close):
    # Odd sizes leave a partial tile on every kind of vector unit.
    x = normal(9, 131)
    result = jax.jit(lambda x: getattr(jnp, name)(x, axis=1))(x)
    assert_close(result, getattr(np, name)(x, axis=1))


def test_top_k(normal):
    x = normal(100)
    values, indices = jax.lax.top_k(x, 5)
    expected = np.argsort(-x)[:5]
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(values, x[expected])


def test_gather(rng, normal):
    table, rows = normal(20, 6), rng.integers(-20, 20, 30, dtype=np.int32)
    np.testing.assert_array_equal(jax.jit(lambda x, i: x[i])(table, rows), table[rows])


def test_scatter_adds_repeated_indices(rng, normal, assert_close):
    bins, weights = rng.integers(0, 8, 200, dtype=np.int32), normal(200)
    result = jax.jit(lambda i, w: jnp.zeros(8, w.dtype).at[i].add(w))(bins, weights)
    assert_close(result, np.bincount(bins, weights, minlength=8))


def test_convolution(normal, assert_close):
    images, kernels = normal(2, 3, 8, 8), normal(4, 3, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(2, 3))
    result = jax.lax.conv(images, kernels, (1, 1), "VALID")
    # GPU libraries may choose an algorithm that goes through a transform.
    assert_close(result, np.einsum("nchwij,ocij->nohw", windows, kernels), tolerance=1e-3)
