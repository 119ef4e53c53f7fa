"""Makes the wheels' packages come from the venv, and proves afterwards that they did.

Keeping the project off `sys.path` is not enough: pytest's import modes, `pythonpath`, a conftest
or a test's own subprocess all put it back. So a finder goes first in every Python of the venv.
Only test code inside a package still comes from the source tree.
"""

from __future__ import annotations

import atexit
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatch
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FrameType

from . import IMPORTS_VARIABLE

_TEST_FOLDERS = {"tests", "test"}


class WheelFinder:
    def __init__(self, description: str) -> None:
        described = json.loads(Path(description).read_bytes())
        self.site = Path(described["site"])
        self.project = Path(described["project"])
        # Each outermost module or regular package, with its wheel and its place in the sources.
        self.wheels: dict[str, str] = described["wheels"]
        self.sources = {root: Path(path) for root, path in described["sources"].items()}
        self.unshipped = set(described["unshipped"])
        self.seen: Path | None = Path(described["seen"])
        self.test_patterns: Sequence[str] = ("test_*.py", "*_test.py")
        self.is_selected: Callable[[Path], bool] = lambda _: False

    def go_first(self) -> None:
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder is not self)]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name in self.wheels:
            return self._find(name, [str(self.site.joinpath(*name.split(".")[:-1]))])
        if name in self.unshipped:
            spec = self._find(name, path)
            places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
            if any(place and self._in_sources(Path(place)) for place in places):
                self._refuse_to_wheels(name)
            return None
        source = self.source_of(name)
        if source is None or not self.is_test_code(source.with_suffix(".py")):
            return None
        shipped = self._find(name, [str(self.site.joinpath(*name.split(".")[:-1]))])
        if shipped and not self.is_selected(source.with_suffix(".py")):
            return shipped
        spec = self._find(name, [str(source.parent)])
        if spec and not shipped:
            self._refuse_to_wheels(name)
        return spec

    def source_of(self, name: str) -> Path | None:
        """Where a submodule of one of the wheels' packages is in the sources, less its suffix."""
        for root, folder in self.sources.items():
            if name.startswith(f"{root}."):
                return folder.joinpath(*name[len(root) + 1 :].split("."))
        return None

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
            for wheel in {wheel for root, wheel in self.wheels.items() if root in sys.modules}:
                (self.seen / wheel).touch()
        self.seen = None

    def strays(self) -> Iterator[str]:
        """Each module of the wheels that this process has taken from somewhere else."""
        for name, module in list(sys.modules.items()):
            try:
                # Not getattr, which would wake a lazy module.
                file = object.__getattribute__(module, "__dict__").get("__file__")
            except AttributeError:
                continue
            if not isinstance(file, str) or file.startswith(
                (f"{self.site}/", sys.base_prefix + "/lib/")
            ):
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

    def _find(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Asks the other finders, so that pytest's still rewrites assertions."""
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path)
                if spec is not None:
                    return spec
        return None

    def _refuse_to_wheels(self, name: str) -> None:
        """A wheel must not lean on a module that was left out of it: its users have no sources."""
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        if frame is None or not frame.f_code.co_filename.startswith(f"{self.site}/"):
            return
        importer = f"{frame.f_globals.get('__name__')}."
        in_wheel = any(importer.startswith(f"{root}.") for root in self.sources)
        if in_wheel and _TEST_FOLDERS.isdisjoint(importer.split(".")):
            message = f"No module named {name!r}: it is in the source tree, but not in the wheel"
            raise ModuleNotFoundError(message, name=name)


def install() -> WheelFinder | None:
    """Called by a `.pth` file when Python starts. Outside a run of jaxci it does nothing."""
    for finder in sys.meta_path:
        if isinstance(finder, WheelFinder):
            return finder
    description = os.environ.get(IMPORTS_VARIABLE)
    if not description or not Path(description).exists():
        return None
    finder = WheelFinder(description)
    # A test can start a Python of another venv that jaxci made, which has other wheels.
    if not Path(__file__).is_relative_to(finder.site):
        return None
    finder.go_first()
    atexit.register(finder.note_imported)
    return finder
