"""Fourier transforms. Orthonormal scaling keeps the results near 1 at every length."""

import jax.numpy as jnp
import numpy as np
import pytest


@pytest.mark.parametrize("length", [64, 37], ids=["power-of-two", "prime"])
@pytest.mark.parametrize("name", ["fft", "ifft"])
def test_complex_transform(name, length, normal, assert_close):
    z = normal(3, length) + 1j * normal(3, length)
    assert_close(getattr(jnp.fft, name)(z, norm="ortho"), getattr(np.fft, name)(z, norm="ortho"))


def test_real_transform_and_its_inverse(normal, assert_close):
    x = normal(3, 48)
    spectrum = jnp.fft.rfft(x, norm="ortho")
    assert_close(spectrum, np.fft.rfft(x, norm="ortho"))
    assert_close(jnp.fft.irfft(spectrum, norm="ortho"), x)


def test_two_dimensions(normal, assert_close):
    z = normal(12, 16) + 1j * normal(12, 16)
    assert_close(jnp.fft.fft2(z, norm="ortho"), np.fft.fft2(z, norm="ortho"))
