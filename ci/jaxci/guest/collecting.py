"""Makes collection cheaper: now, by pausing the garbage collector, and later, with an index."""

from __future__ import annotations

import gc
import json
import os
from collections import defaultdict
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .events import INDEX, Events

# Python's 700 has it look for cycles many times in the tracing of one small function.
_YOUNG_OBJECTS = 50_000


class QuietCollector:
    """Importing a suite makes millions of objects that stay, and each pass visits them all."""

    def __init__(self) -> None:
        self._was_on = gc.isenabled()
        gc.disable()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Generator[None, Any, None]:
        yield
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS, *gc.get_threshold()[1:])
        if self._was_on:
            gc.enable()


class Indexer:
    """Notes, for each file that is collected whole, every word that `-k` could match in it."""

    def __init__(self, known: list[str], events: Events) -> None:
        self._known = set(known)
        self._events = events
        self._whole: set[Path] = set()
        self._doubtful: set[Path] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        outcome = yield
        report = outcome.get_result() if outcome.excinfo is None else None
        if report is None or not report.passed or hasattr(report, "left_out"):
            self._doubtful.add(collector.path)
        elif isinstance(collector, pytest.File):
            self._whole.add(collector.path)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, Any, None]:
        collected = list(items)
        # Afterwards, since a conftest can add marks, which -k matches too.
        yield
        partial = getattr(config.option, "lf", False) or any("::" in arg for arg in config.args)
        if partial or os.environ.get("PYTEST_XDIST_WORKER", "gw0") != "gw0":
            return
        here = config.invocation_params.dir
        names = {path: os.path.relpath(path, here) for path in self._whole - self._doubtful}
        wanted = {path: name for path, name in names.items() if name not in self._known}
        words: dict[Path, set[str]] = defaultdict(set)
        for item in collected if wanted else ():
            if item.path in wanted:
                words[item.path].update(item.keywords, item.listextrakeywords())
        index = {name: "\n".join(words[path]).lower() for path, name in wanted.items()}
        (self._events.folder / INDEX).write_text(json.dumps(index))
