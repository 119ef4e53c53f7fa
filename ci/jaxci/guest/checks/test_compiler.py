"""What every `check` compiles. A test's name, less `test_`, is what the record says was proved."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
import pytest


def test_a_reduction(jaxci_target: Any) -> None:
    program = jaxci_target.compile(lambda x: jnp.tanh(x).sum(0), jaxci_target.array((512, 128)))
    assert "reduce" in program.as_text()


def test_a_sharded_model(jaxci_target: Any) -> None:
    def loss(weights: Any, batch: Any) -> Any:
        hidden = jax.nn.gelu(batch @ weights[0])
        return jnp.mean((hidden @ weights[1]).astype("float32") ** 2)

    def step(weights: Any, batch: Any) -> Any:
        gradients = jax.grad(loss)(weights, batch)
        return [w - 0.1 * g for w, g in zip(weights, gradients, strict=True)]

    count = len(jaxci_target.devices)
    weights = [jaxci_target.replicated((256, 256), "bfloat16")] * 2
    batch = jaxci_target.array((128 * count, 256), "bfloat16", split=0)
    program = jaxci_target.compile(step, weights, batch).as_text()
    # The devices must sum their gradients.
    assert ("all-reduce" in program) == (count > 1)


def test_a_Pallas_kernel(jaxci_target: Any) -> None:
    def double(source: Any, result: Any) -> None:
        result[...] = 2 * source[...]

    block = jax.ShapeDtypeStruct((128, 128), "float32")
    if jaxci_target.platform == "tpu":
        from jax.experimental import pallas

        kernel, custom_call = pallas.pallas_call(double, out_shape=block), "tpu_custom_call"
    elif jaxci_target.platform == "cuda":
        if float(jaxci_target.devices[0].compute_capability) < 9:
            pytest.skip("Mosaic GPU needs compute capability 9.0")
        try:
            from jax.experimental.pallas import mosaic_gpu
        except ModuleNotFoundError as error:
            if error.name != "absl":
                raise
            pytest.skip("this JAX's Mosaic GPU needs absl-py, and does not declare it")
        parameters = inspect.signature(mosaic_gpu.kernel).parameters
        keyword = "out_type" if "out_type" in parameters else "out_shape"
        kernel, custom_call = mosaic_gpu.kernel(double, **{keyword: block}), "mosaic_gpu"
    else:
        pytest.skip(f"jaxci has none to compile for {jaxci_target.platform}")
    assert custom_call in jaxci_target.compile(kernel, jaxci_target.array(block.shape)).as_text()
