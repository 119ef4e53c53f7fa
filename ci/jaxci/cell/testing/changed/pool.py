"""Runs test files side by side, each in a pytest of its own."""

import io
import json
import queue
import time
from collections import Counter
from collections.abc import Collection, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.cell.testing import arguments, phase, reruns
from jaxci.cell.testing.monitor import Monitor
from jaxci.cell.testing.phase import PhaseResult
from jaxci.cell.testing.pytest_runner import PytestCall, PytestRunner, PytestSetup
from jaxci.guest.fork_client import UNFIT
from jaxci.guest.protocol import FileReport
from jaxci.results import cases
from jaxci.results.cases import Case
from jaxci.system import Command, Finished, Journal, Runner, console, files
from .fork_server import ForkServer

LAST_FAILED = "v/cache/lastfailed"
_TICK_SECONDS = 0.1


@dataclass
class FileRun:
    """One file's pytest, or with no `id`, one that only looks at the files."""

    id: str
    call: PytestCall
    last_failed: Collection[str] = ()
    only: Collection[str] | None = None
    """For a try of just these tests, which decides nothing."""
    result: PhaseResult = field(default_factory=PhaseResult)
    watched: list[Monitor] = field(default_factory=list)
    """The monitor of its first pytest. Others follow only a failure or a crash."""
    output: str = ""
    log: io.StringIO = field(default_factory=io.StringIO)

    @property
    def report(self) -> FileReport | None:
        written = self.watched and self.watched[0].file_report
        return json.loads(written) if written else None

    @property
    def has_passed(self) -> bool:
        result = self.result
        is_flaky = any(case.is_flaky for case in result.cases.values())
        return not (result.bad or result.problems or result.not_run or result.stopped or is_flaky)


@dataclass
class _FileRunner(PytestRunner):
    file: FileRun | None = None
    server: ForkServer | None = None

    def started_as(self, command: Command) -> Command:
        return self.server.client(command) if self.server else command

    def run(
        self,
        call: PytestCall,
        watched: list[Monitor],
        *,
        done: Collection[str] = (),
        only: Collection[str] | None = None,
    ) -> Finished:
        assert self.file
        self.file.watched = self.file.watched or watched
        finished = super().run(call, watched, done=done, only=only)
        if self.server and finished.status == UNFIT:
            self.server.refusals += 1
            self.server = None
            watched.clear()
            finished = super().run(call, watched, done=done, only=only)
        self.file.output = self.file.output or finished.recent
        return finished


class FilePool:
    def __init__(
        self, setup: PytestSetup, context: Context, call: PytestCall, *, is_silent: bool = False
    ) -> None:
        self._setup, self._context = setup, context
        self._parsed = arguments.parse(call.args)
        self.size = 1 if self._parsed.is_interactive else call.workers or 1
        self.server: ForkServer | None = None
        self._slots: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(self.size):
            self._slots.put(slot)
        self._runners: list[Runner] = []
        self._failures, self._is_stopped = 0, False
        self._is_silent = self._has_shown_failure = is_silent
        self.maxfail = int(self._parsed.options.get("maxfail") or 0)

    @property
    def has_had_enough(self) -> bool:
        """As `-x` and `--maxfail` say."""
        return 0 < self.maxfail <= self._failures

    def run(self, runs: Sequence[FileRun]) -> Generator[FileRun]:
        """Starts them in order, and yields each as it ends."""
        if self._parsed.is_interactive:
            # The debugger needs the terminal, and only the main thread can hand that over.
            yield from (self._ended(self._run(run)) for run in runs if not self.has_had_enough)
            return
        with ThreadPoolExecutor(self.size) as threads:
            pending: Collection[Future[FileRun | None]] = {
                threads.submit(self._run_if_wanted, run) for run in runs
            }
            try:
                shown = 0.0
                while pending:
                    done, pending = wait(pending, _TICK_SECONDS, FIRST_COMPLETED)
                    yield from (self._ended(run) for each in done if (run := each.result()))
                    if pending and time.monotonic() - shown >= _TICK_SECONDS:
                        shown = time.monotonic()
                        self._show_progress(runs, len(runs) - len(pending))
            finally:
                threads.shutdown(wait=False, cancel_futures=True)
                self._is_stopped = bool(pending)
                for runner in self._runners if pending else ():
                    runner.stop()

    def _run_if_wanted(self, run: FileRun) -> FileRun | None:
        return None if self.has_had_enough else self._run(run)

    def _run(self, run: FileRun) -> FileRun:
        ours = self._context.runner
        runner = Runner(Journal(run.log, is_silent=True), ours.environ, verbose=ours.verbose)
        self._runners.append(runner)
        if self._is_stopped:
            return run
        # Pytests that shared a cache would overwrite each other's entries.
        state = self._setup.state / "files" / files.digest(run.id)
        save_last_failed(state, run.last_failed)
        env = {"COVERAGE_FILE": str(state / "coverage")}
        is_forked = self.server and self.server.is_useful and not self._parsed.is_interactive
        pytest = _FileRunner(
            replace(self._setup, state=state),
            replace(self._context, runner=runner),
            is_quiet=self.size > 1 or not run.id or self._is_silent,
            file=run,
            server=self.server if is_forked else None,
        )
        slot = self._slots.get()
        try:
            slots = [run.call.slots[slot % len(run.call.slots)]] if run.call.slots else ()
            call = replace(run.call, slots=slots, env={**run.call.env, **env})
            if run.id and run.only is None:
                reruns.run(pytest, call, run.result)
            else:
                phase.run(pytest, call, run.result, run.only)
        finally:
            self._slots.put(slot)
        self._failures += len(run.result.bad) if run.id else 0
        for note in runner.journal.notes:
            ours.journal.note(note)
        return run

    def _ended(self, run: FileRun) -> FileRun:
        self._context.journal.log(run.log.getvalue())
        if run.id and self.size > 1 and self._parsed.wants_output and not self._is_silent:
            console.say(run.output)
        return run

    def _show_progress(self, runs: Sequence[FileRun], ended: int) -> None:
        monitors = [monitor for run in runs for monitor in run.watched]
        counts = sum((monitor.counts.copy() for monitor in monitors), Counter[str]())
        failing = [monitor.first_failure for monitor in monitors if monitor.first_failure]
        if failing and runs[0].id and not self._has_shown_failure:
            self._has_shown_failure = True
            show_failure(failing[0])
        if runs[0].id:
            self._context.journal.progress(
                f"{ended} of {len(runs)} files: {cases.in_words(counts)}"
            )


def show_failure(case: Case) -> None:
    label = console.paint("failing:", "red")
    console.say(f"  {label} {case.id} ({cases.headline(case.message)[:160]})")


def last_failed(state: Path) -> set[str]:
    return set(files.read_json_object(state / LAST_FAILED))


def save_last_failed(state: Path, tests: Collection[str]) -> None:
    """Where pytest keeps them, so that plain cells and `--changed` know each other's failures."""
    files.write_json(state / LAST_FAILED, dict.fromkeys(sorted(tests), True))
