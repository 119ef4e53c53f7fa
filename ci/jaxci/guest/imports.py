"""Makes the wheels' packages come from the venv, and proves afterwards that they did.

Keeping the project off `sys.path` is not enough: pytest's import modes, `pythonpath`, a conftest
or a test's own subprocess all put it back. So every Python of the venv has its `PathFinder` look
for those packages in the venv alone. Import hooks, such as pytest's, jaxtyping's, typeguard's and
beartype's, all get their files from that class, so they work on the wheel in whatever order they
are installed. A finder in `sys.path_hooks` would not do, since a hook can put its own before all
others, as beartype 0.22 does. Only test code inside a package still comes from the source tree.
"""

from __future__ import annotations

import atexit
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatch
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

from . import IMPORTS_VARIABLE, after_import, breakpoints, coverage_paths

if TYPE_CHECKING:
    from .protocol import ImportMap

_TEST_FOLDERS = {"tests", "test"}
_TRANSLATORS = {tool.MODULE: tool.translate for tool in (coverage_paths, breakpoints)}
_find_spec = vars(PathFinder)["find_spec"].__func__
_active: ImportGuard | None = None


class ImportGuard:
    def __init__(self, description: str) -> None:
        self.load(description)

    def load(self, description: str) -> None:
        described: ImportMap = json.loads(Path(description).read_bytes())
        self.site = Path(described["site"])
        self.project = Path(described["project"])
        self.wheels = described["wheels"]
        self.sources = {root: Path(path) for root, path in described["sources"].items()}
        self.unshipped = set(described["unshipped"])
        self.seen: Path | None = Path(described["seen"])
        self.test_patterns: Sequence[str] = ("test_*.py", "*_test.py")
        self.is_selected: Callable[[Path], bool] = lambda _: False
        self.aliases: dict[str, str] = {}
        """Other top-level names under which pytest imports parts of the wheels."""

    def find_spec(
        self,
        finder: type[PathFinder],
        fullname: str,
        path: Sequence[str] | None = None,
        target: ModuleType | None = None,
    ) -> ModuleSpec | None:
        """Takes the place of the class method `PathFinder.find_spec`."""

        def find(places: Sequence[str] | None) -> ModuleSpec | None:
            spec: ModuleSpec | None = _find_spec(finder, fullname, places, target)
            return spec

        top, dot, rest = fullname.partition(".")
        in_wheel = self.aliases.get(top, top) + dot + rest
        installed = [str(self.site.joinpath(*in_wheel.split(".")[:-1]))]
        if in_wheel in self.wheels or fullname in self.aliases:
            return find(installed)
        source = self.source_of(in_wheel)
        if source and self.is_test_code(source.with_suffix(".py")):
            shipped = find(installed)
            if shipped and not self.is_selected(source.with_suffix(".py")):
                return shipped
            spec = find([str(source.parent)])
            if spec and not shipped:
                self._refuse_to_wheels(fullname)
            return spec or shipped or find(path)
        spec = find(path)
        if spec and fullname in self.unshipped:
            places = [spec.origin, *(spec.submodule_search_locations or ())]
            if any(place and self._in_sources(Path(place)) for place in places):
                self._refuse_to_wheels(fullname)
        if spec and (translate := _TRANSLATORS.get(fullname)):
            after_import.of_spec(spec, lambda module: translate(module, self.source_file))
        return spec

    def source_of(self, name: str) -> Path | None:
        """Where a submodule of one of the wheels' packages is in the sources, less its suffix."""
        for root, folder in self.sources.items():
            if name.startswith(f"{root}."):
                return folder.joinpath(*name[len(root) + 1 :].split("."))
        return None

    def installed_copies(self) -> Iterator[tuple[Path, Path]]:
        """Each outermost package or module, in the venv and in the sources."""
        for root, source in self.sources.items():
            yield self.site.joinpath(*root.split(".")[:-1], source.name), source

    def ships(self, path: Path) -> bool:
        """Whether the wheels have this file of the sources, as it is or compiled."""
        for installed, source in self.installed_copies():
            if path.is_relative_to(source):
                copy = installed / path.relative_to(source)
                return copy.exists() or any(copy.parent.glob(f"{path.stem}.*so"))
        return False

    def source_file(self, path: str) -> str:
        """The file of the sources that an installed one was made from, or else `path` itself."""
        for installed, source in self.installed_copies():
            if Path(path).is_relative_to(installed := installed.resolve()):
                original = source / Path(path).relative_to(installed)
                return str(original.resolve()) if original.exists() else path
        return path

    def module_at(self, path: Path) -> str | None:
        """The name in the wheels of a file or folder of the sources."""
        for root, source in self.sources.items():
            if path.is_relative_to(source):
                inside = path.relative_to(source).parts
                parts = (*root.split("."), *(part.removesuffix(".py") for part in inside))
                return ".".join(parts).removesuffix(".__init__")
        return None

    def is_test_code(self, path: Path) -> bool:
        if path.name == "conftest.py" or any(fnmatch(path.name, p) for p in self.test_patterns):
            return True
        inside = path.with_suffix("").parts[len(self.project.parts) :]
        return not _TEST_FOLDERS.isdisjoint(inside)

    def note_imported(self) -> None:
        """Leaves a mark for each wheel that has been imported so far, and none later."""
        if self.seen and self.seen.is_dir():
            aliased = [f"{name}." for alias, name in self.aliases.items() if alias in sys.modules]
            for root, wheel in self.wheels.items():
                if root in sys.modules or any(name.startswith(f"{root}.") for name in aliased):
                    (self.seen / wheel).touch()
        self.seen = None

    def strays(self) -> Iterator[str]:
        """Each module of the wheels that this process has taken from somewhere else."""
        for name, module in list(sys.modules.items()):
            file = _file_of(module)
            if not file or file.startswith((f"{self.site}/", sys.base_prefix + "/lib/")):
                continue
            path = Path(file).resolve()
            if path.is_relative_to(self.site.resolve()):
                continue
            if name in self.wheels or (self.module_at(path) and not self.is_test_code(path)):
                yield f"{name} was imported from {path}, not from the installed wheel"
            elif name in self.unshipped and (user := self._first_to_import(name)):
                yield f"{user} imports {name}, which is in the source tree but not in the wheel"

    def _first_to_import(self, name: str) -> str | None:
        """A test may have loaded `name` first, and then a wheel's import of it asks no finder."""
        statement = re.compile(rf"^(import|from) {re.escape(name)}\b".encode(), re.MULTILINE)
        for user in list(sys.modules):
            source = self.sources.get(user) or self.source_of(user)
            if source and not self.is_test_code(source.with_suffix(".py")):
                module = self.site.joinpath(*user.split("."))
                for path in (module.with_suffix(".py"), module / "__init__.py"):
                    text = path.read_bytes() if path.is_file() else b""
                    # The plain search is many times quicker, and JAX has hundreds of modules.
                    if name.encode() in text and statement.search(text):
                        return user
        return None

    def _in_sources(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.project) and not path.is_relative_to(self.site)

    def _refuse_to_wheels(self, name: str) -> None:
        """A wheel must not lean on a module that was left out of it: its users have no sources."""
        frame = _importer_of(name)
        if frame is None or not frame.f_code.co_filename.startswith(f"{self.site}/"):
            return
        importer = f"{frame.f_globals.get('__name__')}."
        in_wheel = any(importer.startswith(f"{root}.") for root in self.sources)
        if in_wheel and _TEST_FOLDERS.isdisjoint(importer.split(".")):
            message = f"No module named {name!r}: it is in the source tree, but not in the wheel"
            raise ModuleNotFoundError(message, name=name)


