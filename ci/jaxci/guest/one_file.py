"""The plugin of a pytest that `--changed` starts: for one test file, or to list the files."""

import atexit
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest

from . import usage
from .options import limits_warnings
from .protocol import FILE_REPORT, FilePlan, FileReport


class OneFile:
    def __init__(self, plan: FilePlan, folder: Path) -> None:
        self._path, self._folder, self._pid = plan["path"], folder, os.getpid()
        self._tracker = usage.start(plan["places"])
        self._tracker.is_listing = not self._path
        self._report: FileReport = {
            "files": {},
            "arguments": [],
            "keywords": [],
            "limits_warnings": False,
        }
        self._has_keywords = True
        # Before any other of this pytest, so that it comes after them all.
        atexit.register(self._write)

    def pytest_configure(self, config: pytest.Config) -> None:
        self._report["arguments"] = list(config.option.file_or_dir or ())
        self._report["limits_warnings"] = limits_warnings(config)
        if config.option.basetemp:
            # Each pytest starts by emptying it.
            Path(config.option.basetemp).mkdir(parents=True, exist_ok=True)
            config.option.basetemp = str(Path(config.option.basetemp, self._folder.name))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        if not self._path:
            # Pytest would look for these tests, in a file that is not going to be opened.
            session.config.args[:] = [arg.partition("::")[0] for arg in session.config.args]

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        is_file = isinstance(collector, pytest.File) and collector.path.is_file()
        if not is_file or isinstance(collector, pytest.Package):
            return None
        if self._path and collector.path.samefile(self._path):
            return None
        self._report["files"][collector.nodeid] = str(collector.path)
        return pytest.CollectReport(collector.nodeid, "passed", None, [], left_out=True)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._has_keywords &= not report.failed

    def pytest_deselected(self, items: Iterable[pytest.Item]) -> None:
        self._add_keywords(items)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._add_keywords(session.items)
        if self._path and self._has_keywords:
            self._report["collection"] = self._tracker.report()

    def _add_keywords(self, items: Iterable[pytest.Item]) -> None:
        """What `-k` goes by, for which pytest has no public function."""
        from _pytest import mark

        matcher: Any = getattr(mark, "KeywordMatcher", None)
        try:
            names = (matcher.from_item(item)._names for item in items)
            self._report["keywords"] += ("\t".join(each).lower() for each in names)
        except AttributeError:
            self._has_keywords = False

    def _write(self) -> None:
        if os.getpid() == self._pid:
            self._report["usage"] = self._tracker.report()
            (self._folder / FILE_REPORT).write_text(json.dumps(self._report))
