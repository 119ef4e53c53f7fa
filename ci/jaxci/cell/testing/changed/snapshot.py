"""The present value of everything that a test can use, under names without this machine's paths."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from packaging.version import Version

from jaxci.cell.sources.hashes import Hashes
from jaxci.cell.testing.environment import TestEnvironment
from jaxci.config import declared
from jaxci.guest.protocol import EVERY_VARIABLE
from jaxci.system import files
from .notes import INSTALLED, Input

_VERSIONED = re.compile(r"^([^/-]+)-[^/]+(?=\.dist-info)")
_HOLDS_VERSION = re.compile(r".*/(METADATA|\w*(version|about|build_info)\w*\.py)")
_DOCUMENTS = ("*.md", "docs/*", ".github/*")
_OF_THE_SHELL = re.compile(r"_|_JAXCI_.*|JAXCI_.*|(OLD)?PWD|SHLVL")


class Snapshot:
    def __init__(self, tests: TestEnvironment, environ: Mapping[str, str]) -> None:
        self._tests, self.environ = tests, environ
        self._tree, self._venv = tests.installation.tree, tests.installation.venv
        self._root = tests.project.root
        self._hashes = Hashes(tests.context.cache, [self._root, tests.session])
        self._began = time.time_ns()
        self._signatures: dict[str, list[int]] = {}
        self.installed = {
            name: content
            for wheel in tests.installation.own
            for name, content in self._venv.files_of(wheel).items()
            if not name.startswith("..")
        }
        """The files of the wheels under test."""
        self._tops = {name.partition("/")[0] for name in self.installed}
        self._folders = {_VERSIONED.sub(r"\1", top): top for top in self._tops}
        self.content, self.value = cache(self._content), cache(self._value)
        self.name_of, self._entries = cache(self._name_of), cache(self._list)

    @cached_property
    def places(self) -> dict[str, bool]:
        """What the guest is to track. The conditions cover the other packages."""
        context = self._tests.context
        artifacts = context.settings[declared.ARTIFACTS_DIR]
        ignored = ["/proc", "/sys", "/dev", context.cache.root, self._venv.path, artifacts]
        tracked = ["", self._tree.top, *(self._venv.site / top for top in self._tops)]
        return {f"{p}/": True for p in tracked} | {f"{p}/": False for p in ignored}

    def _name_of(self, path: str) -> str:
        if path.startswith(site := f"{self._venv.site}/"):
            return INSTALLED + _VERSIONED.sub(r"\1", path.removeprefix(site))
        is_near = f"{path}/".startswith(f"{self._tree.top}/")
        return os.path.relpath(path, self._root) if is_near else path

    def path_of(self, name: str) -> str:
        if not name.startswith(INSTALLED):
            return os.path.normpath(os.path.join(self._root, name))  # noqa: PTH118
        top, slash, rest = name.removeprefix(INSTALLED).partition("/")
        return f"{self._venv.site}/{self._folders.get(top, top)}{slash}{rest}"

    def portable(self, argument: str) -> str:
        return argument.replace(str(self._tree.top), "<checkout>")

    def local(self, argument: str) -> str:
        return argument.replace("<checkout>", str(self._tree.top))

    def without_paths(self, text: str) -> str:
        cache = self._tests.context.cache.root
        places = {self._venv.path: "<venv>", cache: "<cache>", self._tree.top: "<checkout>"}
        for place in sorted(places, key=lambda place: -len(place.parts)):
            text = text.replace(str(place), places[place])
        return re.sub(r"<cache>[^:]*", "<cache>", text)

    @cached_property
    def _stamp(self) -> re.Pattern[bytes]:
        """The parts of a wheel's version that come from the commit."""
        wheels, own = self._tests.installation.provenance.wheels, self._tests.installation.own
        versions = [Version(wheel.version) for wheel in wheels if wheel.name in own]
        parts = [re.escape(version.local) for version in versions if version.local]
        parts += [rf"(?<=dev){version.dev}\b" for version in versions if version.dev is not None]
        if self._tree.checkout and self._tree.checkout.commit:
            parts.append(f"g?{self._tree.checkout.commit[:7]}[0-9a-f]*")
        return re.compile("|".join(parts or ["(?!)"]).encode())

    def _content(self, name: str) -> str:
        """Empty where there is no such file."""
        try:
            found = os.stat(path := self.path_of(name))  # noqa: PTH116
            self._signatures[name] = [found.st_size, found.st_mtime_ns, found.st_ctime_ns]
            if not stat.S_ISREG(found.st_mode):
                return "not a file"
            if name.startswith(INSTALLED) and _HOLDS_VERSION.fullmatch(name):
                return hashlib.sha256(self._stamp.sub(b"", Path(path).read_bytes())).hexdigest()
            return self._hashes.of(path, found)
        except OSError:
            return ""

    def _value(self, given: Input) -> str:
        name = given.name
        match given.kind:
            case "read" if name.endswith(".dist-info/RECORD"):
                return files.digest(sorted(_VERSIONED.sub(r"\1", each) for each in self.installed))
            case "read":
                return self.content(name)
            case "listed":
                return files.digest(self._entries(name))
            case "searched":
                return files.digest(self._found_by(given))
            case "probed":
                return self._type_and_size(name)
            case "variable" if name == EVERY_VARIABLE:
                return self._variables(n for n in self.environ if not _OF_THE_SHELL.fullmatch(n))
            case "variable":
                return self._variables([name])

    def _type_and_size(self, name: str) -> str:
        with suppress(OSError):
            found = Path(self.path_of(name)).stat()
            has_size = stat.S_ISREG(found.st_mode) and not name.endswith(".py")
            return f"{stat.S_IFMT(found.st_mode)} {found.st_size if has_size else ''}"
        return ""

    def _variables(self, names: Iterable[str]) -> str:
        """A digest, since a value can be a secret."""
        values = {name: self.environ.get(name) for name in names}
        return files.digest({n: value and self.without_paths(value) for n, value in values.items()})

    def _list(self, name: str) -> list[str]:
        with suppress(OSError):
            return sorted({*os.listdir(self.path_of(name))} - {"__pycache__"})  # noqa: PTH208
        return []

    def _found_by(self, search: Input) -> list[str]:
        wanted = set(search.detail.split())
        return [name for name in self._entries(search.name) if name.partition(".")[0] in wanted]

    def may_have_changed(self, given: Input) -> bool:
        """Since the run began, so that nobody knows what a test saw."""
        path = Path(self.path_of(given.name))
        if given.kind == "searched":
            paths = [path / name for name in self._found_by(given)]
            return any(each.is_file() and self._is_new(each) for each in paths)
        if given.kind == "variable" or (given.kind == "probed" and not path.is_file()):
            return False
        if not path.exists():
            return given.name in self._signatures or self._is_new(path.parent)
        before = self._signatures.get(given.name)
        return self._is_new(path) or bool(before and before != files.signature(path)[:3])

    def _is_new(self, path: Path) -> bool:
        with suppress(OSError):
            return path.stat().st_ctime_ns >= self._began
        return False

    @cached_property
    def files(self) -> dict[str, str]:
        """The mode of each file of the project, and the content of those that always count."""
        found = {}
        for file in self._tree.files:
            is_link = not file.mode
            counts = is_link or not self.counts_only_if_used(file.name)
            found[file.name] = f"{file.mode} {file.content if counts else ''}"
        for name, content in self.installed.items():
            if ".dist-info/" not in name:
                found[INSTALLED + name] = "" if self.counts_only_if_used(name) else content
        return found

    @cached_property
    def files_digest(self) -> str:
        return files.digest(self.files)

    def counts_only_if_used(self, name: str) -> bool:
        """Whether it is a Python module or a document."""
        return files.matches(name, "*.py", *_DOCUMENTS, *self._tests.project.config.documents)

    def save(self) -> None:
        self._hashes.save()
