"""Loads a backend: its bundled file, with the project's table laid over it."""

from pathlib import Path

from jaxci.backends.model import Backend
from jaxci.system import tables
from jaxci.system.tables import Table

BUNDLED = ("cpu",)
_FOLDER = Path(__file__).parent


def load(name: str, changes: Table) -> Backend:
    base = tables.read(_FOLDER / f"{name}.toml")
    table = tables.overlay(base, changes) | {"name": name}
    return tables.convert(table, Backend, f"[tool.jaxci] backend.{name}")
