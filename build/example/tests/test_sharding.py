"""Arrays laid out over all devices, with the compiler choosing the communication."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

pytestmark = pytest.mark.multiaccelerator


@pytest.fixture
def by_rows(mesh):
    return NamedSharding(mesh, PartitionSpec("devices", None))


@pytest.fixture
def by_columns(mesh):
    return NamedSharding(mesh, PartitionSpec(None, "devices"))


def test_each_device_holds_its_own_rows(mesh, by_rows, normal):
    x = normal(2 * mesh.size, 5)
    held = {shard.device: shard.data for shard in jax.device_put(x, by_rows).addressable_shards}
    for device, rows in zip(mesh.devices, np.split(x, mesh.size), strict=True):
        np.testing.assert_array_equal(held[device], rows)


def test_copy_from_device_to_device(mesh, normal):
    x = travelling = normal(1000)
    for device in mesh.devices:
        travelling = jax.device_put(travelling, device)
        assert travelling.devices() == {device}
        np.testing.assert_array_equal(travelling, x)


def test_elementwise_work_keeps_the_layout(mesh, by_rows, normal, assert_close):
    x = normal(2 * mesh.size, 5)
    result = jax.jit(lambda x: x * x + 1)(jax.device_put(x, by_rows))
    assert result.sharding.is_equivalent_to(by_rows, x.ndim)
    assert_close(result, x * x + 1)


def test_rows_become_columns(mesh, by_rows, by_columns, normal):
    x = normal(2 * mesh.size, 3 * mesh.size)
    result = jax.jit(lambda x: x, out_shardings=by_columns)(jax.device_put(x, by_rows))
    assert result.sharding.is_equivalent_to(by_columns, x.ndim)
    np.testing.assert_array_equal(result, x)


def test_product_over_a_sharded_axis(mesh, by_rows, by_columns, normal, assert_close):
    a, b = normal(6, 4 * mesh.size), normal(4 * mesh.size, 5)
    assert_close(jnp.matmul(jax.device_put(a, by_columns), jax.device_put(b, by_rows)), a @ b)


def test_data_parallel_gradient(mesh, by_rows, normal, assert_close):
    weights, x = normal(5), normal(4 * mesh.size, 5)
    gradient = jax.jit(jax.grad(lambda w, x: jnp.mean((x @ w) ** 2)))
    assert_close(gradient(weights, jax.device_put(x, by_rows)), 2 * x.T @ x @ weights / len(x))
