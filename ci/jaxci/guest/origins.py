"""Fits the import guard to pytest, for tests that live inside a package, and reports strays."""

from __future__ import annotations

import importlib
import os
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from .events import Events
from .imports import WheelFinder

_IGNORE_MISMATCH = "PY_IGNORE_IMPORTMISMATCH"
_NAMED_STRAYS = 3


class Origins:
    def __init__(self, finder: WheelFinder, events: Events, config: pytest.Config) -> None:
        self._finder = finder
        self._events = events
        self._reported = False
        options = config.known_args_namespace
        self._by_importlib = options.importmode == "importlib"
        given = options.file_or_dir or config.getini("testpaths") or ["."]
        self._selected = [Path(arg.partition("::")[0]).resolve() for arg in given]
        finder.test_patterns = [Path(pattern).name for pattern in config.getini("python_files")]
        finder.is_selected = self._is_selected
        # Pytest has put its assertion rewriter first, which would find the source tree's copy.
        finder.go_first()
        self._aim_coverage(options)
        for path in self._selected:
            self._import_package(path if path.is_dir() else path.parent)

    def _aim_coverage(self, options: Any) -> None:
        """pytest-cov takes `--cov=NAME` for a folder where there is one, and nothing runs there."""

        def installed(source: object) -> list[object]:
            folder = Path(source).resolve() if isinstance(source, str) else None
            packages = self._finder.sources.items()
            inside = [root for root, path in packages if folder and path.is_relative_to(folder)]
            return [str(self._finder.site / root.replace(".", "/")) for root in inside] or [source]

        if sources := getattr(options, "cov_source", None):
            sources[:] = [place for source in sources for place in installed(source)]

    def pytest_configure(self, config: pytest.Config) -> None:
        self._aim_coverage(config.option)

    def _is_selected(self, path: Path) -> bool:
        if path.name == "conftest.py":
            return True
        return self._finder.is_test_code(path) and any(map(path.is_relative_to, self._selected))

    def _import_package(self, folder: Path) -> None:
        """In importlib mode, pytest loads by path any parent package that is not yet loaded."""
        name = self._finder.module_at(folder) if self._by_importlib else None
        if name and (folder / "__init__.py").exists():
            # Pytest then fails on the same import, and reports it for the file that needs it.
            with suppress(Exception):
                importlib.import_module(name)

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_collect_directory(self, path: Path) -> None:
        if any(map(path.is_relative_to, self._selected)):
            self._import_package(path)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        # Under --doctest-modules, pytest names a source file and gets the wheel's module for it.
        path = collector.path
        is_module = self._finder.module_at(path) and not self._finder.is_test_code(path)
        excuse = (
            is_module and isinstance(collector, pytest.File) and _IGNORE_MISMATCH not in os.environ
        )
        if excuse:
            os.environ[_IGNORE_MISMATCH] = "1"
        yield
        if excuse:
            del os.environ[_IGNORE_MISMATCH]

    def pytest_collection_finish(self) -> None:
        self._report_strays()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._finder.note_imported()
        self._report_strays()

    def _report_strays(self) -> None:
        if not self._reported:
            for stray in sorted(self._finder.strays())[:_NAMED_STRAYS]:
                self._reported = True
                self._events.send("problem", stray)