def _file_of(module: object) -> str:
    try:
        # Not by getattr, which would wake a lazy module.
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return ""
    return file if isinstance(file, str) else ""


def _importer_of(name: str) -> FrameType | None:
    """The frame whose `import` statement is looking for `name`, above any import hooks."""

    def is_importlib(frame: FrameType) -> bool:
        return frame.f_code.co_filename.startswith("<frozen importlib")

    frame: FrameType | None = sys._getframe()
    while frame and not is_importlib(frame):
        frame = frame.f_back
    if frame is None or frame.f_locals.get("name") != name:
        return None
    while frame and is_importlib(frame):
        frame = frame.f_back
    return frame


def _note_at_exit_of_fork(guard: ImportGuard) -> None:
    """A forked child ends with `os._exit`, which runs nothing that `atexit` has registered."""
    real_exit = os._exit

    def note_and_exit(status: int) -> None:
        try:
            guard.note_imported()
        finally:
            real_exit(status)

    os._exit = note_and_exit  # type: ignore[assignment]


def reload() -> None:
    """For a process that was forked from one of an earlier run."""
    if _active:
        _active.load(os.environ[IMPORTS_VARIABLE])


def install() -> ImportGuard | None:
    """Installs the guard. A `.pth` file calls this, and outside jaxci it does nothing."""
    global _active
    if _active:
        return _active
    description = os.environ.get(IMPORTS_VARIABLE)
    if not description or not Path(description).exists():
        return None
    guard = ImportGuard(description)
    # A test can start a Python of another venv that jaxci made, which has other wheels.
    if not Path(__file__).is_relative_to(guard.site):
        return None

    def find_spec(finder: type[PathFinder], *arguments: Any, **named: Any) -> ModuleSpec | None:
        spec = guard.find_spec(finder, *arguments, **named)
        if spec and spec.name == "jax" and spec.loader:
            after_import.of_spec(spec, after_import.look_for_jax)
        return spec

    PathFinder.find_spec = classmethod(find_spec)  # type: ignore[method-assign, assignment]
    atexit.register(guard.note_imported)
    os.register_at_fork(after_in_child=lambda: _note_at_exit_of_fork(guard))
    _active = guard
    return guard
