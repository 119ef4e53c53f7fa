"""TOML tables: reading them, laying one over another, and checking them against a type."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from . import files
from .errors import JaxciError, ProjectError, did_you_mean

T = TypeVar("T")
Table = dict[str, Any]
# For the hint alone. The nearest key to `least-devices` would be `visible-devices`.
_RENAMED = {
    "least": "min",
    "most": "max",
    "least-devices": "min-devices",
    "per-device-least": "min-per-device",
    "per-device-most": "max-per-device",
}


class Declaration(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    """The base of every type that a table loads into."""


class _Head(msgspec.Struct):
    schema: int


def require_schema(content: object, newest: int, path: Path, kind: type[JaxciError]) -> None:
    """Refuses a stored file that a later jaxci wrote."""
    if (schema := msgspec.convert(content, _Head).schema) > newest:
        message = f"{path} has schema {schema}, and this jaxci reads up to {newest}"
        raise kind(message, hint="A later jaxci wrote it. Upgrade this one.")


def read(path: Path, limit: int = files.LARGEST_TEXT) -> Table:
    try:
        return tomllib.loads(files.read_text(path, ProjectError, limit))
    except tomllib.TOMLDecodeError as error:
        raise ProjectError(f"{path} is not valid TOML: {error}") from None


def at(table: Mapping[str, Any], *keys: str) -> Table:
    """The table under these keys. Empty where there is none, or something else."""
    found: object = table
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def overlay(base: Mapping[str, Any], top: Mapping[str, Any]) -> Table:
    """Lays `top` over `base`. Tables merge key by key, and any other value replaces."""
    merged = dict(base)
    for key, value in top.items():
        below = merged.get(key)
        if isinstance(below, dict) and isinstance(value, dict):
            value = overlay(below, value)
        merged[key] = value
    return merged


def convert(table: object, kind: type[T], where: str, *, also_known: tuple[str, ...] = ()) -> T:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at ")
        place = place.strip("`$").replace("[...]", ".*")
        if unknown := re.search(r"unknown field `(.*)`", problem):
            hint = _hint(unknown[1], [*_keys(msgspec.inspect.type_info(kind)), *also_known])
            raise ProjectError(f"{where}{place} has no key {unknown[1]}", hint=hint) from None
        problem = problem.replace("`object`", "`table`").replace(" | null", "")
        raise ProjectError(f"{where}{place}: {problem}") from None


def _hint(unknown: str, keys: list[str]) -> str:
    if (current := _RENAMED.get(unknown)) in keys:
        return f"It is now called {current}."
    return did_you_mean(unknown, keys)


def _keys(info: object) -> Iterator[str]:
    """Those of a type, and of the types within it."""
    for field in getattr(info, "fields", ()):
        yield field.encode_name
        yield from _keys(field.type)
    for member in getattr(info, "types", ()):
        yield from _keys(member)
    if item := getattr(info, "item_type", None) or getattr(info, "value_type", None):
        yield from _keys(item)
