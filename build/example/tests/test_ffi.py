"""The native extension, through its wrapper and through its raw targets."""

import jax
import numpy as np
import pytest

from jaxci_example import rms_norm

# JAX reports a handler's failure as either, depending on the path that dispatched the call.
NATIVE_ERRORS = (jax.errors.JaxRuntimeError, ValueError)


@pytest.fixture(autouse=True)
def _on_cpu():
    # The handlers are registered for the CPU alone, and the default device may be an accelerator.
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def reference(x, eps=1e-6):
    x = np.asarray(x, np.float64)
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + eps)


@pytest.mark.parametrize("shape", [(1,), (7,), (4, 33), (2, 3, 5)], ids=str)
def test_value(shape, normal, assert_close):
    x = normal(*shape)
    result = rms_norm(x)
    assert result.dtype == np.float32
    assert_close(result, reference(x), tolerance=1e-6)


@pytest.mark.parametrize("shape", [(0, 4), (4, 0)], ids=str)
def test_empty_input(shape, normal):
    assert np.asarray(rms_norm(normal(*shape))).shape == shape


@pytest.mark.parametrize("scale", [0, 1e-20, 1e30])
def test_extreme_magnitudes(scale, normal):
    x = normal(2, 8) * np.float32(scale)
    np.testing.assert_allclose(rms_norm(x), reference(x), rtol=1e-6)


def test_jit_between_other_operations(normal, assert_close):
    x = normal(4, 6)
    result = jax.jit(lambda x: 2 * rms_norm(x.T + 1, eps=0.5).T)(x)
    assert_close(result, 2 * reference(x.T + 1, eps=0.5).T)


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("eps", [1e-6, 0.5])
def test_gradient(wrap, eps, normal, assert_close, finite_differences):
    x, weights = normal(2, 3, 5)
    gradient = wrap(jax.grad(lambda x: (rms_norm(x, eps=eps) * weights).sum()))(x)
    assert_close(gradient, finite_differences(lambda x: (reference(x, eps) * weights).sum(), x))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_vmap(axis, normal, assert_close):
    x = normal(3, 4, 5)
    assert_close(jax.vmap(rms_norm, in_axes=axis)(x), reference(np.moveaxis(x, axis, 0)))


def test_jacobian_batches_the_cotangent_alone(normal, assert_close, finite_differences):
    x = normal(5)
    expected = [finite_differences(lambda x, i=i: reference(x)[i], x) for i in range(len(x))]
    assert_close(jax.jit(jax.jacrev(rms_norm))(x), expected)


def test_jit_of_vmap_of_grad(normal, assert_close, finite_differences):
    x, weights = normal(3, 5), normal(5)
    gradients = jax.jit(jax.vmap(jax.grad(lambda row: rms_norm(row) @ weights)))(x)
    assert_close(gradients, finite_differences(lambda x: (reference(x) @ weights).sum(), x))


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32"])
def test_rejects_other_dtypes(dtype):
    with pytest.raises(TypeError, match=f"takes float32, and x is {dtype}"):
        rms_norm(np.ones(3, dtype))


def test_rejects_a_scalar():
    with pytest.raises(ValueError, match="at least one axis"):
        rms_norm(np.float32(1))


def test_rejects_a_batch_of_scalars(normal):
    with pytest.raises(ValueError, match="at least one axis"):
        jax.vmap(rms_norm)(normal(3))


@pytest.mark.parametrize("eps", [0, -1, np.inf, np.nan])
def test_handler_rejects_bad_eps(eps, normal):
    with pytest.raises(NATIVE_ERRORS, match="eps must be a positive, finite"):
        rms_norm(normal(3), eps=eps).block_until_ready()


@pytest.mark.parametrize(
    ("direction", "operand_shapes", "result_shape", "message"),
    [
        pytest.param("forward", [()], (), "at least one axis", id="scalar"),
        pytest.param("forward", [(4,)], (3,), "result must have the shape", id="result"),
        pytest.param("backward", [(4,), (3,)], (4,), "cotangent must have the", id="cotangent"),
    ],
)
def test_handler_rejects_bad_shapes(direction, operand_shapes, result_shape, message, normal):
    call = jax.ffi.ffi_call(
        f"jaxci_example_rms_norm_{direction}", jax.ShapeDtypeStruct(result_shape, np.float32)
    )
    operands = [normal(*shape) for shape in operand_shapes]
    with pytest.raises(NATIVE_ERRORS, match=message):
        call(*operands, eps=np.float32(1e-6)).block_until_ready()
