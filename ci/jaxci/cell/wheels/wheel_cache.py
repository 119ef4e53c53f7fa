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
            entry, cached = shared, True
        elif not (cached := entry.ensure(make)):
            if cache.journal.dry_run:
                return [metadata.placeholder(entry.path, name, "source")], False
            if all(map(metadata.suits_any_python, _wheels(entry))):
                shared.ensure(lambda to: _link(list(entry.hashes()), to))
    wheels = [metadata.read(path, "source", sha256) for path, sha256 in _wheels(entry).items()]
    return wheels, cached


def _wheels(entry: Entry) -> dict[Path, str]:
    return {path: sha256 for path, sha256 in entry.hashes().items() if path.suffix == ".whl"}


def _link(paths: list[Path], folder: Path) -> None:
    for path in paths:
        (folder / path.name).hardlink_to(path)
