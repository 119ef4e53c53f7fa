"""What the tests share: a way to run jaxci, small projects and wheels, and an index on loopback."""

from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
PYTHON = "3.12"
# One release for most tests, so that they share downloads and do not change with the index.
JAX = "0.11.0"
