"""A test that `check` sessions run too, since it needs the compiler and not the device."""

import jax
import jax.numpy as jnp
import pytest


@pytest.mark.jaxci_compile
def test_attention_compiles(request):
    if not request.config.pluginmanager.has_plugin("jaxci"):
        pytest.skip("the jaxci_target fixture comes from jaxci")
    target = request.getfixturevalue("jaxci_target")

    def attention(queries, keys, values):
        return jax.nn.softmax(queries @ keys.T / jnp.sqrt(128.0)) @ values

    compiled = target.compile(attention, *[target.array((512, 128))] * 3)
    assert compiled.memory_analysis().output_size_in_bytes >= 512 * 128 * 4
