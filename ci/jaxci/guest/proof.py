"""Proves the backend before any test runs: `python -m _jaxci.proof EXPECTED_JSON`.

Prints a `ProofReport`.
"""

import json
import logging
import sys
import traceback
from typing import Any

from . import REPORT, devices
from .protocol import Expected, ProofReport


class LogReader(logging.Handler):
    """Collects from JAX's log. It logs why a plugin did not start, and raises something else."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.found: list[str] = []
        bridge = logging.getLogger("jax._src.xla_bridge")
        bridge.addHandler(self)
        bridge.setLevel(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info[1] if record.exc_info else None
        if cause or record.levelno >= logging.WARNING or "Unable to init" in record.getMessage():
            self.found.append(record.getMessage() + (f": {in_words(cause)}" if cause else ""))


def prove(expected: Expected) -> ProofReport:
    report = ProofReport(reasons=LogReader().found)
    doing = "jax cannot be imported"
    try:
        import jax

        doing = f"expected {expected['platform']}, and JAX found no such backend"
        report.devices = devices.describe()
        report.problem = devices.mismatch(expected)
        for device in [] if report.problem else jax.local_devices():
            for name, check in (("matmul", _multiply), ("linear-algebra call", _factorise)):
                doing = f"a {name} failed on {device.device_kind} {device.id}"
                check(device)
    except Exception as error:
        traceback.print_exc()
        report.problem = f"{doing}: {in_words(error)}"
    return report


def _matrix() -> Any:
    import numpy

    return numpy.random.default_rng(0).standard_normal((64, 64)).astype("float32")


def _multiply(device: Any) -> None:
    import jax

    matrix = _matrix()
    there = jax.device_put(matrix, device)
    _compare(jax.numpy.matmul(there, there, precision="highest"), matrix @ matrix)


def _factorise(device: Any) -> None:
    """This goes through the vendor's solver library, whose kernels a matmul does not need."""
    import jax
    import numpy

    matrix = _matrix()
    definite = matrix @ matrix.T + 64 * numpy.eye(64, dtype="float32")
    factor = jax.numpy.linalg.cholesky(jax.device_put(definite, device))
    _compare(factor, numpy.linalg.cholesky(definite))


def _compare(found: Any, expected: Any) -> None:
    import numpy

    error = numpy.abs(numpy.asarray(found) - expected).max()
    if not error < 0.02:
        raise ArithmeticError(f"the result is off by {error:.3g}")


def in_words(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(": ")


if __name__ == "__main__":
    print(f"\n{REPORT}{json.dumps(vars(prove(json.loads(sys.argv[1]))))}")
