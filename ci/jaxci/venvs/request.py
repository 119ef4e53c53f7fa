"""What a resolver is asked, and what it answers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from packaging.version import Version


@dataclass(frozen=True)
class Wheel:
    """A wheel on this machine."""

    path: Path
    name: str
    version: str
    sha256: str
    origin: str
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    requires_python: str = ""


class Download(msgspec.Struct, frozen=True):
    url: str
    sha256: str = ""
    """Empty where the index gives none."""


class Pin(msgspec.Struct, frozen=True):
    name: str
    version: str
    direct: str = ""
    """The URL that it was required by, when it does not come from an index."""
    wheel: Download | None = None
    sdist: Download | None = None

    def __str__(self) -> str:
        return f"{self.name} @ {self.direct}" if self.direct else f"{self.name}=={self.version}"


@dataclass(frozen=True)
class Request:
    requirements: Sequence[str]
    constraints: Sequence[str] = ()
    wheels: Sequence[tuple[Wheel, Iterable[str]]] = ()
    """With their extras. Whatever asks for one of these names gets this file."""
    only_binary: Sequence[str] = ()
    sdist_of: str = ""
    dependencies: bool = True
    index: str = ""
    """Used in place of all the user's indexes."""
    prerelease: bool = False
    for_build: bool = False
    valid_for: str = ""
    """Part of the key alone: a nightly resolution lasts for its day."""

    def key(self) -> object:
        """Editing or committing changes a wheel's hash and .dev version, not what it needs."""
        wheels = [
            (wheel.name, Version(wheel.version).release, wheel.requires, sorted(extras))
            for wheel, extras in self.wheels
        ]
        return {**vars(self), "wheels": wheels}

    def wheel_lines(self) -> list[str]:
        return [
            f"{with_extras(wheel.name, extras)} @ {wheel.path.as_uri()}"
            for wheel, extras in self.wheels
        ]


def with_extras(name: str, extras: Iterable[str]) -> str:
    listed = ",".join(sorted(extras))
    return f"{name}[{listed}]" if listed else name


def as_lines(items: Iterable[object]) -> str:
    return "".join(f"{item}\n" for item in items)
