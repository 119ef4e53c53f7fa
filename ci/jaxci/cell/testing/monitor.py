"""Follows a running pytest from outside: collects results, and names crashes and hangs.

From outside, since a process that is stuck in native code, or dead, can report nothing itself.
"""

import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from jaxci import guest
from jaxci.guest import coverage_report, events, protocol
from jaxci.guest.protocol import SessionFacts
from jaxci.results import cases
from jaxci.results.cases import Case, CaseOutcome
from jaxci.system import Finished, console, files, processes, signals

# From the request for a stuck process's stack to its end.
_STACK_SECONDS = 0.5
# The least that pytest gets for starting and for shutting down, however short a test's limit is.
_OUTSIDE_TESTS_SECONDS = 120
_KEPT_OF_EACH_FILE = 16 << 10


@dataclass
class _Process:
    pid: int
    is_worker: bool = False
    offset: int = 0
    current: str = ""
    since: float = field(default_factory=time.monotonic)
    cached: bool = False
    sequence: list[str] = field(default_factory=list)
    has_hit: bool = False
    finished: bool = False
    overdue_at: float = 0.0
    died_at: float = 0.0
    status: int | None = None


class Monitor:
    def __init__(self, folder: Path, timeout: float) -> None:
        self.cases: dict[str, Case] = {}
        self.problems: dict[str, None] = {}
        self.selected: int | None = None
        self.ran = 0
        self.losses = 0
        self.maxfail = 0
        self.narrowed = False
        self.compiled: Counter[str] = Counter()
        self.compiling: dict[str, float] = defaultdict(float)
        self.failed_at: dict[str, str] = {}
        self.facts = SessionFacts()
        self.selections: set[str] = set()
        self.unproved: set[str] = set()
        self.coverage_report = self.file_report = b""
        self.first_failure: Case | None = None
        self._is_ending = False
        self._folder = folder
        self._timeout = timeout
        self._processes: dict[int, _Process] = {}
        self.counts: Counter[str] = Counter()
        self._last_event = time.monotonic()

    @property
    def sequences(self) -> list[list[str]]:
        return [process.sequence for process in self._processes.values() if process.sequence]

    @property
    def current(self) -> str:
        """The test that is running, where there are no workers."""
        return next((process.current for process in list(self._processes.values())), "")

    @property
    def has_overdue(self) -> bool:
        return any(process.overdue_at for process in list(self._processes.values()))

    def end(self) -> None:
        """Has its processes ended as if their time were up. Another thread calls this."""
        self._is_ending = True

    def poll(self) -> str:
        """Returns the progress so far."""
        self._read()
        now = time.monotonic()
        alive = [process for process in self._processes.values() if not process.died_at]
        for process in alive:
            if not processes.is_running(process.pid):
                self._mark_dead(process)
            elif process.overdue_at:
                if now - process.overdue_at > _STACK_SECONDS:
                    processes.signal_process(process.pid, signal.SIGKILL)
            elif self._is_overdue(process, alive, now):
                process.overdue_at = now
                processes.signal_process(process.pid, events.STACK_SIGNAL)
        if self.selected is None:
            return "collecting"
        return f"{self.ran:,} of {self.selected:,}: {cases.in_words(self.counts)}"

    def close(self, pytest: Finished | None) -> None:
        """Takes in the last events. `pytest` is None when jaxci itself was interrupted."""
        self._read()
        with suppress(FileNotFoundError):
            self.coverage_report = (self._folder / coverage_report.NAME).read_bytes()
        with suppress(FileNotFoundError):
            self.file_report = (self._folder / protocol.FILE_REPORT).read_bytes()
        for process in self._processes.values():
            if not process.died_at:
                self._mark_dead(process)
            if pytest is None:
                continue
            if not process.is_worker:
                process.status = pytest.status
            if (
                process.current
                or process.overdue_at
                or (process.is_worker and (process.status or not process.finished))
            ):
                self._report_loss(process)

    def _is_overdue(self, process: _Process, alive: list[_Process], now: float) -> bool:
        if self._is_ending or not self._timeout:
            return self._is_ending
        if process.current:
            return now - process.since > self._timeout
        idle = not any(other.current for other in alive)
        return idle and now - self._last_event > max(self._timeout, _OUTSIDE_TESTS_SECONDS)

    def _mark_dead(self, process: _Process) -> None:
        """A child that outlives a worker holds its pipes open, and xdist would wait for ever."""
        process.died_at = time.monotonic()
        if process.is_worker:
            processes.signal_group(process.pid, signal.SIGKILL)
            processes.kill_marked(guest.WORKER_VARIABLE, f"{self._folder}:{process.pid}")

    def _report_loss(self, process: _Process) -> None:
        self.losses += 1
        ended = process.overdue_at or process.died_at
        case = self._lost_case(process, ended - process.since, late=bool(process.overdue_at))
        if not process.current:
            what = "hung" if process.overdue_at else f"ended ({case.message})"
            when = "after its last test" if process.finished else "outside any test"
            self.problems[f"a pytest process {what} {when}\n{case.output}".rstrip()] = None
        elif case.id not in self.cases:
            self._add(process, case, is_test="::" in case.id)

    def _lost_case(self, process: _Process, seconds: float, *, late: bool) -> Case:
        """The test or file that a process has died in, or has taken too long over."""
        outcome: CaseOutcome = "timed_out" if late else "crashed"
        if late:
            cause = f"no result within JAXCI_TEST_TIMEOUT, {console.duration(self._timeout)}"
        elif process.status is None:
            cause = "it vanished"
        else:
            cause = signals.describe_exit(process.status)
        traces = sorted(self._folder.glob(f"{process.pid}.captured*"))
        output = "".join(files.read_end(path, _KEPT_OF_EACH_FILE) for path in traces).strip()
        stack = _take_stack(self._folder / f"{process.pid}.stack")
        output = f"{stack}\n--- Captured output ---\n{output}" if output else stack
        case = Case(process.current, outcome, round(seconds, 3), cause, output)
        case.with_cache = process.has_hit and "::" in case.id
        return case

    def _add(self, process: _Process, case: Case, *, is_test: bool, place: str = "") -> None:
        if is_test:
            process.sequence.append(case.id)
            self.ran += case.id not in self.cases
            self.counts[case.outcome] += 1
        if case.is_bad:
            self.first_failure = self.first_failure or case
            self.failed_at.setdefault(case.id, place)
        cases.add(self.cases, case)

    def _end_test(self, process: _Process, case: Case, place: str) -> None:
        # The signal that asks for its stack can wake a test, which then goes on to pass.
        if process.overdue_at or 0 < self._timeout < case.seconds:
            case, place = self._lost_case(process, case.seconds, late=True), ""
        else:
            case.with_cache = case.is_bad and process.cached
        self._add(process, case, is_test=True, place=place)
        process.current, process.overdue_at = "", 0.0

    def _read(self) -> None:
        for path in sorted(self._folder.glob("*.events")):
            process = self._processes.setdefault(int(path.stem), _Process(int(path.stem)))
            with path.open("rb") as file:
                file.seek(process.offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    process.offset += len(line)
                    self._last_event = time.monotonic()
                    kind, *fields = msgspec.json.decode(line)
                    self._take(process, msgspec.convert(fields, getattr(protocol, kind)))

    def _take(self, process: _Process, event: protocol.Event) -> None:
        match event:
            case protocol.Began(name):
                # Past its deadline but not yet killed, a process may still move on.
                process.current, process.since, process.overdue_at = name, self._last_event, 0.0
                process.cached = False
            case protocol.CacheUse(has_hit, compile_seconds):
                process.cached = True
                process.has_hit |= has_hit
                self.compiling[process.current] += compile_seconds
            case protocol.Result(report, True, place):
                self._end_test(process, msgspec.convert(report, Case), place)
            case protocol.Result(report):
                self._add(process, msgspec.convert(report, Case), is_test=False)
            case protocol.Ended():
                if process.overdue_at:
                    case = self._lost_case(process, self._last_event - process.since, late=True)
                    self._add(process, case, is_test="::" in case.id)
                process.current, process.overdue_at = "", 0.0
            case protocol.CacheTotals():
                self.compiled.update(event._asdict())
            case SessionFacts():
                self.facts = self.facts._replace(**{k: v for k, v in event._asdict().items() if v})
            case protocol.Selected():
                self.selected, self.maxfail, self.narrowed, digest = event
                self.selections.add(digest)
            case protocol.Unproved(text):
                self.unproved.add(text)
            case protocol.Problem(text):
                self.problems[text] = None
            case protocol.ProcessStarted(is_worker):
                process.is_worker = is_worker
            case protocol.WorkerExit(pid, status):
                self._processes.setdefault(pid, _Process(pid)).status = status
            case protocol.SessionEnded():
                process.finished = True


def _take_stack(path: Path) -> str:
    """Its start, where the innermost frame is. The process may live to write another."""
    with suppress(OSError), path.open("r+", errors="replace") as file:
        text = file.read(_KEPT_OF_EACH_FILE)
        file.truncate(0)
        return text.partition("\nExtension modules:")[0].strip()
    return ""
