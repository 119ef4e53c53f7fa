"""A phase under `--changed`: lists the files, runs those that must, and carries the rest over."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import msgspec

from jaxci.cell.testing import arguments, guest_files, reruns
from jaxci.cell.testing.environment import TestEnvironment
from jaxci.cell.testing.phase import PhaseResult
from jaxci.cell.testing.pytest_runner import PytestCall, PytestRunner, PytestSetup
from jaxci.guest import shards
from jaxci.guest.protocol import FilePlan
from jaxci.results import cases, coverage
from jaxci.results.record import DeviceRecord
from jaxci.system import files
from . import conditions, fork_server, keywords, pool, selection
from .note_taker import NoteTaker
from .notes import Note, Store
from .pool import FilePool, FileRun
from .reach import Import, Reach
from .selection import TestFile, file_of
from .snapshot import Snapshot


@dataclass(frozen=True)
class ChangedRun:
    """What is the same for all the phases of a cell."""

    tests: TestEnvironment
    devices: Sequence[DeviceRecord]
    durations: Mapping[str, float]
    name: str
    """What a later run calls this one."""
    is_preview: bool

    def run_phase(self, setup: PytestSetup, call: PytestCall, result: PhaseResult) -> None:
        with ExitStack() as held:
            _Phase(self, setup, call, result, held).run()


class _Phase:
    def __init__(
        self,
        cell: ChangedRun,
        setup: PytestSetup,
        call: PytestCall,
        result: PhaseResult,
        held: ExitStack,
    ) -> None:
        self._cell, self._state, self._call, self._result = cell, setup.state, call, result
        self._held, tests, context = held, cell.tests, cell.tests.context
        environ = {k: v for k, v in {**context.runner.environ, **call.env}.items() if v is not None}
        self._now = now = Snapshot(tests, environ)
        self._store = Store(context.cache.folder("changed", [tests.project.name, tests.session]))
        self._conditions = conditions.of_cell(tests, call, cell.devices, now)
        self._taker = NoteTaker(self._store, now, self._conditions)
        self._pool = FilePool(setup, context, call)
        self._options = arguments.parse(call.args).options
        self._failed = pool.last_failed(setup.state)
        self._imported: set[Import] = set()
        """What this run's pytests have imported without an error."""
        self._typed: Sequence[str] = ()
        self._is_partial = False
        self._limits_warnings = False
        self._whole = PytestRunner(setup, context)

    def run(self) -> None:
        result = self._result
        result.call, result.files = self._call, Counter(ran=0, carried_over=0)
        found = self._list()
        if self._limits_warnings:
            self._run_as_one(found)
            return
        found = self._of_shard(found)
        # As in pytest, --lf runs everything where it has no failure to go by.
        self._is_partial = "lf" in self._options and any(file.failed for file in found)
        found = [file for file in found if file.failed or not self._is_partial]
        self._decide(found)
        selection.choose_importers(found)
        if self._cell.is_preview:
            result.files["would_run"] = selection.show(found)
            return
        try:
            self._run([file for file in found if file.reached.reason])
            self._run(selection.without_importer(found, self._imported))
            self._carry_over([file for file in found if not file.reached.reason])
        finally:
            pool.save_last_failed(self._state, self._failed)
            places = {file.id: place for place, file in enumerate(found)}
            ordered = sorted(result.cases, key=lambda name: places.get(file_of(name), -1))
            result.cases = {name: result.cases[name] for name in ordered}
        self._now.save()
        self._store.remove_unused()

    def _run_as_one(self, found: Sequence[TestFile]) -> None:
        """Each file alone could stay within a limit that they exceed together."""
        self._cell.tests.context.journal.note(
            "nothing is carried over, since pytest's max_warnings counts over all the files"
        )
        if self._cell.is_preview:
            self._result.files["would_run"] = len(found)
            return
        self._held.close()
        self._result.replace_with(PhaseResult())
        reruns.run(self._whole, self._call, self._result)

    def _load(self, key: str) -> Note | None:
        return None if self._cell.tests.context.cache.fresh else self._store.load(key, Note)

    def _reach(self, notes: Iterable[Note | None]) -> Reach:
        modules = {name for note in notes if note for name in note.modules}
        return Reach(self._store, self._now, self._conditions, modules)

    def _list(self) -> list[TestFile]:
        """The files that pytest would collect, which it is asked for without opening them."""
        given = arguments.parse(self._call.args).paths
        key = f"listing-{conditions.of_arguments(self._call, self._now, given, but='keyword')}"
        note = self._load(key)
        if not note or self._reach([note]).of(note).reason:
            [run] = self._start([FileRun("", self._call_for(self._call.args, ""))])
            _merge(run.result, self._result)
            if not (report := run.report):
                return []
            note = self._taker.take(report["usage"], self._call, "")
            note.files = {name: self._now.name_of(path) for name, path in report["files"].items()}
            note.arguments = [self._now.portable(word) for word in report["arguments"]]
            note.doubt = note.doubt if run.has_passed else "it failed"
            self._limits_warnings = report["limits_warnings"]
            # A note does not hold the limit, so the next run has to ask pytest again.
            if not self._limits_warnings:
                self._store.save(key, note)
        self._typed = [self._now.local(word) for word in note.arguments]
        self._result.narrowed = bool(self._typed) or self._call.folder != self._call.root
        paths = {name: self._now.path_of(path) for name, path in note.files.items()}
        return selection.files_of(paths, self._failed, self._cell.durations)

    def _of_shard(self, found: list[TestFile]) -> list[TestFile]:
        """Shards take whole files, unless some would then have none."""
        if not (shard := self._call.shard):
            return found
        self._result.collected = files.digest(["files", sorted(file.id for file in found)])
        if len(found) < shard["count"]:
            return found
        self._call = replace(self._call, shard=None)
        mine = shards.shard(
            (f.id for f in found),
            selection.by_file(shard["durations"]),
            shard["index"],
            shard["count"],
        )
        return [file for file in found if file.id in mine]

    def _decide(self, found: Sequence[TestFile]) -> None:
        passes = {file.id: self._load(self._pass_key(file)) for file in found}
        expression = self._options.get("keyword") if not self._call.shard else None
        collections = {f.id: self._load(self._collection_key(f)) for f in found if expression}
        reach = self._reach([*passes.values(), *collections.values()])
        can_match = keywords.matcher(expression) if expression else None
        for file in found:
            if can_match and (note := collections[file.id]) and not can_match(note.keywords):
                file.key, file.note, file.reached = self._collection_key(file), note, reach.of(note)
                if not file.reached.reason:
                    continue
            file.key, file.note = self._pass_key(file), passes[file.id]
            file.reached = selection.judge(file, reach, is_partial=self._is_partial)

    def _pass_key(self, file: TestFile) -> str:
        return f"pass-{self._key(file)}"

    def _collection_key(self, file: TestFile) -> str:
        return f"collection-{self._key(file, but='keyword')}"

    def _key(self, file: TestFile, but: str = "") -> str:
        """It is the same whichever other files are selected."""
        named = arguments.naming(file.path, self._typed, self._call.folder)
        stated = conditions.of_arguments(self._call, self._now, named, but=but)
        return files.digest([stated, self._call.shard])

    def _call_for(self, args: Sequence[str], path: str) -> PytestCall:
        call = self._call
        workers = None if "no:xdist" in self._options.get("plugins", ()) else 0
        plan = FilePlan(path=path, places=self._now.places)
        # Coverage's threshold is for all the files together.
        single = replace(call, args=args, workers=workers, automatic=False, is_continued=True)
        return replace(
            single, continues=False, durations={}, file=plan, shard=call.shard if path else None
        )

    def _start(self, runs: Sequence[FileRun]) -> Iterator[FileRun]:
        if runs and not self._pool.server:
            serving = fork_server.serving(self._cell.tests, self._call, self._now.places)
            self._pool.server = self._held.enter_context(serving)
        return self._held.enter_context(closing(self._pool.run(runs)))

    def _run(self, chosen: Sequence[TestFile]) -> None:
        """Failures first, and then the longest, so that the last to end is short."""
        by_id = {f.id: f for f in sorted(chosen, key=lambda f: (not f.failed, -f.seconds))}
        runs, options = [], arguments.without(self._call.args, self._typed)
        for file in by_id.values():
            self._cell.tests.context.journal.action(f"run {file.id}: {file.reached.reason}")
            # First, or a plugin's option could take it for its value.
            args = [*arguments.naming(file.path, self._typed, self._call.folder), *options]
            runs.append(FileRun(file.id, self._call_for(args, file.path), file.failed))
        waiting = {run.id: run for run in runs}
        try:
            for run in self._start(runs):
                self._take_in(by_id[run.id], waiting.pop(run.id))
        finally:
            # After an interrupt, the tests that have ended are still recorded.
            if waiting:
                self._held.close()
            for run in waiting.values():
                _merge(run.result, self._result)
                self._result.files["ran"] += bool(run.watched)

    def _take_in(self, file: TestFile, run: FileRun) -> None:
        result, report = self._result, run.report
        _merge(run.result, result)
        result.files["ran"] += 1
        result.workers = self._pool.size if self._pool.size > 1 else 0
        is_whole = run.has_passed and not arguments.parse(self._call.args).filters_tests
        self._failed -= {file.id, *run.result.cases, *(file.failed if is_whole else ())}
        self._failed |= {*run.result.bad}
        if not report or not run.has_passed:
            self._store.remove(self._pass_key(file))
        if not report:
            return
        self._imported |= self._taker.imported_in(report["usage"], file.path)
        if "collection" in report and not self._is_partial and not self._call.shard:
            note = self._taker.take(report["collection"], self._call, file.path)
            note.keywords = "\n".join(report["keywords"])
            self._store.save(self._collection_key(file), note)
        if not self._is_partial:
            note = self._taker.take(report["usage"], self._call, file.path)
            note.run, note.has_passed = self._cell.name, run.has_passed
            note.cases = [*run.result.cases.values()] if run.has_passed else []
            note.unproved = sorted(run.result.unproved)
            self._store.save(self._pass_key(file), note)

    def _carry_over(self, carried: Sequence[TestFile]) -> None:
        result, installation = self._result, self._cell.tests.installation
        wheels = [wheel.name for wheel in installation.provenance.wheels]
        roots = guest_files.import_roots(installation.venv, wheels) if carried else {}
        for file, note in ((file, file.note) for file in carried if file.note):
            if renewed := self._taker.renewed(note):
                self._store.save(file.key, renewed)
            result.files["carried_over"] += bool(note.cases)
            result.unproved.update(note.unproved)
            result.imported.update(w for root, w in roots.items() if note.has_imported(root))
            for case in note.cases:
                cases.add(result.cases, msgspec.structs.replace(case, carried_from=note.run))


def _merge(part: PhaseResult, whole: PhaseResult) -> None:
    for case in part.cases.values():
        cases.add(whole.cases, case)
    whole.problems += part.problems
    whole.not_run += part.not_run
    whole.stopped = whole.stopped or part.stopped
    whole.unproved |= part.unproved
    whole.compiled.update(part.compiled)
    whole.compiling |= part.compiling
    whole.coverage = coverage.combined([whole.coverage, part.coverage])
    if part.coverage:
        whole.unproved.add("coverage of the whole: it is of the files that ran, with no threshold")
