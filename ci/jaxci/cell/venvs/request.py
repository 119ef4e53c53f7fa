"""What a resolver is asked, and what it answers."""

import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec
from packaging.utils import canonicalize_name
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
    summary: str = ""
    sdist: Path | None = None
    """The one that was made here, and that it was built from."""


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
    revision: str = ""
    """The branch, tag or commit that a git URL asked for."""
    state: str = ""
    """The SHA-256 of its file, where that is on this machine and so can be replaced."""
    signature: tuple[int, ...] = ()
    """While the file has this one, it need not be hashed again."""

    @property
    def identity(self) -> str:
        """Differs for two builds of one version."""
        return f"{self} {self.wheel.sha256 if self.wheel else ''} {self.state}"

    @property
    def for_install(self) -> str:
        """Its requirement line. A local wheel goes by its path, so uv reads it again."""
        is_local = self.state and self.wheel and not self.direct
        return f"{self.name} @ {self.wheel.url}" if self.wheel and is_local else str(self)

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
    is_flat: bool = False
    """That index is one listing of wheels, and has no page for each package."""
    prerelease: bool = False
    for_build: bool = False
    pins_jax: bool = False
    """It has a JAX of its own, whichever the cell has."""
    lowest: bool = False
    """Each of `requirements` gets its lowest version."""
    preferred: Sequence[str] = ()
    """More constraints, each of which is given up if it stands in the way."""
    valid_for: str = ""
    """Part of the key alone: a nightly resolution lasts for its day."""

    def key(self) -> object:
        """Its cache key, without a wheel's hash and .dev version, which every edit changes."""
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


def local_path(url: str) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def write_stub(
    folder: Path, name: str, version: str, requires: Iterable[str] = (), extras: Iterable[str] = ()
) -> Path:
    """A wheel with nothing but the metadata that a resolver needs."""
    path = folder / stub_name(name, version)
    info = path.name.replace("-py3-none-any.whl", ".dist-info")
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Provides-Extra: {extra}" for extra in extras]
    fields += [f"Requires-Dist: {line}" for line in requires]
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{info}/METADATA", as_lines(fields))
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return path


def stub_name(name: str, version: str) -> str:
    return f"{name.replace('-', '_')}-{version}-py3-none-any.whl"


def name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


def with_extras(name: str, extras: Iterable[str]) -> str:
    listed = ",".join(sorted(extras))
    return f"{name}[{listed}]" if listed else name


def as_lines(items: Iterable[object]) -> str:
    return "".join(f"{item}\n" for item in items)
