"""Arithmetic and conversion in each number format."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

HALF_PRECISION = ["bfloat16", "float16"]


@pytest.mark.parametrize("dtype", [*HALF_PRECISION, "float32"])
def test_float_arithmetic(dtype, normal, assert_close):
    x, y = normal(2, 100).astype(dtype)
    result = jax.jit(lambda x, y: x * y + 1)(x, y)
    assert result.dtype == dtype
    expected = x.astype(np.float64) * y.astype(np.float64) + 1
    assert_close(np.asarray(result, np.float64), expected, 2 * float(jnp.finfo(dtype).eps))


@pytest.mark.parametrize("dtype", HALF_PRECISION)
def test_narrowing_rounds_to_nearest(dtype, rng):
    # Some devices flush subnormal numbers to zero, so the range avoids them.
    x = rng.uniform(0.01, 100, 500).astype(np.float32)
    result = np.asarray(jnp.asarray(x).astype(dtype))
    np.testing.assert_array_equal(result.view(np.uint16), x.astype(dtype).view(np.uint16))


@pytest.mark.parametrize(
    ("narrow", "wide"), [("bfloat16", "float32"), ("float16", "float32"), ("int8", "int32")]
)
def test_product_accumulates_in_a_wider_type(narrow, wide, rng):
    # The narrow type holds these inputs exactly, and only the wide one holds the sums.
    a, b = rng.integers(0, 100, (2, 32, 32))
    result = jnp.matmul(a.astype(narrow), b.astype(narrow), preferred_element_type=wide)
    assert result.dtype == wide
    np.testing.assert_array_equal(result, a @ b)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32"])
def test_integer_arithmetic_wraps_and_floors(dtype, rng):
    def operations(x, y):
        return x + y, x * y, x // 7, x % 7, (x ^ y) >> 2

    limits = np.iinfo(dtype)
    x, y = rng.integers(limits.min, limits.max, (2, 100), dtype=dtype)
    for result, expected in zip(jax.jit(operations)(x, y), operations(x, y), strict=True):
        assert result.dtype == dtype
        np.testing.assert_array_equal(result, expected)


def test_complex_arithmetic(normal, assert_close):
    def function(z, w):
        return z * w.conj() / (abs(w) + 1)

    z, w = normal(2, 50) + 1j * normal(2, 50)
    result = jax.jit(function)(z, w)
    assert result.dtype == np.complex64
    assert_close(result, function(z, w))


def test_infinities_and_nan_survive():
    x = np.array([np.inf, -np.inf, np.nan, 1], np.float32)
    doubled, is_finite = jax.jit(lambda x: (2 * x, jnp.isfinite(x)))(x)
    np.testing.assert_array_equal(doubled, 2 * x)
    np.testing.assert_array_equal(is_finite, np.isfinite(x))


def test_width_follows_the_x64_setting():
    dtype = np.float64 if jax.config.jax_enable_x64 else np.float32
    # Too fine for float32, and coarse enough for a TPU's emulation of float64.
    x = np.array([1 + 2.0**-30])
    result = jnp.asarray(x) - 1
    assert result.dtype == dtype
    np.testing.assert_array_equal(result, x.astype(dtype) - 1)
