"""Whole training loops: many steps, each fed with the results of the last."""

import jax
import jax.numpy as jnp
import numpy as np

RATE = 0.1


def descend(loss, parameters, steps):
    @jax.jit
    def step(parameters):
        value, gradients = jax.value_and_grad(loss)(parameters)
        return jax.tree.map(lambda p, g: p - RATE * g, parameters, gradients), value

    losses = []
    for _ in range(steps):
        parameters, value = step(parameters)
        losses.append(float(value))
    return parameters, losses


def test_regression_reaches_the_least_squares_solution(normal, assert_close):
    x = normal(64, 4)
    y = x @ normal(4) + normal(64) / 10
    weights, _ = descend(lambda w: jnp.mean((x @ w - y) ** 2), normal(4), steps=200)
    assert_close(weights, np.linalg.lstsq(x, y, rcond=None)[0])


def test_network_learns_in_step_with_numpy(normal, assert_close):
    x = normal(64, 3)
    y = np.sin(x @ normal(3, 1) / 2)
    initial = (normal(3, 16) / 2, normal(16, 1) / 4)

    def loss(parameters):
        first, second = parameters
        return jnp.mean((jnp.tanh(x @ first) @ second - y) ** 2)

    trained, losses = descend(loss, initial, steps=100)

    first, second = (layer.astype(np.float64) for layer in initial)
    expected_losses = []
    for _ in losses:
        hidden = np.tanh(x @ first)
        error = hidden @ second - y
        expected_losses.append(np.mean(error**2))
        slope = 2 * error / error.size
        first -= RATE * x.T @ (slope @ second.T * (1 - hidden**2))
        second -= RATE * hidden.T @ slope

    assert losses[-1] < losses[0] / 5
    assert_close(losses, expected_losses, tolerance=1e-3)
    assert_close(trained[0], first, tolerance=1e-3)
    assert_close(trained[1], second, tolerance=1e-3)
