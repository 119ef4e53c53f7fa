"""Batching against loops and broadcasting in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np


def test_chosen_axes(normal, assert_close):
    matrix, columns = normal(3, 4), normal(4, 5)
    batched = jax.vmap(jnp.dot, in_axes=(None, 1), out_axes=1)
    assert_close(jax.jit(batched)(matrix, columns), matrix @ columns)


def test_nested(normal, assert_close):
    a, b = normal(4, 3), normal(5, 3)
    pairwise = jax.vmap(jax.vmap(lambda p, q: abs(p - q).sum(), (None, 0)), (0, None))
    assert_close(jax.jit(pairwise)(a, b), abs(a[:, None] - b).sum(-1))


def test_gradient_for_each_example(normal, assert_close):
    weights, x, y = normal(4), normal(6, 4), normal(6)
    gradients = jax.vmap(jax.grad(lambda w, x, y: (x @ w - y) ** 2), (None, 0, 0))
    assert_close(jax.jit(gradients)(weights, x, y), 2 * (x @ weights - y)[:, None] * x)


def test_each_row_has_its_own_slice(normal):
    rows, starts = normal(4, 10), np.array([0, 7, 2, 5], np.int32)
    windows = jax.vmap(lambda row, start: jax.lax.dynamic_slice(row, (start,), (3,)))
    expected = [row[start : start + 3] for row, start in zip(rows, starts, strict=True)]
    np.testing.assert_array_equal(jax.jit(windows)(rows, starts), expected)
