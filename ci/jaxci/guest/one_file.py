"""The plugin of a pytest that `--changed` starts: to run one test file, or to look at them all."""

import atexit
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import _pytest.mark
import pytest

from . import edited_modules, usage
from .fork_client import UNFIT
from .lone_files import LoneFiles
from .options import limits_coverage, limits_warnings
from .protocol import FILE_REPORT, FilePlan, FileReport

_LOWEST_PRIORITY = 19


class OneFile:
    def __init__(self, plan: FilePlan, folder: Path) -> None:
        self._folder, self._pid = folder, os.getpid()
        self._paths, self._runs_tests = plan["paths"], plan["runs_tests"]
        self._tracker = usage.start()
        self._tracker.is_listing = not self._paths
        self._report: FileReport = {"files": {}, "arguments": [], "keywords": {}, "limit": ""}
        self._unknown: set[str] = set()
        self._lone = LoneFiles(self._tracker)
        if plan["is_background"]:
            os.nice(_LOWEST_PRIORITY)
        if plan["edited"].keys() & self._tracker.executions:
            os._exit(UNFIT)
        if plan["edited"]:
            edited_modules.install(plan["edited"])
        # Before any other of this pytest, so that it comes after them all.
        atexit.register(self._write)

    def before_overrides(self, config: pytest.Config) -> None:
        if not self._paths and limits_coverage(config):
            self._report["limit"] = "coverage's threshold"

    def pytest_configure(self, config: pytest.Config) -> None:
        self._report["arguments"] = list(config.option.file_or_dir or ())
        if not self._runs_tests:
            config.pluginmanager.register(self._lone, "jaxci-LoneFiles")
        if limits_warnings(config):
            self._report["limit"] = "pytest's max_warnings"
        if config.option.basetemp:
            # Each pytest starts by emptying it.
            Path(config.option.basetemp).mkdir(parents=True, exist_ok=True)
            config.option.basetemp = str(Path(config.option.basetemp, self._folder.name))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        if not self._runs_tests:
            # Pytest would look for these tests, in a file that may not be opened.
            session.config.args[:] = [arg.partition("::")[0] for arg in session.config.args]

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        is_file = isinstance(collector, pytest.File) and collector.path.is_file()
        if not is_file or isinstance(collector, pytest.Package):
            return None
        if str(collector.path) in self._paths or any(map(collector.path.samefile, self._paths)):
            self._report["keywords"].setdefault(collector.nodeid, [])
            return None
        self._report["files"][collector.nodeid] = str(collector.path)
        return pytest.CollectReport(collector.nodeid, "passed", None, [], left_out=True)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._unknown.add(report.nodeid.partition("::")[0])

    def pytest_deselected(self, items: Iterable[pytest.Item]) -> None:
        self._add_keywords(items)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._add_keywords(session.items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool | None:
        return None if self._runs_tests else True

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._tracker.calls.test = nodeid

    def _add_keywords(self, items: Iterable[pytest.Item]) -> None:
        """What `-k` goes by, for which pytest has no public function."""
        if self._runs_tests:
            return
        matcher: Any = getattr(_pytest.mark, "KeywordMatcher", None)
        for item in items:
            file = item.nodeid.partition("::")[0]
            try:
                names = matcher.from_item(item)._names
                self._report["keywords"][file].append("\t".join(names).lower())
            except (AttributeError, KeyError):
                self._unknown.add(file)

    def _write(self) -> None:
        if os.getpid() == self._pid:
            for file in self._unknown:
                self._report["keywords"].pop(file, None)
            self._report["lone"] = self._lone.paths()
            self._report["usage"] = self._tracker.report()
            (self._folder / FILE_REPORT).write_text(json.dumps(self._report))
