"""Calls a function as soon as a module has been imported, without importing it."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

Callback = Callable[[Any], None]

_waiting_for_jax: list[Callback] = []


def of_spec(spec: ModuleSpec, callback: Callback) -> None:
    loader: Any = spec.loader
    execute = loader.exec_module

    def exec_module(module: Any) -> None:
        __tracebackhide__ = True
        execute(module)
        callback(module)

    loader.exec_module = exec_module


def of_jax(callback: Callback) -> None:
    """Tests may configure JAX until they import it, so jaxci must not be the first to do that."""
    _waiting_for_jax.append(callback)
    look_for_jax()


def look_for_jax(_: object = None) -> None:
    """The import guard calls this. So does each test, for a JAX that another finder has found."""
    while _waiting_for_jax and (jax := sys.modules.get("jax")):
        _waiting_for_jax.pop()(jax)
