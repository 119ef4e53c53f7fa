"""What a resolver is asked, and what it answers."""

import io
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxci.results.record import WheelRecord
from jaxci.system.tables import Table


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

    @property
    def record(self) -> WheelRecord:
        return WheelRecord(self.name, self.version, self.origin, self.sha256, self.path.name)


class Download(msgspec.Struct, frozen=True):
    url: str
    sha256: str = ""
    """Empty where the index gives none."""

    @property
    def filename(self) -> str:
        return Path(unquote(urlsplit(self.url).path)).name


class Pin(msgspec.Struct, frozen=True):
    name: str
    version: str
    direct: str = ""
    """The URL that it was required by, when it does not come from an index."""
    wheel: Download | None = None
    sdist: Download | None = None
    """Or the archive that `direct` names."""
    revision: str = ""
    """The branch, tag or commit that a git URL asked for."""
    index: str = ""
    """The one that a lock file names."""
    state: str = ""
    """A digest of its file or folder, where that is on this machine and so can change."""
    signature: tuple[int, ...] = ()
    """While the file has this one, it need not be hashed again."""

    @property
    def file(self) -> Download | None:
        return self.wheel or self.sdist

    @property
    def url(self) -> str:
        return self.file.url if self.file else ""

    @property
    def needs_build(self) -> bool:
        return not (self.wheel or self.direct.endswith(".whl"))

    @property
    def commit(self) -> str:
        is_git = self.direct.startswith("git+")
        return self.direct.partition("#")[0].rpartition("@")[2] if is_git else ""

    @property
    def publisher(self) -> str:
        """The host that has it as a final release, whose files never change. Otherwise empty."""
        if self.direct or not self.wheel:
            return ""
        version = Version(self.version)
        if version.is_prerelease or version.local:
            return ""
        return urlsplit(self.wheel.url).hostname or ""

    @property
    def identity(self) -> str:
        """Differs for two builds of one version."""
        return f"{self} {self.file.sha256 if self.file else ''} {self.state}"

    @property
    def for_install(self) -> str:
        """A requirement for this very file, so that no index can give another of its name."""
        if self.file is None:
            return str(self)
        url = self.direct or self.file.url
        if self.file.sha256:
            separator = "&" if "#" in url else "#"
            url += f"{separator}sha256={self.file.sha256}"
        return f"{self.name} @ {url}"

    def checked_by(self, locked: "Pin") -> "Pin":
        """With the lock's hash. The file still comes from this index, which can be a mirror."""
        kind = "wheel" if self.wheel else "sdist"
        ours, theirs = getattr(self, kind), getattr(locked, kind)
        if not (ours and theirs and theirs.sha256):
            return self
        is_other = ours.filename != theirs.filename and "://" in theirs.url
        file = theirs if is_other else Download(ours.url, theirs.sha256)
        return msgspec.structs.replace(self, **{kind: file})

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
    default_index_first: bool = False
    prerelease: bool = False
    for_build: bool = False
    pins_jax: bool = False
    """It has a JAX of its own, whichever the cell has."""
    resolution: str = "highest"
    preferred: Sequence[Pin] = ()
    """uv keeps each of these versions and commits unless it stands in the way."""
    overrides: Sequence[str] = ()
    for_project: bool = False
    """The project's and the user's constraints and overrides apply."""
    folders: Mapping[str, Path] = field(default_factory=dict)
    """Projects whose requirements uv reads itself, with these `extras`."""
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    """Each is `PYPROJECT:NAME`."""
    sources: Mapping[str, Sequence[Table]] = field(default_factory=dict)
    """`[tool.uv.sources]` for the `requirements`."""
    built: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The requirements of each folder that the answer lists, as its wheel now has them."""
    state: object = None
    """Part of the key alone: the files that uv reads."""
    valid_for: str = ""
    """Part of the key alone: a nightly resolution lasts for its day."""

    def key(self) -> object:
        """Its cache key, without a wheel's hash and .dev version, which every edit changes."""
        wheels = [
            (wheel.name, Version(wheel.version).release, wheel.requires, sorted(extras))
            for wheel, extras in self.wheels
        ]
        preferred = [f"{pin} {pin.revision}" for pin in self.preferred]
        # Without the checkout's path, so that a replay or a second clone needs no index.
        groups = [group.rpartition(":")[2] for group in self.groups]
        changed = {"wheels": wheels, "preferred": preferred, "groups": groups}
        return {**vars(self), **changed, "folders": sorted(self.folders)}


def local_path(url: str) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def stub_wheel(name: str, version: str, extras: Iterable[str] = ()) -> bytes:
    """A wheel with nothing but the metadata that a resolver needs."""
    info = stub_name(name, version).replace("-py3-none-any.whl", ".dist-info")
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    fields += [f"Provides-Extra: {extra}" for extra in extras]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"{info}/METADATA", as_lines(fields))
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    return content.getvalue()


def stub_name(name: str, version: str) -> str:
    return f"{name.replace('-', '_')}-{version}-py3-none-any.whl"


def name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


def with_extras(name: str, extras: Iterable[str]) -> str:
    listed = ",".join(sorted(extras))
    return f"{name}[{listed}]" if listed else name


def as_lines(items: Iterable[object]) -> str:
    return "".join(f"{item}\n" for item in items)
