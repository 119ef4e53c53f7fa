"""Reads a wheel file: its metadata, its native code, and whether it matches its own RECORD."""

import base64
import csv
import hashlib
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from jaxci.system import BuildError, files
from .interpreters import Interpreter
from .request import Wheel, name_in

_SHARED_LIBRARY = re.compile(r"\.so(\.\d+)*$")


def read(path: Path, origin: str, sha256: str = "") -> Wheel:
    with opened(path) as archive:
        name, version, _, _ = parse_wheel_filename(path.name)
        fields, _ = parse_email(archive.read(dist_info_member(archive, "METADATA")))
    return Wheel(
        path,
        name,
        str(version),
        sha256 or files.sha256(path),
        origin,
        requires=tuple(fields.get("requires_dist", ())),
        extras=tuple(fields.get("provides_extra", ())),
        requires_python=fields.get("requires_python", ""),
        summary=fields.get("summary", ""),
    )


def placeholder(folder: Path, name: str, origin: str) -> Wheel:
    """Stands for a wheel that a dry run has not made."""
    return Wheel(folder / f"{name.replace('-', '_')}-*.whl", name, "0", "", origin)


def requirements_of(
    wheels: Iterable[Wheel], extras: Iterable[str], lines: Iterable[str], interpreter: Interpreter
) -> list[Requirement]:
    """The requirements among `lines`, and those of the wheels with these extras."""
    by_name = {wheel.name: wheel for wheel in wheels}
    stated = parsed(lines)
    for wheel in by_name.values():
        stated += parsed(wheel.requires)
    wanted = {*extras}
    while True:
        found = [each for each in stated if interpreter.needs(each, wanted)]
        # One extra can include another, by the project's own name.
        more = extras_of(by_name, found)
        if more <= wanted:
            return found
        wanted |= more


def parsed(lines: Iterable[str]) -> list[Requirement]:
    """Passes over options and URLs."""
    found = []
    for line in lines:
        with suppress(InvalidRequirement):
            found.append(Requirement(line))
    return found


def extras_of(names: Collection[str], stated: Iterable[Requirement]) -> set[str]:
    """The extras that these requirements ask of those packages."""
    return {extra for each in stated if name_in(each.name) in names for extra in each.extras}


def distributions(site: Path) -> dict[str, Path]:
    """The `.dist-info` folder of each package that is installed there."""
    return {
        name_in(path.stem.rpartition("-")[0]): path for path in sorted(site.glob("*.dist-info"))
    }


def tags(path: Path) -> frozenset[Tag]:
    return parse_wheel_filename(path.name)[3]


def suits_any_python(path: Path) -> bool:
    return any(tag.interpreter == "py3" and tag.abi == "none" for tag in tags(path))


def is_native(path: Path) -> bool:
    """Whether it holds ELF files, whatever its tag says."""
    claims_pure = all(tag.platform == "any" for tag in tags(path))
    with opened(path) as archive:
        for member in archive.infolist():
            if _SHARED_LIBRARY.search(member.filename) or not claims_pure:
                with archive.open(member) as file:
                    if file.read(4) == b"\x7fELF":
                        return True
    return False


def parse_record(content: bytes) -> dict[str, str]:
    """The hash of each file that a RECORD lists."""
    return {row[0]: row[1] for row in csv.reader(content.decode().splitlines()) if row}


def verify_record(path: Path) -> None:
    with opened(path) as archive:
        record = dist_info_member(archive, "RECORD")
        listed = parse_record(archive.read(record))
        present = [name for name in archive.namelist() if not name.endswith("/")]
        if len(set(present)) != len(present):
            raise ValueError("it holds a file twice")
        if absent := listed.keys() - {*archive.namelist()}:
            raise ValueError(f"its RECORD lists {min(absent)}, which it does not hold")
        for name in (name for name in present if not name.startswith(record)):
            algorithm, _, expected = listed.get(name, "").partition("=")
            with archive.open(name) as file:
                found = hashlib.file_digest(file, algorithm or "sha256").digest()  # type: ignore[call-overload]
            if base64.urlsafe_b64encode(found).decode().rstrip("=") != expected.rstrip("="):
                raise ValueError(f"{name} does not match its RECORD")


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, InvalidWheelFilename, ValueError, IndexError) as error:
        raise BuildError(
            f"{path.name} is not a valid wheel: {error}", hint="Build or download it again."
        ) from None


def dist_info_member(archive: zipfile.ZipFile, name: str) -> str:
    for member in archive.namelist():
        if re.fullmatch(rf"[^/]+\.dist-info/{name}", member):
            return member
    raise ValueError(f"it has no {name}")
