"""Decides which xdist worker runs which test. Each worker keeps the order of pytest's collection.

A file's tests share fixtures, state and what JAX has traced, so they stay together. Whether a file
is split, and where, follows from the collection alone. Durations only choose each part's worker.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import pytest

from . import shards
from .protocol import PytestPlan

# A file of more tests than this is split if it is also more than one worker's share.
_LARGE_FILE = 64
# A worker starts a test only once it knows the next one, or that there is none.
_LOOKAHEAD = 2


class Part(NamedTuple):
    """A whole file, or one of the parts of a split one, each of which gets another worker."""

    file: str
    number: int


def parts_of(ids: Sequence[str], workers: int, *, spread: bool) -> list[Part]:
    """Each test's part. With `spread`, small files are split too where a worker would get none."""
    files: dict[str, list[int]] = defaultdict(list)
    for place, name in enumerate(ids):
        files[name.partition("::")[0]].append(place)
    limit = max(len(ids) / workers, _LARGE_FILE)
    if spread and len(files) < workers:
        limit = min(limit, len(ids) / workers)
    parts: dict[int, Part] = {}
    for file, places in files.items():
        count = min(math.ceil(len(places) / limit), workers)
        for n, place in enumerate(places):
            parts[place] = Part(file, n * count // len(places))
    return [parts[place] for place in range(len(ids))]


def assign(
    ids: Sequence[str],
    parts: Sequence[Part],
    durations: Mapping[str, float],
    workers: Sequence[Hashable],
) -> dict[Part, Hashable]:
    """Gives each part, longest first, to the least busy worker. Nothing, if most tests are new."""
    if sum(name in durations for name in ids) * 2 <= len(ids):
        return {}
    seconds = shards.estimate(ids, durations)
    costs: dict[Part, float] = defaultdict(float)
    for name, part in zip(ids, parts, strict=True):
        costs[part] += seconds[name]
    split = {part.file for part in costs if part.number}
    # The parts of a split file go first, since they have less choice.
    ordered = sorted(costs.items(), key=lambda each: (each[0].file not in split, -each[1]))
    numbers = shards.pack(ordered, len(workers), group=lambda part: part.file)
    return {part: workers[number] for part, number in numbers.items()}


class Queue:
    """The tests that no worker has been sent yet, by their place in the collection."""

    def __init__(self, parts: Sequence[Part], owners: dict[Part, Hashable]) -> None:
        self._parts = list(parts)
        self._owners = owners
        self._batches: list[list[int]] = []
        self._started: dict[Part, Hashable] = {}
        self._files: set[tuple[Hashable, str]] = set()
        self._reached: dict[Hashable, int] = {}

    def __bool__(self) -> bool:
        return bool(self._batches)

    def add(self, places: Iterable[int]) -> None:
        # A plugin or a wide fixture can interleave files, so a part can be several batches.
        batch: list[int] = []
        for place in sorted(places):
            if batch[-1:] != [place - 1] or self._parts[place - 1] != self._parts[place]:
                batch = []
                self._batches.append(batch)
            batch.append(place)
        self._batches.sort()

    def give_back(self, places: Sequence[int]) -> None:
        """Takes the tests that a dead worker had been sent, as a part of their own."""
        for place in places:
            self._parts[place] = Part(f"::{places[0]}", 0)
        self.add(places)

    def release(self, worker: Hashable) -> None:
        """Leaves what a dead worker had to whoever asks first."""
        for table in (self._owners, self._started):
            for part in [part for part, owner in table.items() if owner == worker]:
                del table[part]

    def take(self, worker: Hashable) -> list[int]:
        """Its own next batch or, if it has none, one that another worker has yet to start."""
        own = (b for b in self._batches if self._owners.get(self._parts[b[0]]) in (worker, None))
        passed = set()
        for batch in itertools.chain(own, self._batches):
            part = self._parts[batch[0]]
            if batch[0] <= self._reached.get(worker, -1):
                # Whoever takes a part must be able to run all of it.
                passed.add(part)
            elif part not in passed and self._may_run(worker, part):
                self._batches.remove(batch)
                self._owners[part] = self._started[part] = worker
                self._files.add((worker, part.file))
                self._reached[worker] = batch[-1]
                return batch
        return []

    def _may_run(self, worker: Hashable, part: Part) -> bool:
        if part in self._started:
            return self._started[part] == worker
        return (worker, part.file) not in self._files


class SchedulerPlugin:
    """The plugin, which steps in unless the user has chosen one of xdist's own schedulers."""

    def __init__(self, plan: PytestPlan, config: pytest.Config) -> None:
        self._plan = plan
        options = vars(config.known_args_namespace)
        self._is_chosen = options.get("dist", "no") != "no" or options.get("distload")

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> object:
        """Offers jaxci's scheduler, after any other plugin's and before xdist's own."""
        if self._is_chosen and not self._plan.sequences:
            return None
        return _scheduler(self._plan)(config, log)


def _scheduler(plan: PytestPlan) -> Any:
    from xdist.scheduler import WorkStealingScheduling  # type: ignore[import-untyped]

    class Scheduler(WorkStealingScheduling):  # type: ignore[misc]
        """It keeps the base class's books on workers and collections, and steals no test."""

        queue: Queue | None = None

        @property
        def tests_finished(self) -> bool:
            return not self.queue and super().tests_finished

        @property
        def has_pending(self) -> bool:
            return bool(self.queue) or super().has_pending

        def remove_node(self, node: Any) -> Any:
            if self.queue is not None:
                self.queue.release(node)
            return super().remove_node(node)

        def check_schedule(self) -> None:
            if not self.collection:
                return
            if self.queue is None:
                self.queue = self._start()
            if self.pending:
                self.queue.give_back(self.pending)
                self.pending.clear()
            # In turns, so that one worker does not take all of a few small files.
            while idle := [n for n in self.nodes if self._is_idle(n)]:
                for node in idle:
                    if batch := self.queue.take(node):
                        self._send(node, batch)
                    else:
                        node.shutdown()

        def _start(self) -> Queue:
            ids = self.collection
            places = {name: place for place, name in enumerate(ids)} if plan.sequences else {}
            for node, sequence in zip(self.nodes, plan.sequences, strict=False):
                self._send(node, [places.pop(name) for name in sequence if name in places])
            sent = {place for pending in self.node2pending.values() for place in pending}
            parts = parts_of(ids, len(self.nodes), spread=plan.splits_small_files)
            queue = Queue(parts, assign(ids, parts, plan.durations, self.nodes))
            queue.add(place for place in self.pending if place not in sent)
            self.pending.clear()
            return queue

        def _is_idle(self, node: Any) -> bool:
            return not node.shutting_down and len(self.node2pending[node]) < _LOOKAHEAD

        def _send(self, node: Any, places: list[int]) -> None:
            self.node2pending[node].extend(places)
            node.send_runtest_some(places)

    return Scheduler
