"""Narrows what pytest has collected to this phase, and to the tests that have yet to run."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import pytest

from . import ONLY_OPTION, shards
from .events import LOST, EventWriter
from .protocol import PytestPlan, Selected, SessionFacts


class Selection:
    def __init__(self, plan: PytestPlan, events: EventWriter) -> None:
        self._plan = plan
        self._events = events
        self._done = {*plan.done, *plan.left_out}
        self._narrow(plan.only)
        self._lost: set[str] = set()
        self._lost_size = 0

    def _narrow(self, names: Sequence[str] | None) -> None:
        """To these tests, functions and files."""
        self._only = None if names is None else set(names)
        self._only_files = {name.partition("::")[0] for name in names or ()}

    def has_crashed(self, nodeid: str) -> bool:
        """Whether the test has killed a worker. `--dist loadfile` would hand it on for ever."""
        path = self._events.folder / LOST
        size = path.stat().st_size
        if size != self._lost_size:
            self._lost_size = size
            self._lost = {json.loads(line) for line in path.read_text().split("\n")[:-1]}
        return nodeid in self._lost

    def reports_skipped(self, file: str) -> bool:
        shard = self._plan.shard
        return not shard or shards.shard_of_file(file, shard["count"]) == shard["index"]

    def pytest_configure(self, config: pytest.Config) -> None:
        if self._only is None and (path := config.getoption(ONLY_OPTION)):
            self._narrow(json.loads(Path(path).read_bytes()))
        for marker in filter(None, (self._plan.marker, self._plan.without_marker)):
            config.addinivalue_line("markers", f"{marker}: chooses a test's phase in jaxci")

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if isinstance(collector, pytest.File) and self._leaves_out(collector):
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        return None

    def _leaves_out(self, file: pytest.File) -> bool:
        if file.nodeid in self._done or self.has_crashed(file.nodeid):
            return True
        if (
            self._plan.only_marked_files
            and self._plan.marker.encode() not in file.path.read_bytes()
        ):
            return True
        if self._only is None or file.nodeid in self._only_files:
            return False
        # Pytest stops when it cannot find a test that an argument names.
        return not any(f"{file.path.name}::" in arg for arg in file.config.args)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        of_phase = [item for item in items if self._is_of_phase(item)]
        # Those that have run are taken out last, or a shard would change after a crash.
        wanted = self._chosen([item.nodeid for item in of_phase]) - self._done
        kept = {item for item in of_phase if item.nodeid in wanted}
        dropped = [item for item in items if item not in kept]
        items[:] = [item for item in items if item in kept]
        if dropped:
            config.hook.pytest_deselected(items=dropped)

    def _is_of_phase(self, item: pytest.Item) -> bool:
        plan = self._plan
        if plan.without_marker and item.get_closest_marker(plan.without_marker):
            return False
        return not plan.marker or item.get_closest_marker(plan.marker) is not None

    def _chosen(self, ids: list[str]) -> set[str]:
        if self._only is not None:
            return {name for name in ids if not self._only.isdisjoint(_names_of(name))}
        if shard := self._plan.shard:
            self._events.send(SessionFacts(collected=_digest(sorted(ids))))
            return shards.shard(ids, **shard)
        return set(ids)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        config = session.config
        named = config.args_source == pytest.Config.ArgsSource.ARGS
        ids = [item.nodeid for item in session.items]
        self._events.send(Selected(len({*ids}), named, _digest(ids)))
        self._events.send(SessionFacts(maxfail=config.option.maxfail or 0))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self.has_crashed(item.nodeid):
            pytest.skip("it has crashed another worker")


def _names_of(nodeid: str) -> tuple[str, ...]:
    return nodeid, nodeid.partition("[")[0], nodeid.partition("::")[0]


def _digest(ids: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(ids).encode(errors="replace")).hexdigest()[:24]
