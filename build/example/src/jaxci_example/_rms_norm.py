"""Connects the native handlers to JAX's transformations."""

import ctypes
from pathlib import Path

import jax
import numpy as np

# Each is both a symbol in the library and the name of a target in XLA.
FORWARD = "jaxci_example_rms_norm_forward"
BACKWARD = "jaxci_example_rms_norm_backward"


def rms_norm(x: jax.Array, *, eps: float = 1e-6) -> jax.Array:
    """Return ``x / sqrt(mean(x * x) + eps)``, with the mean taken over the last axis.

    ``x`` is a float32 array on a CPU device, with any number of leading batch axes. ``eps`` is a
    positive Python number, so it is static under ``jax.jit``. Works under ``jit``, ``vmap`` and
    first-order reverse-mode differentiation.

    Raises ``TypeError`` for another dtype and ``ValueError`` for a scalar. The native code rejects
    a bad ``eps`` when the computation runs.
    """
    if x.dtype != np.float32:
        raise TypeError(f"rms_norm takes float32, and x is {x.dtype}: convert it with astype")
    # Under vmap, the handler would mistake a batch of scalars for one row.
    if x.ndim == 0:
        raise ValueError("rms_norm needs at least one axis, and x is a scalar")
    return _differentiable(x, eps)


def _call(target: str, x: jax.Array, *others: jax.Array, eps: float) -> jax.Array:
    # The handlers accept any batch axes, but all operands must share them.
    call = jax.ffi.ffi_call(
        target, jax.ShapeDtypeStruct(x.shape, x.dtype), vmap_method="broadcast_all"
    )
    # A Python float would arrive as a float64 attribute, which the handlers refuse.
    return call(x, *others, eps=np.float32(eps))


def _value(x: jax.Array, eps: float) -> jax.Array:
    return _call(FORWARD, x, eps=eps)


def _value_and_residual(x: jax.Array, eps: float) -> tuple[jax.Array, jax.Array]:
    return _value(x, eps), x


def _pull_back(eps: float, x: jax.Array, cotangent: jax.Array) -> tuple[jax.Array]:
    return (_call(BACKWARD, x, cotangent, eps=eps),)


def _register_targets() -> None:
    library = ctypes.CDLL(str(Path(__file__).with_name("librms_norm.so")))
    for target in (FORWARD, BACKWARD):
        jax.ffi.register_ffi_target(target, jax.ffi.pycapsule(library[target]), platform="cpu")


_differentiable = jax.custom_vjp(_value, nondiff_argnums=(1,))
_differentiable.defvjp(_value_and_residual, _pull_back)
_register_targets()
