"""Follows a running pytest from outside: collects results, and names crashes and hangs.

From outside, since a process that is stuck in native code, or dead, can report nothing itself.
"""

import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from jaxci import guest
from jaxci.guest import events, protocol
from jaxci.results import cases
from jaxci.results.cases import Case, CaseOutcome
from jaxci.results.portability import Site
from jaxci.results.usage import FileUsage, Repeat, Sample
from jaxci.system import Finished, console, files, processes, signals
from . import memory_limits
from .known_failures import Marker
from .phase import PhaseResult

# From the request for a stuck process's stack to its end.
_STACK_SECONDS = 0.5
# The least that pytest gets for starting and for shutting down, however short a test's limit is.
_OUTSIDE_TESTS_SECONDS = 120
_KEPT_OF_EACH_FILE = 16 << 10
_AT_TEARDOWN = "nothing excuses a failure at teardown, where the fixtures of other tests end too"


@dataclass
class _Process:
    pid: int
    is_worker: bool = False
    offset: int = 0
    """How much of its events has been read."""
    current: str = ""
    since: float = field(default_factory=time.monotonic)
    has_cache: bool = False
    """The current test has the compilation cache."""
    diagnosis: str = ""
    """Of the current test."""
    is_excusable: bool = True
    samples: list[Sample] = field(default_factory=list)
    sequence: list[str] = field(default_factory=list)
    has_hit: bool = False
    """Some test of it has got a cached program."""
    finished: bool = False
    overdue_at: float = 0.0
    died_at: float = 0.0
    status: int | None = None

    @property
    def is_lost(self) -> bool:
        """Whether it has died or been ended. The exit status of pytest itself is judged apart."""
        has_ended_badly = self.is_worker and (self.status or not self.finished)
        return bool(self.current or self.overdue_at or has_ended_badly)


