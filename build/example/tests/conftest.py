"""Settings and fixtures for the whole suite.

Nothing may start a backend at import: a process that only collects tests would claim the devices.
"""

import os

import jax
import numpy as np
import pytest
from jax.sharding import Mesh


def pytest_configure():
    # By default, TPUs and recent GPUs round the inputs of a float32 product to fewer bits.
    jax.config.update("jax_default_matmul_precision", "highest")

    count_is_chosen = os.environ.get("JAX_NUM_CPU_DEVICES") or (
        "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    )
    if not count_is_chosen:
        jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def normal(rng):
    """Makes float32 samples, so that the inputs are the same with and without x64."""
    return lambda *shape: rng.standard_normal(shape, dtype=np.float32)


@pytest.fixture
def assert_close():
    """Compares shapes and values. NaN never passes.

    The default tolerance leaves room for another order of summation, and still catches a product
    done in bfloat16 or TF32.
    """

    def check(actual, expected, tolerance=1e-4):
        actual, expected = np.asarray(actual), np.asarray(expected)
        assert actual.shape == expected.shape
        np.testing.assert_allclose(
            actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False
        )

    return check


@pytest.fixture
def finite_differences():
    """Estimates the gradient of a scalar NumPy function, on the host and in float64."""

    def gradient(function, x, step=1e-6):
        x = np.asarray(x, np.float64)
        nudges = step * np.eye(x.size).reshape(x.size, *x.shape)
        rises = [function(x + nudge) - function(x - nudge) for nudge in nudges]
        return np.reshape(rises, x.shape) / (2 * step)

    return gradient


# JAX 0.5, the last for ROCm 6, has no types of axes.
_AXIS_TYPE = getattr(jax.sharding, "AxisType", None)
_AUTO_AXIS = {"axis_types": (_AXIS_TYPE.Auto,)} if _AXIS_TYPE else {}


@pytest.fixture
def mesh():
    """Every device of the default backend along one axis, named "devices"."""
    devices = jax.devices()
    if len(devices) < 2:
        pytest.skip(f"needs two or more devices, and {jax.default_backend()} has one")
    return Mesh(np.array(devices), ("devices",), **_AUTO_AXIS)
