"""Explicit communication between all devices."""

import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec

try:
    from jax import shard_map
except ImportError:  # Before JAX 0.6.1.
    from jax.experimental.shard_map import shard_map

pytestmark = pytest.mark.multiaccelerator

AXIS = "devices"


@pytest.fixture
def blocks(mesh, normal):
    """One block for each device, with one row for each of its peers."""
    return normal(mesh.size, mesh.size, 3)


@pytest.fixture
def on_each_device(mesh):
    """Gives device i the block ``x[i]``, and stacks what the devices return."""

    def spread(function):
        spec = PartitionSpec(AXIS)
        return jax.jit(
            shard_map(lambda x: function(x[0])[None], mesh=mesh, in_specs=spec, out_specs=spec)
        )

    return spread


@pytest.mark.parametrize(
    ("collective", "reference"),
    [(lax.psum, np.sum), (lax.pmean, np.mean), (lax.pmax, np.max)],
    ids=["sum", "mean", "max"],
)
def test_all_reduce(collective, reference, blocks, on_each_device, assert_close):
    result = on_each_device(lambda block: collective(block, AXIS))(blocks)
    assert_close(result, [reference(blocks, axis=0)] * len(blocks))


def test_all_gather(blocks, on_each_device):
    result = on_each_device(lambda block: lax.all_gather(block, AXIS))(blocks)
    np.testing.assert_array_equal(result, [blocks] * len(blocks))


def test_reduce_scatter(blocks, on_each_device, assert_close):
    result = on_each_device(lambda block: lax.psum_scatter(block, AXIS))(blocks)
    assert_close(result, blocks.sum(0))


def test_all_to_all(blocks, on_each_device):
    result = on_each_device(lambda block: lax.all_to_all(block, AXIS, 0, 0))(blocks)
    np.testing.assert_array_equal(result, blocks.swapaxes(0, 1))


def test_ring_shift_and_its_gradient(blocks, on_each_device):
    ring = [(i, (i + 1) % len(blocks)) for i in range(len(blocks))]
    shifted, pull_back = jax.vjp(on_each_device(lambda x: lax.ppermute(x, AXIS, ring)), blocks)
    np.testing.assert_array_equal(shifted, np.roll(blocks, 1, axis=0))
    np.testing.assert_array_equal(pull_back(blocks)[0], np.roll(blocks, -1, axis=0))
