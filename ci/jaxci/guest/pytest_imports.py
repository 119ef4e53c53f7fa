"""Fits the import guard to pytest, which imports files by their path, and reports strays."""

import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest
from _pytest import pathlib as pytest_pathlib

from .events import EventWriter
from .imports import ImportGuard
from .protocol import Problem, Unproved

_NAMED_STRAYS = 3
_import_path = pytest_pathlib.import_path


class ImportGuardPlugin:
    def __init__(self, guard: ImportGuard, events: EventWriter, config: pytest.Config) -> None:
        self._guard = guard
        self._events = events
        self._reported = False
        here = config.invocation_params.dir
        default = config.getini("testpaths") if here == config.rootpath else []
        given = config.known_args_namespace.file_or_dir or default or ["."]
        self._selected = [Path(arg.partition("::")[0]).resolve() for arg in given]
        self._importing: set[Path] = set()
        guard.test_patterns = [Path(pattern).name for pattern in config.getini("python_files")]
        guard.is_selected = self._is_selected
        for name, module in list(sys.modules.items()):
            if name.startswith("_pytest.") and vars(module).get("import_path") is _import_path:
                module.import_path = self._import_path  # type: ignore[attr-defined]

    def _is_selected(self, path: Path) -> bool:
        is_named = path.name == "conftest.py" or path in self._importing
        return is_named or any(map(path.is_relative_to, self._selected))

    def _import_path(self, given: Any, **options: Any) -> ModuleType:
        """Takes the place of pytest's function, so a package is imported just when it would be."""
        __tracebackhide__ = True
        path = Path(given).resolve()
        name = self._guard.module_at(path)
        if name is None:
            return _import_path(given, **options)
        self._importing.add(path)
        mode = pytest_pathlib.ImportMode(options.get("mode", "prepend"))
        by_importlib = mode is pytest_pathlib.ImportMode.importlib
        if not options.get("consider_namespace_packages"):
            name = self._short_name(path, name, by_importlib=by_importlib)
        if not self._guard.is_test_code(path) and not self._guard.ships(path):
            return self._load_unshipped(path, name)
        if not by_importlib:
            try:
                return _import_path(given, **options)
            except pytest_pathlib.ImportPathMismatchError as error:
                module, found, _ = error.args
                if Path(self._guard.source_file(str(Path(found or "").resolve()))) != path:
                    raise
                return sys.modules[module]
        # In this mode pytest would load the file itself, and its parents, from the sources.
        if not self._guard.is_test_code(path):
            return importlib.import_module(name)
        for folder in path.parents:
            name = name if path == folder / "__init__.py" else name.rpartition(".")[0]
            if name and not self._guard.is_test_code(folder / "__init__.py"):
                importlib.import_module(name)
                break
        return _import_path(given, **options)

    def _load_unshipped(self, path: Path, name: str) -> ModuleType:
        """For its doctests. It does not stay imported, or the wheel could lean on it."""
        __tracebackhide__ = True
        shown = path.relative_to(self._guard.project)
        self._events.send(Unproved(f"{shown} is not in the wheel: pytest read the source tree's"))
        spec: Any = importlib.util.spec_from_file_location(name, path)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        finally:
            del sys.modules[name]
        return module

    def _short_name(self, path: Path, name: str, *, by_importlib: bool) -> str:
        """Pytest leaves a namespace out of a module's name. The guard then has to know that too."""
        top = path
        while (top.parent / "__init__.py").is_file():
            top = top.parent
        full = self._guard.module_at(top)
        if not full or self._guard.is_test_code(top) or (top == path and by_importlib):
            return name
        namespace, dot, alias = full.rpartition(".")
        if namespace:
            self._guard.aliases[alias] = full
        return name.removeprefix(namespace + dot)

    def pytest_collection_finish(self) -> None:
        self._report_strays()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._guard.note_imported()
        self._report_strays()

    def _report_strays(self) -> None:
        if not self._reported:
            for stray in sorted(self._guard.strays())[:_NAMED_STRAYS]:
                self._reported = True
                self._events.send(Problem(stray))
