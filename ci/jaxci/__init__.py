"""Build, audit and test JAX wheels: Nox sessions for each Python version and backend."""

from jaxci.sessions import register

__all__ = ["register"]
__version__ = "0.1.0"
