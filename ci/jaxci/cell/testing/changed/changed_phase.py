"""A phase under `--changed`: lists the files, runs those that must, and carries the rest over."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

import msgspec

from jaxci.cell.testing import arguments, reruns
from jaxci.cell.testing.environment import TestEnvironment
from jaxci.cell.testing.phase import PhaseResult
from jaxci.cell.testing.pytest_command import PytestCall
from jaxci.cell.testing.pytest_runner import PytestRunner
from jaxci.guest import PLACES_VARIABLE, shards
from jaxci.guest.protocol import FilePlan, SessionFacts
from jaxci.results import cases, portability
from jaxci.results.record import DeviceRecord
from jaxci.system import files
from . import conditions, fork_server, keywords, pool, selection, watching
from .first_look import FirstLook
from .note_builder import NoteBuilder
from .notes import Note, Store
from .outlines import Outlines
from .pool import FilePool, FileRun
from .rule import Rule
from .selection import TestFile, file_of
from .snapshot import Snapshot

# To open so few files takes no longer than to learn whether `-k` matches them.
_FEW_FILES = 2


@dataclass(frozen=True)
class ChangedRun:
    """What is the same for all the phases of a cell."""

    tests: TestEnvironment
    devices: Sequence[DeviceRecord]
    name: str
    """What a later run calls this one."""
    is_preview: bool

    def run_phase(self, pytest: PytestRunner, call: PytestCall, result: PhaseResult) -> None:
        with watching.session() as watch, ExitStack() as held:
            _Phase(self, pytest, call, result, watch, held).run()


class _Phase:
    def __init__(
        self,
        cell: ChangedRun,
        pytest: PytestRunner,
        call: PytestCall,
        result: PhaseResult,
        watch: watching.Watching,
        held: ExitStack,
    ) -> None:
        self._cell, self._pytest, self._call, self._result = cell, pytest, call, result
        self._watch, self._held = watch, held
        tests, context = cell.tests, cell.tests.context
        environ = {k: v for k, v in {**context.runner.environ, **call.env}.items() if v is not None}
        self._now = now = Snapshot(tests, environ)
        folder = context.cache.folder("changed", [tests.project.name, tests.session])
        self._store = store = Store(folder)
        present = conditions.of_cell(tests, call, cell.devices, now)
        version = files.digest([present["jaxci"], present["the Python"]])
        self._outlines = Outlines(store, tests.installation.venv.python, context, version)
        self._builder = NoteBuilder(store, self._outlines, now, present)
        self._rule = Rule(store, self._outlines, now, present)
        self._pool = FilePool(pytest.setup, context, call)
        self._parsed = arguments.parse(call.args)
        self._failed = pool.last_failed(pytest.setup.state)
        self._typed: Sequence[str] = ()
        """The arguments that pytest has taken for paths."""
        self._is_partial = False
        """Only the tests that failed last time run."""

    def run(self) -> None:
        result = self._result
        result.files = Counter(ran=0, carried_over=0)
        found, limit = self._list()
        if limit:
            self._run_as_one(found, limit)
            return
        found = self._of_shard(found)
        # As in pytest, --lf runs everything where it has no failure to go by.
        self._is_partial = "lf" in self._parsed.options and any(file.failed for file in found)
        found = self._decide([file for file in found if file.failed or not self._is_partial])
        if self._cell.is_preview:
            result.files["would_run"] = selection.show(found)
            return
        try:
            self._run([file for file in found if file.reason])
            self._carry_over([file for file in found if not file.reason])
        finally:
            pool.save_last_failed(self._pytest.setup.state, self._failed)
            places = {file.id: place for place, file in enumerate(found)}
            ordered = sorted(result.cases, key=lambda name: places.get(file_of(name), -1))
            result.cases = {name: result.cases[name] for name in ordered}
            self._leave_for_watch(found)
        self._now.save()
        self._store.remove_unused()

    def _run_as_one(self, found: Sequence[TestFile], limit: str) -> None:
        """Each file alone could stay within a limit that they exceed together."""
        journal = self._pytest.context.journal
        journal.note(f"nothing is carried over, since {limit} counts over all the files")
        if self._cell.is_preview:
            self._result.files["would_run"] = len(found)
            return
        self._held.close()
        self._result.replace_with(PhaseResult())
        reruns.run(self._pytest, self._call, self._result)

    def _load(self, key: str) -> Note | None:
        return None if self._cell.tests.context.cache.fresh else self._store.load(key, Note)

    def _standing(self, key: str) -> Note | None:
        """The note of that name, unless an edit has outdated it."""
        if note := self._load(key):
            self._rule.prepare([note])
        return note if note and not self._rule.reason_to_run(note) else None

    def _key_of_all(self, kind: str) -> str:
        given = self._parsed.paths
        return f"{kind}-{conditions.of_arguments(self._call, self._now, given, but='keyword')}"

    def _list(self) -> tuple[list[TestFile], str]:
        """The files that pytest would collect, unopened, and any limit on them all together."""
        key = self._key_of_all("listing")
        if not (note := self._standing(key)):
            [run] = self._start([FileRun("", self._call_for(self._call.args, []))])
            self._add(run)
            if not (report := run.report):
                return [], ""
            note = self._builder.build(report["usage"], self._call)
            note.test_files = {name: self._now.name_of(p) for name, p in report["files"].items()}
            note.arguments = [self._now.portable(word) for word in report["arguments"]]
            if not run.has_passed:
                note.always_runs = "it failed"
            note.limit = report["limit"]
            self._store.save(key, note)
        self._typed = [self._now.local(word) for word in note.arguments]
        self._result.narrowed = bool(self._typed) or self._call.folder != self._call.root
        paths = {name: self._now.path_of(path) for name, path in note.test_files.items()}
        return selection.files_of(paths, self._failed, self._call.durations), note.limit

    def _of_shard(self, found: list[TestFile]) -> list[TestFile]:
        """Shards take whole files, unless some would then have none."""
        if not (shard := self._call.shard):
            return found
        ids = sorted(file.id for file in found)
        self._result.add_facts(SessionFacts(collected=files.digest(["files", ids])))
        if len(found) < shard["count"]:
            return found
        self._call = replace(self._call, shard=None)
        durations = selection.by_file(shard["durations"])
        mine = shards.shard(ids, durations, shard["index"], shard["count"])
        return [file for file in found if file.id in mine]

    def _decide(self, found: list[TestFile]) -> list[TestFile]:
        """Gives each file its reason to run, and leaves out those that `-k` cannot match."""
        for file in found:
            file.note = self._load(self._pass_key(file))
        self._rule.prepare(file.note for file in found if file.note)
        for file in found:
            file.reason = selection.reason_to_run(file, self._rule, is_partial=self._is_partial)
            if self._watch.is_background and (self._call.name, file.id) in self._watch.carried:
                file.reason = file.reason or "it has not run since the last save"
        expression = self._parsed.options.get("keyword")
        if not expression or self._call.shard or sum(bool(f.reason) for f in found) <= _FEW_FILES:
            return found
        known, can_match = self._keywords(found), keywords.matcher(expression)
        matching = []
        for file in found:
            content, names = known.get(file.id, ("", ""))
            if content != self._now.content(self._now.name_of(file.path)) or can_match(names):
                matching.append(file)
        # Only a pytest can say what is wrong with an expression that selects nothing.
        return matching or found[:1]

    def _keywords(self, found: Sequence[TestFile]) -> dict[str, tuple[str, str]]:
        """One pytest collects all the files, as it would for a plain `-k`."""
        key, now = self._key_of_all("collection"), self._now
        if note := self._standing(key):
            return note.keywords
        paths = {file.id: file.path for file in found}
        contents = {name: now.content(now.name_of(path)) for name, path in paths.items()}
        [run] = self._start([FileRun("", self._call_for(self._call.args, [*paths.values()]))])
        if not (report := run.report):
            return {}
        lone = {*paths.values()}.intersection(report["lone"])
        note = self._builder.build(report["usage"], self._call, without=lone)
        for name, lines in report["keywords"].items():
            note.keywords[name] = contents.get(name, ""), "\n".join(lines)
        self._store.save(key, note)
        return note.keywords

    def _pass_key(self, file: TestFile) -> str:
        """It is the same whichever other files are selected."""
        named = arguments.naming(file.path, self._typed, self._call.folder)
        stated = conditions.of_arguments(self._call, self._now, named)
        return f"pass-{files.digest([stated, self._call.shard])}"

    def _call_for(
        self, args: Sequence[str], paths: list[str], *, runs_tests: bool = False
    ) -> PytestCall:
        call, is_background = self._call, self._watch.is_background
        return replace(
            call,
            args=args,
            env={**call.env, PLACES_VARIABLE: json.dumps(self._now.places)},
            workers=None if self._parsed.disables("xdist") else 0,
            are_workers_optional=False,
            appends_coverage=False,
            ignores_coverage_threshold=True,
            durations={},
            file=FilePlan(
                paths=paths, runs_tests=runs_tests, is_background=is_background, edited={}
            ),
            shard=call.shard if runs_tests else None,
        )

    def _call_to_run(self, file: TestFile) -> PytestCall:
        named = arguments.naming(file.path, self._typed, self._call.folder)
        # The file comes first, or a plugin's option could take it for its value.
        args = [*named, *arguments.without(self._call.args, self._typed)]
        return self._call_for(args, [file.path], runs_tests=True)

    def _start(self, runs: Sequence[FileRun]) -> Iterator[FileRun]:
        if runs and not self._pool.server:
            tests, kept = self._cell.tests, self._watch.servers
            self._pool.server = fork_server.for_call(tests, runs[0].call, kept)
        return self._held.enter_context(closing(self._pool.run(runs)))

    def _run(self, chosen: Sequence[TestFile]) -> None:
        """Failures first, and then the longest, so that the last to end is short."""
        by_id = {f.id: f for f in sorted(chosen, key=lambda f: (not f.failed, -f.seconds))}
        runs = []
        for file in by_id.values():
            self._cell.tests.context.journal.action(f"run {file.id}: {file.reason}")
            runs.append(FileRun(file.id, self._call_to_run(file), file.failed))
        if self._watch.is_background:
            self._pool.maxfail = 1
        waiting = {run.id: run for run in runs}
        try:
            for run in self._start(runs):
                self._take_in(by_id[run.id], waiting.pop(run.id))
        finally:
            # After an interrupt, the tests that have ended are still recorded.
            if waiting:
                self._held.close()
            for run in waiting.values():
                self._add(run)
                self._result.files["ran"] += bool(run.monitors)

    def _add(self, run: FileRun) -> None:
        # That jaxci has named a file does not narrow the selection.
        self._result.add(replace(run.result, narrowed=False))
        if run.result.coverage:
            claim = "coverage of the whole: it is of the files that ran, with no threshold"
            self._result.unproved.add(claim)

    def _take_in(self, file: TestFile, run: FileRun) -> None:
        self._add(run)
        self._result.files["ran"] += 1
        if self._pool.size > 1:
            self._result.add_facts(SessionFacts(workers=self._pool.size))
        if run.has_passed and not self._parsed.filters_tests:
            self._failed.difference_update(file.failed)
        self._failed -= {file.id, *run.result.cases}
        self._failed.update(run.result.bad)
        report = run.report
        if not report or not run.has_passed:
            self._store.remove(self._pass_key(file))
        file.failed = run.result.bad
        if report and not self._is_partial:
            file.note = note = self._builder.build(report["usage"], self._call, file.path)
            note.run, note.has_passed = self._cell.name, run.has_passed
            note.cases = [*run.result.cases.values()] if run.has_passed else []
            note.unproved = sorted(run.result.unproved)
            note.portability = run.result.portability
            self._store.save(self._pass_key(file), note)

    def _carry_over(self, carried: Sequence[TestFile]) -> None:
        result = self._result
        for file in carried:
            if not (note := file.note):
                continue
            self._watch.carried.add((self._call.name, file.id))
            result.files["carried_over"] += bool(note.cases)
            result.unproved.update(note.unproved)
            if note.portability:
                result.portability = portability.combined([result.portability, note.portability])
            result.imported.update(note.wheels)
            for case in note.cases:
                cases.add(result.cases, msgspec.structs.replace(case, carried_from=note.run))

    def _leave_for_watch(self, found: Sequence[TestFile]) -> None:
        """Between runs, nothing reserves an accelerator, and a debugger would stop twice."""
        tests = self._cell.tests
        if tests.platform == "cpu" and not self._parsed.is_interactive:
            server = self._pool.server or next(iter(self._watch.servers.values()), None)
            self._watch.first_look = FirstLook(
                tests,
                self._pytest.setup,
                self._call,
                self._call_to_run,
                found,
                self._now,
                self._outlines,
                server,
            )
