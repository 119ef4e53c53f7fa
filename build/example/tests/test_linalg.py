"""Products and decompositions, which reach the vendor's BLAS and solver libraries."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

# TPUs decompose by iteration, which stops short of full float32 accuracy.
TOLERANCE = 1e-3


@pytest.fixture
def positive_definite(normal):
    a = normal(8, 8)
    return a @ a.T / 8 + np.eye(8, dtype=np.float32)


@pytest.mark.parametrize(
    ("left", "right"),
    [((33, 65), (65,)), ((129, 65), (65, 130)), ((3, 8, 16), (3, 16, 5))],
    ids=["vector", "matrix", "batch"],
)
def test_matmul(left, right, normal, assert_close):
    a, b = normal(*left), normal(*right)
    assert_close(jnp.matmul(a, b), a.astype(np.float64) @ b)


def test_complex_matmul(normal, assert_close):
    a, b = normal(2, 16, 16) + 1j * normal(2, 16, 16)
    assert_close(jnp.matmul(a, b), a @ b)


def test_solve_with_pivoting(positive_definite, normal, assert_close):
    a, b = positive_definite[::-1], normal(8, 2)
    assert_close(jnp.linalg.solve(a, b), np.linalg.solve(a, b), TOLERANCE)


@pytest.mark.parametrize("name", ["cholesky", "det", "inv"])
def test_function_of_a_matrix(name, positive_definite, assert_close):
    result = getattr(jnp.linalg, name)(positive_definite)
    assert_close(result, getattr(np.linalg, name)(positive_definite), TOLERANCE)


def test_qr(normal, assert_close):
    a = normal(10, 6)
    q, r = jax.device_get(jnp.linalg.qr(a))
    # The factors are unique only up to signs.
    assert_close(abs(r), abs(np.linalg.qr(a)[1]), TOLERANCE)
    assert_close(q @ r, a, TOLERANCE)


def test_eigh(positive_definite, assert_close):
    values, vectors = jax.device_get(jnp.linalg.eigh(positive_definite))
    assert_close(values, np.linalg.eigvalsh(positive_definite), TOLERANCE)
    assert_close(vectors * values @ vectors.T, positive_definite, TOLERANCE)


def test_svd(normal, assert_close):
    a = normal(10, 6)
    u, s, vt = jax.device_get(jnp.linalg.svd(a, full_matrices=False))
    assert_close(s, np.linalg.svd(a, compute_uv=False), TOLERANCE)
    assert_close(u * s @ vt, a, TOLERANCE)
