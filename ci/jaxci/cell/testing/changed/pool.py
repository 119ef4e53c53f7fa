"""Runs test files side by side, each in a pytest of its own."""

import io
import json
import queue
from collections import Counter
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.cell.testing import arguments, reruns, side_by_side
from jaxci.cell.testing.monitor import Monitor
from jaxci.cell.testing.phase import PhaseResult
from jaxci.cell.testing.pytest_command import PytestCall, PytestSetup
from jaxci.cell.testing.pytest_runner import PytestRunner
from jaxci.guest.fork_client import UNFIT
from jaxci.guest.protocol import FileReport
from jaxci.results import cases
from jaxci.results.cases import Case
from jaxci.system import Command, Finished, Journal, Runner, console, files
from .fork_server import ForkServer

_LAST_FAILED = "v/cache/lastfailed"


@dataclass
class FileRun:
    """One file's pytest, or with no `id`, one that only looks at the files."""

    id: str
    call: PytestCall
    last_failed: Collection[str] = ()
    result: PhaseResult = field(default_factory=PhaseResult)
    monitors: list[Monitor] = field(default_factory=list)
    """Empty until it starts. Others follow the first only after a failure or a crash."""
    output: str = ""
    log: io.StringIO = field(default_factory=io.StringIO)

    @property
    def report(self) -> FileReport | None:
        written = self.monitors and self.monitors[0].file_report
        return json.loads(written) if written else None

    @property
    def has_passed(self) -> bool:
        """A known failure is no pass: its entry can expire with no edit."""
        is_excused = any(case.is_flaky or case.is_known for case in self.result.cases.values())
        return not (self.result.has_failed or self.result.facts.stopped or is_excused)


@dataclass(kw_only=True)
class _FileRunner(PytestRunner):
    """Forks each pytest from the server, for as long as that works."""

    file: FileRun
    server: ForkServer | None

    def _follow(self, call: PytestCall, command: Command) -> Finished:
        server = self.server if self.server and self.server.is_useful else None
        finished = super()._follow(call, server.client(command) if server else command)
        if server and finished.status == UNFIT:
            server.refusals += 1
            self.server = None
            self.monitors.pop()
            finished = super()._follow(call, command)
        self.file.output = self.file.output or finished.recent
        return finished


class FilePool:
    def __init__(
        self, setup: PytestSetup, context: Context, call: PytestCall, *, is_silent: bool = False
    ) -> None:
        self._setup, self._context = setup, context
        self._parsed = arguments.parse(call.args)
        self.size = 1 if self._parsed.is_interactive else call.workers or 1
        self.maxfail = int(self._parsed.options.get("maxfail") or 0)
        self.server: ForkServer | None = None
        self._slots: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(self.size):
            self._slots.put(slot)
        self._failures = 0
        self._is_silent = self._has_shown_failure = is_silent

    def run(self, runs: Sequence[FileRun]) -> Generator[FileRun]:
        """Starts them in order, and yields each as it ends. `-x` can keep some from starting."""
        with closing(self._run_all(runs)) as ended:
            for run in (pytest.file for pytest in ended if pytest.monitors):
                self._context.journal.log(run.log.getvalue())
                if run.id and self.size > 1 and self._parsed.wants_output and not self._is_silent:
                    console.say(run.output)
                yield run

    def _run_all(self, runs: Sequence[FileRun]) -> Generator[_FileRunner]:
        def tick(pending: Collection[_FileRunner]) -> None:
            if runs[0].id:
                self._show_progress(runs, len(runs) - len(pending))

        pytests = [self._runner_of(run) for run in runs]
        if not self._parsed.is_interactive:
            yield from side_by_side.run(self._run, pytests, self.size, tick)
            return
        # The debugger needs the terminal, and only the main thread can hand that over.
        for pytest in pytests:
            self._run(pytest)
            yield pytest

    def _runner_of(self, run: FileRun) -> _FileRunner:
        ours = self._context.runner
        runner = Runner(Journal(run.log, is_silent=True), ours.environ, verbose=ours.verbose)
        # Pytests that shared a cache would overwrite each other's entries.
        state = self._setup.state / "files" / files.digest(run.id)
        return _FileRunner(
            replace(self._setup, state=state),
            replace(self._context, runner=runner),
            is_quiet=self.size > 1 or not run.id or self._is_silent,
            monitors=run.monitors,
            file=run,
            server=None if self._parsed.is_interactive else self.server,
        )

    def _run(self, pytest: _FileRunner) -> None:
        if 0 < self.maxfail <= self._failures:
            return
        run, state = pytest.file, pytest.setup.state
        save_last_failed(state, run.last_failed)
        call = replace(run.call, env={**run.call.env, "COVERAGE_FILE": str(state / "coverage")})
        if memory := call.memory:
            call = replace(call, memory=memory | {"limit": memory["limit"] // self.size})
        slot = self._slots.get()
        try:
            if call.slots:
                call = replace(call, slots=[call.slots[slot % len(call.slots)]])
            if run.id and call.only is None:
                reruns.run(pytest, call, run.result)
            else:
                reruns.past_crashes(pytest, call, run.result)
        finally:
            self._slots.put(slot)
        if run.id:
            self._failures += len(run.result.bad)
        for note in pytest.context.journal.notes:
            self._context.journal.note(note)

    def _show_progress(self, runs: Sequence[FileRun], ended: int) -> None:
        counts = Counter[str]()
        # Copies, since other threads are adding to them.
        for monitor in [monitor for run in runs for monitor in run.monitors[:1]]:
            counts += monitor.counts.copy()
            failed = [monitor.result.cases[name] for name in list(monitor.result.failed_at)]
            if not self._has_shown_failure and (bad := [case for case in failed if case.is_bad]):
                self._has_shown_failure = True
                show_failure(bad[0])
        self._context.journal.progress(f"{ended} of {len(runs)} files: {cases.in_words(counts)}")


def show_failure(case: Case) -> None:
    label = console.paint("failing:", "red")
    console.say(f"  {label} {case.id} ({cases.headline(case.message)[:160]})")


def last_failed(state: Path) -> set[str]:
    return set(files.read_json_object(state / _LAST_FAILED))


def save_last_failed(state: Path, tests: Collection[str]) -> None:
    """Where pytest keeps them, so that plain cells and `--changed` know each other's failures."""
    files.write_json(state / _LAST_FAILED, dict.fromkeys(sorted(tests), True))
