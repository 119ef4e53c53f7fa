"""Builds a wheel once for the same inputs, also those that show only once a build has run.

The variables and files that it read are stored in its cache entry. An entry whose inputs now have
other values leads to another key, so that builds with different values are kept side by side.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from jaxci.cell.venvs.request import Wheel
from jaxci.guest import build_inputs
from jaxci.system import Cache, files
from jaxci.system.cache import Entry
from . import metadata

_FILE = "inputs.json"
# Every Python reads these, and they differ from one shell or machine to the next to no effect.
_AMBIENT = re.compile(
    r"_|_JAXCI_.*|(OLD)?PWD|PATH|HOME|USER(NAME)?|LOGNAME|SHELL|SHLVL|TE?MP(DIR)?|XDG_.*"
    r"|TERM|COLUMNS|LINES|.*COLOR.*|VIRTUAL_ENV|PYTHON(UNBUFFERED|DONTWRITEBYTECODE)"
)
_OTHER_SCRIPT = re.compile(
    r"(.*/)?(CMakeLists\.txt|.*\.cmake|(GNU)?[Mm]akefile|.*\.mk|meson\.build|build\.rs|configure)"
)
_TOP_CONFIGURATION = ("pyproject.toml", "setup.cfg")
_QUOTED = re.compile(r"[\"']([A-Za-z_]\w*)[\"']")
_EXPANDED = re.compile(r"(?:\$(?:ENV)?[{(]?|ENV\{|\bifn?def )([A-Za-z_]\w*)|(\w+) *\?=")
_LARGEST_SCRIPT = 1 << 20


@dataclass(frozen=True)
class Inputs:
    """The present value of any input. `$NAME` is a variable, and `$NAME_*` all that start so."""

    environ: Mapping[str, str]
    contents: Mapping[str, str] = field(default_factory=dict)
    """The hash of each source file, by name."""

    def key_for(self, key: object, entries: Callable[[object], Iterable[Entry]]) -> object:
        """The key under which the `entries` are missing, or were made with the present values."""
        while found := next((entry for entry in entries(key) if entry.is_whole()), None):
            stored = files.read_json_object(found.path / _FILE)
            if (present := self._values(stored)) == stored:
                break
            key = files.digest([key, present])
        return key

    def store(self, names: Iterable[str], folder: Path) -> None:
        wanted = (name for name in names if name[0] != "$" or not _AMBIENT.fullmatch(name[1:]))
        (folder / _FILE).write_text(json.dumps(self._values(wanted)))

    def _values(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self._value(name) for name in sorted(names)}

    def _value(self, name: str) -> str:
        if not name.startswith("$"):
            return self.contents.get(name, "")
        names = [n for n in self.environ if fnmatchcase(n, name[1:])] if "*" in name else [name[1:]]
        # A digest, since a value can be a secret.
        found = {each: self.environ[each] for each in names if each in self.environ}
        return files.digest(found) if found else ""


def stored_inputs(entry: Entry) -> set[str]:
    return set(files.read_json_object(entry.path / _FILE))


def for_site_packages() -> dict[str, str]:
    """What makes a build's venv report on it."""
    code = Path(build_inputs.__file__).read_text(encoding="utf-8")
    name = "_jaxci_build"
    return {f"{name}.py": code, f"{name}.pth": f"import {name}; {name}.install()\n"}


def watching(log: Path, source: Path) -> dict[str, str]:
    return {
        build_inputs.LOG_VARIABLE: str(log),
        build_inputs.SOURCE_VARIABLE: str(source.resolve()),
    }


class InputLog:
    """What a build's Pythons have reported."""

    def __init__(self, path: Path, source: Path) -> None:
        self._source = source
        self._noted: dict[str, set[str]] = defaultdict(set)
        for line in path.read_text(errors="surrogateescape").splitlines() if path.exists() else ():
            kind, _, name = line.partition(" ")
            self._noted[kind].add(name)

    @property
    def files(self) -> set[str]:
        return self._noted["opened"] | self._noted["executed"]

    @property
    def copied(self) -> set[str]:
        return self._noted["copied"]

    @property
    def examined(self) -> set[str]:
        return self._noted["examined"]

    @property
    def programs(self) -> set[str]:
        return self._noted["spawned"]

    def variables(self, listed: Collection[str]) -> set[str]:
        """The variables that were read, and those that a script names and could look up."""
        # setuptools runs setup.py as a nameless string.
        scripts = {name for name in self._noted["opened"] if Path(name).name == "setup.py"}
        texts = [_read(self._source / name) for name in self._noted["executed"] | scripts]
        quoted = {word for text in texts if "environ" in text for word in _QUOTED.findall(text)}
        names = {f"{word}*" if re.search(r"[^_]_$", word) else word for word in quoted}
        texts += [_read(self._source / name) for name in _TOP_CONFIGURATION]
        named = named_in_scripts(self._source, listed, (), texts)
        return {f"${name}" for name in (*names, *self._noted["variable"])} | named


def named_in_scripts(
    source: Path, listed: Collection[str], command: Sequence[str], callers: Iterable[str] = ()
) -> set[str]:
    """The variables in the scripts of other tools than Python, and in a `command` and its script.

    A shell script counts if one of those, or one of the texts in `callers`, has its name.
    """
    scripts = [name for name in listed if _OTHER_SCRIPT.fullmatch(name)]
    scripts += [name for name in listed if any(f"/{word}".endswith(f"/{name}") for word in command)]
    texts = [*command, *(_read(source / name) for name in scripts)]
    calling = "\n".join([*texts, *callers])
    texts += [_read(source / n) for n in listed if n.endswith(".sh") and Path(n).name in calling]
    text = "\n".join(texts)
    found = {*_QUOTED.findall(text), *("".join(pair) for pair in _EXPANDED.findall(text))}
    return {f"${name}" for name in found}


def _read(path: Path) -> str:
    return files.read_end(path, _LARGEST_SCRIPT)


def build_once(
    cache: Cache,
    name: str,
    key: object,
    python: object,
    inputs: Inputs,
    make: Callable[[Path], None],
) -> tuple[list[Wheel], bool]:
    """The wheels that `make` leaves in its folder, and whether they were cached."""

    def entries(key: object) -> tuple[Entry, Entry]:
        return cache.entry("wheels", key), cache.entry("wheels", [key, python])

    # Whether a wheel suits every Python shows only once it is built, so cells take turns.
    with entries(key)[0].locked("turn"):
        shared, entry = entries(inputs.key_for(key, entries))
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
