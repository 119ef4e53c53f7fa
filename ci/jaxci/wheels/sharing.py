"""Builds a wheel that suits every Python once, however many cells ask for it."""

from collections.abc import Callable
from pathlib import Path

from jaxci.system.cache import Cache
from jaxci.venvs.request import Wheel
from jaxci.wheels import metadata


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
            made = list(entry.hashes())
            if all(map(metadata.suits_any_python, made)):
                shared.ensure(lambda to: _link(made, to))
    return [
        metadata.read(path, "source", sha256) for path, sha256 in entry.hashes().items()
    ], cached


def _link(paths: list[Path], folder: Path) -> None:
    for path in paths:
        (folder / path.name).hardlink_to(path)
