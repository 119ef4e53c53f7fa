"""Automatic differentiation against closed forms and finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


@pytest.mark.parametrize("wrap", [lambda f: f, jax.checkpoint], ids=["stored", "recomputed"])
def test_gradient_of_a_layer(wrap, normal, assert_close, finite_differences):
    x, weights = normal(5, 4), normal(4, 3)

    def loss(weights, xp=jnp):
        return xp.mean(xp.tanh(x @ weights) ** 2)

    value, gradient = jax.jit(jax.value_and_grad(wrap(loss)))(weights)
    assert_close(value, loss(weights, np), tolerance=1e-3)
    assert_close(gradient, finite_differences(lambda w: loss(w, np), weights), tolerance=1e-3)


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev], ids=["forward", "reverse"])
def test_jacobian_of_softmax(jacobian, normal, assert_close):
    x = normal(6)
    p = np.exp(x) / np.exp(x).sum()
    assert_close(jax.jit(jacobian(jax.nn.softmax))(x), np.diag(p) - np.outer(p, p))


def test_hessian_of_a_quadratic_form(normal, assert_close):
    a = normal(5, 5)
    assert_close(jax.jit(jax.hessian(lambda x: x @ a @ x))(normal(5)), a + a.T)


def test_gradient_of_indexing_counts_each_use(rng, normal, assert_close):
    indices = rng.integers(0, 6, 40, dtype=np.int32)
    gradient = jax.jit(jax.grad(lambda x: x[indices].sum()))(normal(6))
    assert_close(gradient, np.bincount(indices, minlength=6))


def test_stop_gradient_makes_a_constant(normal, assert_close):
    x = normal(7)
    assert_close(jax.jit(jax.grad(lambda x: x @ jax.lax.stop_gradient(x)))(x), x)


def test_custom_rule_replaces_the_derivative(normal, assert_close):
    rounded = jax.custom_jvp(lambda x: jnp.round(x))
    rounded.defjvp(lambda primals, tangents: (rounded(*primals), tangents[0]))
    x = 3 * normal(7)
    assert_close(jax.jit(jax.grad(lambda x: (rounded(x) ** 2).sum()))(x), 2 * np.round(x))
