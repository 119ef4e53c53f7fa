"""The JAX of an existing Python, which venvs link to in place of installing their own.

Resolvers see each of its packages as an empty wheel of that version, so that they choose the rest
to fit, and need no index for these. Nothing in that Python is ever written to.
"""

import json
import os
import re
import zipfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.metadata import Distribution
from pathlib import Path

from jaxci.system import Cache, Command, InstallError, Runner, files
from . import metadata
from .interpreters import Interpreter
from .request import Pin, name_in, stub_name, stub_wheel

_HINT = (
    "Set JAXCI_PYTHON to the Python that has JAX, or unset JAXCI_JAX_FROM to install it from the "
    "index."
)


@dataclass(frozen=True)
class InstalledPackage:
    name: str
    version: str
    entries: tuple[Path, ...]
    """Its files and folders at the top of site-packages."""
    digest: str
    """Changes with a reinstall of other content, and when a native library is replaced."""
    stub: Path

    @property
    def pin(self) -> Pin:
        return Pin(self.name, self.version, self.stub.as_uri())


class InstalledPython:
    def __init__(self, interpreter: Interpreter, runner: Runner) -> None:
        self._interpreter = interpreter
        ask = "import json, sys; print(json.dumps(sys.path))"
        finished = runner.query(Command([interpreter.found_at, "-Bc", ask], Path("/")))
        finished.check(InstallError, f"asking {interpreter.found_at} for its packages", _HINT)
        self._found: dict[str, Path] = {}
        for folder in filter(None, json.loads(finished.stdout.splitlines()[-1])):
            for name, info in metadata.distributions(Path(folder)).items():
                self._found.setdefault(name, info)

    def name_like(self, name: str) -> str:
        """The installed name of a package. A plugin of any major version will do."""
        pattern = re.sub(r"\d+", "*", name)
        candidates = (name, f"{name}-nightly", *(n for n in self._found if fnmatchcase(n, pattern)))
        for candidate in candidates:
            if candidate in self._found:
                return candidate
        raise InstallError(f"{self._interpreter.found_at} has no {pattern} installed", hint=_HINT)

    def packages(
        self, names: Iterable[str], without: Collection[str], cache: Cache
    ) -> dict[str, InstalledPackage]:
        """The installed packages of these `names`, with those that they require."""
        found: dict[str, InstalledPackage] = {}
        # Only jax has extras for other backends. A plugin's are its vendor's libraries.
        waiting = [(name, frozenset[str]() if name == "jax" else None) for name in names]
        seen = set()
        while waiting:
            name, extras = waiting.pop()
            if name in without or name not in self._found or (name, extras) in seen:
                continue
            seen.add((name, extras))
            if name not in found:
                found[name] = _describe(name, self._found[name], cache)
            distribution = Distribution.at(self._found[name])
            if extras is None:
                extras = frozenset(distribution.metadata.get_all("Provides-Extra", []))
            for needed in metadata.parsed(distribution.requires or ()):
                if self._interpreter.needs(needed, extras):
                    waiting.append((name_in(needed.name), frozenset(needed.extras)))
        return dict(sorted(found.items()))


def _describe(name: str, info: Path, cache: Cache) -> InstalledPackage:
    distribution, site = Distribution.at(info), info.parent
    record = distribution.read_text("RECORD") or ""
    names = metadata.parse_record(record.encode())
    if not names:
        raise InstallError(f"{info} has no RECORD, so its files cannot be told", hint=_HINT)
    tops = {name.partition("/")[0] for name in names} - {"", "..", "__pycache__"}
    libraries = [site / name for name in names if re.search(r"\.so(\.[\d.]+)?$", name)]
    stats = [(path.stat().st_size, path.stat().st_mtime) for path in libraries if path.exists()]
    # Stored records have this digest, and a replay compares it.
    digest = files.digest([record.splitlines(), stats])
    version = distribution.version
    entry = cache.entry("stubs", [info, digest])
    stub = entry.path / stub_name(name, version)
    if not cache.journal.dry_run:
        entry.ensure(lambda folder: (folder / stub.name).write_bytes(stub_wheel(name, version)))
    entries = tuple(site / top for top in sorted(tops) if (site / top).exists())
    return InstalledPackage(name, version, entries, digest, stub)


def link(packages: Mapping[str, InstalledPackage], site: Path) -> None:
    """Links the packages into `site`, by whole folders where it can: native libraries find each
    other by relative paths."""
    for entry in dict.fromkeys(entry for package in packages.values() for entry in package.entries):
        _merge(entry, site / entry.name)


def make_room(wheel: Path, site: Path) -> None:
    """Replaces the links through which installing `wheel` would write to the other Python."""
    with zipfile.ZipFile(wheel) as archive:
        members = [Path(name) for name in archive.namelist() if not name.endswith("/")]
    for member in members:
        for parent in reversed(member.parents[:-1]):
            _unfold(site / parent)
        if (site / member).is_symlink():
            (site / member).unlink()


def _merge(source: Path, target: Path) -> None:
    if not os.path.lexists(target):
        target.symlink_to(source)
    elif source.is_dir() and target.is_dir():
        _unfold(target)
        for child in source.iterdir():
            _merge(child, target / child.name)


def _unfold(path: Path) -> None:
    """Turns a link to a folder into a folder of links."""
    if path.is_symlink() and path.is_dir():
        source = path.resolve()
        path.unlink()
        path.mkdir()
        for child in source.iterdir():
            if child.name != "__pycache__":
                (path / child.name).symlink_to(child)
