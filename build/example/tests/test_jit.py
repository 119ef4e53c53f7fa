"""Compilation, its cache, and moving data to and from the device."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest


def test_transfer_keeps_every_bit(rng):
    x = rng.integers(0, 2**32, (257, 1031), dtype=np.uint32)
    on_device = jax.device_put(x.T)
    assert on_device.devices() == {jax.devices()[0]}
    np.testing.assert_array_equal(on_device, x.T)


def test_eager_and_compiled_agree_with_numpy(normal, assert_close):
    def function(x, y):
        return x * y - abs(x)

    x, y = normal(5, 1), normal(7)
    assert_close(function(jnp.asarray(x), jnp.asarray(y)), function(x, y))
    assert_close(jax.jit(function)(x, y), function(x, y))


def test_pytrees_pass_through(normal, assert_close):
    a, b = normal(3), normal(3)
    result = jax.jit(lambda tree: {"sum": tree["a"] + tree["b"][0]})({"a": a, "b": [b]})
    assert_close(result["sum"], a + b)


def test_traces_once_for_each_shape(normal, assert_close):
    traced = []

    @jax.jit
    def double(x):
        traced.append(x.shape)
        return 2 * x

    for x in (normal(3), normal(3), normal(4)):
        assert_close(double(x), 2 * x)
    assert traced == [(3,), (4,)]


def test_static_arguments_select_a_program(normal, assert_close):
    total = jax.jit(lambda x, axis: x.sum(axis), static_argnums=1)
    x = normal(4, 4)
    assert_close(total(x, 0), x.sum(0))
    assert_close(total(x, 1), x.sum(1))


def test_compiles_ahead_of_time(normal, assert_close):
    x = normal(6)
    program = jax.jit(lambda x: x * x).lower(jax.ShapeDtypeStruct(x.shape, x.dtype)).compile()
    assert_close(program(x), x * x)


def test_donated_buffers_carry_the_right_values(normal, assert_close):
    increment = jax.jit(lambda x: x + 1, donate_argnums=0)
    x = normal(128)
    assert_close(increment(increment(jnp.array(x))), x + 2)


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "sin", "tanh"])
def test_elementary_function(name, assert_close):
    x = np.linspace(0.1, 5, 200, dtype=np.float32)
    # Accelerators approximate these in hardware.
    assert_close(jax.jit(getattr(jnp, name))(x), getattr(np, name)(x), tolerance=1e-3)
