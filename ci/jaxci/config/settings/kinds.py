"""The types that a setting can have. A parser raises ValueError for text that is not one."""

import math
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Generic, TypeVar

from jaxci.guest.protocol import PLATFORMS

T = TypeVar("T")

_TRUE = ("1", "true", "yes", "on")
_FALSE = ("0", "false", "no", "off")


@dataclass(frozen=True)
class Kind(Generic[T]):
    expected: str
    parse: Callable[[str], T]
    is_path: bool = False
    """A relative value is made absolute, from the folder that it was written for."""
    default: str = ""
    """For a setting that states none."""


def is_pem(text: str) -> bool:
    return "-----BEGIN " in text


def _switch(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise ValueError(text)
    return text.lower() in _TRUE


def _seconds(text: str) -> float:
    seconds = float(text)
    if seconds < 0 or not math.isfinite(seconds):
        raise ValueError(text)
    return seconds


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(text)
    return int(text)


def _size(text: str) -> int:
    if text == "0":
        return 0
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(i?B)?", text, re.IGNORECASE)
    if not found:
        raise ValueError(text)
    return int(float(found[1]) * 1024 ** " KMGT".index(found[2].upper()))


def _shard(text: str) -> tuple[int, int]:
    index, count = map(_count, text.split("/"))
    if not 1 <= index <= count <= 100_000:
        raise ValueError(text)
    return index, count


def _moment(text: str) -> datetime:
    """A day stands for its end, in UTC, as a time with no zone does."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        return datetime.combine(date.fromisoformat(text), time(23, 59, 59), UTC)
    if not re.match(r"\d{4}-\d\d-\d\d[T ]", text):
        raise ValueError(text)
    found = datetime.fromisoformat(text)
    return found.replace(tzinfo=found.tzinfo or UTC)


def _platforms(text: str) -> list[str] | None:
    names = text.lower().replace(",", " ").split()
    if names == ["none"]:
        return None
    if not set(names) <= set(PLATFORMS):
        raise ValueError(text)
    return sorted(set(names))


def _requirement(text: str) -> str:
    from packaging.requirements import Requirement

    Requirement(text)
    return text


def matching(expected: str, pattern: str) -> Kind[str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(text)
        return text

    return Kind(expected, parse)


def choice(*choices: str) -> Kind[str]:
    """The first is the default."""
    kind = matching(f"{', '.join(choices[:-1])} or {choices[-1]}", "|".join(choices))
    return Kind(kind.expected, lambda text: kind.parse(text.lower()), default=choices[0])


def optional(kind: Kind[T]) -> Kind[T | None]:
    return Kind(kind.expected, lambda text: kind.parse(text) if text else None, kind.is_path)


SWITCH = Kind("1 or 0 (also true, yes, on; false, no, off)", _switch, default="0")
SECONDS = Kind("a number of seconds", _seconds)
COUNT = Kind("a whole number", _count, default="0")
SIZE = Kind("a size such as 500M or 20G", _size)
SHARD = Kind("I/N, with I from 1 to N", _shard)
MOMENT = Kind("a date such as 2026-06-30, or one with a time", _moment)
PLATFORM_LIST = Kind(f"some of {', '.join(PLATFORMS)}, or none", _platforms)
REQUIREMENT = Kind("a requirement such as jax<0.6", _requirement)
TEXT = Kind("text", str)
PATH = Kind("a path", Path, is_path=True)
PEM = Kind("a path, or PEM text", str, is_path=True)
LIST = Kind("a comma-separated list", lambda text: re.findall(r"[^,\s](?:[^,\n]*[^,\s])?", text))
WORDS = Kind("words, quoted as in a shell", shlex.split)
VERSION_PATTERN = r"\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)*(\+[\w.]+)?"
VERSION = matching("a version such as 0.11.0", VERSION_PATTERN)