class Monitor:
    def __init__(self, folder: Path, timeout: float, marker: Marker) -> None:
        self.result = PhaseResult()
        self.counts: Counter[str] = Counter()
        """The outcomes of the tests so far, for showing the progress."""
        self.problems: dict[str, None] = {}
        self.selections: set[str] = set()
        """A digest of the tests that each process has selected, in their order."""
        self.losses = 0
        """How many processes have died, or been ended."""
        self.file_report = b""
        self._marker = marker
        self._folder = folder
        self._timeout = timeout
        self._processes: dict[int, _Process] = {}
        self._selected = self._ran = 0
        self._last_event = time.monotonic()
        self._is_ending = False
        self._kills_before = memory_limits.kills_so_far()

    @property
    def workers_disagree(self) -> bool:
        return len(self.selections) > 1 and not self._ran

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
        if not self.selections:
            return "collecting"
        return f"{self._ran:,} of {self._selected:,}: {cases.in_words(self.counts)}"

    def close(self, pytest: Finished | None) -> None:
        """Takes in the last events. `pytest` is None when jaxci itself was interrupted."""
        self._read()
        with suppress(FileNotFoundError):
            self.file_report = (self._folder / protocol.FILE_REPORT).read_bytes()
        for process in self._processes.values():
            if not process.died_at:
                self._mark_dead(process)
            if pytest and not process.is_worker:
                process.status = pytest.status
            if pytest and process.is_lost:
                self._report_loss(process)
            if process.samples:
                self.result.usage.processes.append(process.samples)
            if process.sequence:
                self.result.sequences.append(process.sequence)
        self.result.not_run = max(self._selected - self._ran, 0)

    def _is_overdue(self, process: _Process, alive: list[_Process], now: float) -> bool:
        if self._is_ending:
            return True
        if not self._timeout:
            return False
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
            why = f": {case.diagnosis}" if case.diagnosis else ""
            self.problems[f"a pytest process {what} {when}{why}\n{case.output}".rstrip()] = None
        elif case.id not in self.result.cases:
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
        if not late:
            case.diagnosis = self._limit_hit(process, case)
        return case

    def _limit_hit(self, process: _Process, case: Case) -> str:
        has_killed = memory_limits.kills_so_far() > self._kills_before
        return memory_limits.diagnose(case, process.status, has_killed, self.result.usage)

    def _add(self, process: _Process, case: Case, *, is_test: bool, place: str = "") -> None:
        if process.is_excusable:
            case = self._marker.marked(case)
        else:
            case.diagnosis = case.diagnosis or _AT_TEARDOWN
            self.result.failed_at_teardown.add(case.id)
        if is_test:
            process.sequence.append(case.id)
            self._ran += case.id not in self.result.cases
            self.counts[case.counted_as] += 1
        cases.add(self.result.cases, case)
        if case.has_failed:
            self.result.failed_at.setdefault(case.id, place)

    def _end_test(self, process: _Process, case: Case, place: str) -> None:
        # The signal that asks for its stack can wake a test, which then goes on to pass.
        if process.overdue_at or 0 < self._timeout < case.seconds:
            case, place = self._lost_case(process, case.seconds, late=True), ""
        else:
            case.with_cache = case.is_bad and process.has_cache
            if case.is_bad:
                case.diagnosis = self._limit_hit(process, case) or process.diagnosis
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
        result = self.result
        match event:
            case protocol.Began(name):
                # Past its deadline but not yet killed, a process may still move on.
                process.overdue_at = 0.0
                process.current, process.since = name, self._last_event
                process.has_cache, process.diagnosis, process.is_excusable = False, "", True
            case protocol.Excusable():
                process.is_excusable = event.is_excusable
            case protocol.CacheUse(has_hit, compile_seconds, hits, misses):
                process.has_cache = True
                process.has_hit |= has_hit
                so_far = result.compiling.get(process.current, 0)
                result.compiling[process.current] = so_far + compile_seconds
                result.compiled.update(hits=hits, misses=misses)
            case protocol.Result(report, True, place):
                self._end_test(process, msgspec.convert(report, Case), place)
            case protocol.Result(report):
                self._add(process, msgspec.convert(report, Case), is_test=False)
            case protocol.Ended():
                if process.overdue_at:
                    case = self._lost_case(process, self._last_event - process.since, late=True)
                    self._add(process, case, is_test="::" in case.id)
                process.current, process.overdue_at = "", 0.0
            case protocol.SessionFacts():
                result.add_facts(event)
            case protocol.Selected():
                self._selected, result.narrowed, digest = event
                self.selections.add(digest)
            case protocol.Unproved(text):
                result.unproved.add(text)
            case protocol.Problem(text):
                self.problems[text] = None
            case protocol.ProcessStarted(is_worker):
                process.is_worker = is_worker
            case protocol.WorkerExit(pid, status):
                self._processes.setdefault(pid, _Process(pid)).status = status
            case protocol.SessionEnded():
                process.finished = True
            case _:
                self._take_observation(process, event)

    def _take_observation(self, process: _Process, event: protocol.Event) -> None:
        found, usage = self.result.portability, self.result.usage
        match event:
            case protocol.Diagnosis(text):
                process.diagnosis = text
            case protocol.MissingRule():
                found.sites.append(Site(*event[:-1], tests=(event.test,)))
            case protocol.ProgramsChecked(programs, failure):
                found.programs += programs
                found.not_checked = found.not_checked or failure
            case protocol.MemoryUse():
                process.samples.append(Sample(*event))
            case protocol.FileEnded():
                usage.add_file(event.file, FileUsage(*event[1:]))
            case protocol.CompiledOften(test, function, times, seconds):
                usage.repeats.append(Repeat(test, function, times, round(seconds, 3)))


def _take_stack(path: Path) -> str:
    """Its start, where the innermost frame is. The process may live to write another."""
    with suppress(OSError), path.open("r+", errors="replace") as file:
        text = file.read(_KEPT_OF_EACH_FILE)
        file.truncate(0)
        return text.partition("\nExtension modules:")[0].strip()
    return ""
