"""The earlier names of keys and modules, which users' tables and functions can still have."""

import importlib
import re
import sys

from jaxci.system import ProjectError
from jaxci.system.tables import Table

# By the end of the dotted path of the table that they are in.
_KEYS = {
    r"": {"least-devices": "min-devices"},
    r"\.workers$": {
        "most": "max",
        "per-device-least": "min-per-device",
        "per-device-most": "max-per-device",
    },
    r"\.metrics\.[^.]+$": {"least": "min", "most": "max"},
}
_MODULES = {
    "jaxci.config": ("backends", "backends.probes", "backends.choices", "settings"),
    "jaxci.cell": ("bazel", "bazel.recipes"),
}


def with_current_keys(table: Table, where: str) -> Table:
    """A copy of a backend's or a workload's table, with each key in its current spelling."""
    names = {k: v for end, keys in _KEYS.items() if re.search(end, where) for k, v in keys.items()}
    current = {}
    for key, value in table.items():
        if names.get(key) in table:
            raise ProjectError(f"{where} has both {names[key]} and its earlier name, {key}")
        inner = f"{where}.{key.replace('.', '_')}"
        is_table = isinstance(value, dict)
        current[names.get(key, key)] = with_current_keys(value, inner) if is_table else value
    return current


def alias_modules() -> None:
    """Makes `jaxci.backends.probes` and its like importable."""
    for package, names in _MODULES.items():
        for name in names:
            sys.modules[f"jaxci.{name}"] = importlib.import_module(f"{package}.{name}")
