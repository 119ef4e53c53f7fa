"""Loads a backend: its bundled file, the project's table over it, and the chosen variants."""

import pkgutil
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxci.config.settings.values import Settings
from jaxci.system import ProjectError, SettingsError, tables
from jaxci.system.tables import Table
from .choices import Choice
from .schema import Backend

BUNDLED = ("cpu", "tpu", "rocm", "cuda", "xpu")
_FOLDER = Path(__file__).parent


def load(name: str, changes: Table, settings: Settings, job: str) -> Backend:
    where = f"tool.jaxci.backend.{name}"
    table: Table = {"hardware": f"a {name} device", "platform": name}
    if name != "cpu":
        table = tables.overlay(table, tables.read(_FOLDER / "accelerator.toml"))
    if name in BUNDLED:
        table = tables.overlay(table, tables.read(_FOLDER / f"{name}.toml"))
    table = tables.overlay(table, changes)
    variants = tables.convert(table.pop("variants", {}), dict[str, Table], f"{where}.variants")
    chooser = table.pop("choose", "")
    choice: Choice = function(chooser)(settings, job) if chooser else Choice()
    for variant in (*choice.variants, job):
        table = tables.overlay(table, variants.get(variant, {}))
    table = tables.overlay(table, choice.changes)
    table = _filled(table, choice.values, settings.environ)
    return tables.convert(table | {"name": name}, Backend, where)


def function(name: str) -> Callable[..., Any]:
    """The function that a table names, as `module:function`."""
    try:
        found: Callable[..., Any] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ProjectError(f"a backend names the function {name}: {error}") from None
    return found


def _filled(value: Any, values: Mapping[str, str], environ: Mapping[str, str]) -> Any:
    """Fills `{blanks}` from the choice, and `${VARIABLES}` from the environment."""

    def fill(blank: re.Match[str]) -> str:
        if not blank[1]:
            return values.get(blank[2], blank[0])
        if blank[2] not in environ:
            raise SettingsError(f"the backend's table uses {blank[0]}, which is not set")
        return environ[blank[2]]

    if isinstance(value, str):
        return re.sub(r"(\$?)\{(\w+)\}", fill, value)
    if isinstance(value, dict):
        return {key: _filled(item, values, environ) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, values, environ) for item in value]
    return value
