"""Builds a wheel once for the same inputs, and a pure one once for every Python."""

from collections.abc import Callable
from pathlib import Path

from jaxci.cell.venvs import metadata
from jaxci.cell.venvs.request import Wheel
from jaxci.system import Cache
from jaxci.system.cache import Entry


def build_once(
    cache: Cache, name: str, key: object, python: object, make: Callable[[Path], None]
) -> tuple[list[Wheel], bool]:
    """The wheels that `make` leaves in its folder, and whether they were cached."""
    shared, entry = cache.entry("wheels", key), cache.entry("wheels", [key, python])
    # Whether a wheel suits every Python shows only once it is built, so cells take turns.
    with shared.locked("turn"):
        if not cache.fresh and shared.is_whole():
            return _read(shared), True
        if entry.ensure(make):
            return _read(entry), True
        if cache.journal.dry_run:
            return [metadata.placeholder(entry.path, name, "source")], False
        wheels = _read(entry)
        if all(metadata.suits_any_python(wheel.path) for wheel in wheels):
            shared.ensure(lambda to: _link(list(entry.hashes()), to))
        return wheels, False


def _read(entry: Entry) -> list[Wheel]:
    hashes = entry.hashes()
    return [metadata.read(path, "source", hashes[path]) for path in hashes if path.suffix == ".whl"]


def _link(paths: list[Path], folder: Path) -> None:
    for path in paths:
        (folder / path.name).hardlink_to(path)
