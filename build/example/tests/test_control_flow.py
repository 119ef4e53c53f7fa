"""Branches and loops whose course is decided on the device."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def test_cond_takes_either_branch(normal, assert_close):
    choose = jax.jit(lambda flag, x: lax.cond(flag, jnp.square, jnp.negative, x))
    x = normal(5)
    assert_close(choose(True, x), x * x)
    assert_close(choose(False, x), -x)


def test_switch_clamps_its_index(normal, assert_close):
    choose = jax.jit(lambda index, x: lax.switch(index, [jnp.min, jnp.sum, jnp.max], x))
    x = normal(5)
    results = [choose(index, x) for index in (-1, 0, 1, 2, 3)]
    assert_close(results, [x.min(), x.min(), x.sum(), x.max(), x.max()])


def test_batched_while_loops_stop_separately(rng):
    def euclid(a, b):
        return lax.while_loop(lambda s: s[1] != 0, lambda s: (s[1], s[0] % s[1]), (a, b))[0]

    a, b = rng.integers(1, 10_000, (2, 50), dtype=np.int32)
    np.testing.assert_array_equal(jax.jit(jax.vmap(euclid))(a, b), np.gcd(a, b))


def test_fori_loop_with_a_traced_bound(normal, assert_close):
    power = jax.jit(lambda a, n: lax.fori_loop(1, n, lambda _, product: product @ a, a))
    a = normal(4, 4) / 2
    assert_close(power(a, 5), np.linalg.matrix_power(a, 5))


def test_scan_returns_every_step(normal, assert_close):
    x = normal(20, 3)
    last, steps = jax.jit(lambda x: lax.scan(lambda s, row: (s + row, s + row), x[0], x[1:]))(x)
    assert_close(last, x.sum(0))
    assert_close(steps, x.cumsum(0)[1:])


def test_gradient_through_scan(normal, assert_close):
    coefficients, x = normal(6), np.float32(0.7)

    def horner(x):
        return lax.scan(lambda s, c: (s * x + c, None), jnp.zeros_like(x), coefficients)[0]

    assert_close(jax.jit(jax.grad(horner))(x), np.polyval(np.polyder(coefficients), x))


def test_associative_scan(normal):
    x = normal(13)
    result = jax.jit(lambda x: lax.associative_scan(jnp.maximum, x))(x)
    np.testing.assert_array_equal(result, np.maximum.accumulate(x))
