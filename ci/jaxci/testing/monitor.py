"""Follows a running pytest from outside: collects results, and names crashes and hangs.

From outside, since a process that is stuck in native code, or dead, can report nothing itself.
"""

import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from jaxci import guest
from jaxci.guest import events
from jaxci.results import cases
from jaxci.results.cases import Case, CaseOutcome
from jaxci.system import console, files, processes, signals
from jaxci.system.runner import Finished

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
    overtaken: bool = False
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
        self.words: dict[str, object] = {}
        self._folder = folder
        self._timeout = timeout
        self._processes: dict[int, _Process] = {}
        self._counts: Counter[str] = Counter()
        self._last_event = time.monotonic()

    def poll(self) -> str:
        """Returns the progress so far."""
        self._read()
        now = time.monotonic()
        alive = [process for process in self._processes.values() if not process.died_at]
        for process in alive:
            if not processes.is_running(process.pid):
                self._bury(process)
            elif process.overdue_at:
                if now - process.overdue_at > _STACK_SECONDS:
                    processes.signal_process(process.pid, signal.SIGKILL)
            elif self._is_overdue(process, alive, now):
                process.overdue_at = now
                processes.signal_process(process.pid, events.STACK_SIGNAL)
        if self.selected is None:
            return "collecting"
        return f"{self.ran:,} of {self.selected:,}: {cases.in_words(self._counts)}"

    def close(self, pytest: Finished | None) -> None:
        """Takes in the last events. `pytest` is None when jaxci itself was interrupted."""
        self._read()
        self.words = files.read_json_object(self._folder / events.INDEX)
        for process in self._processes.values():
            if not process.died_at:
                self._bury(process)
            if pytest is None:
                continue
            if not process.is_worker:
                process.status = pytest.status
            if (
                process.current
                or process.overdue_at
                or (process.is_worker and not process.finished)
            ):
                self._report_loss(process)

    def _is_overdue(self, process: _Process, alive: list[_Process], now: float) -> bool:
        if not self._timeout:
            return False
        if process.current:
            return now - process.since > self._timeout
        idle = not any(other.current for other in alive)
        return idle and now - self._last_event > max(self._timeout, _OUTSIDE_TESTS_SECONDS)

    def _bury(self, process: _Process) -> None:
        """A child that outlives a worker holds its pipes open, and xdist would wait for ever."""
        process.died_at = time.monotonic()
        if process.is_worker:
            processes.signal_group(process.pid, signal.SIGKILL)
            processes.kill_marked(guest.WORKER_VARIABLE, f"{self._folder}:{process.pid}")

    def _report_loss(self, process: _Process) -> None:
        outcome: CaseOutcome = "timed_out" if process.overdue_at else "crashed"
        if process.overdue_at:
            cause = f"no result within JAXCI_TEST_TIMEOUT, {console.duration(self._timeout)}"
        else:
            cause = (
                "it vanished" if process.status is None else signals.describe_exit(process.status)
            )
        traces = sorted(self._folder.glob(f"{process.pid}.captured*"))
        output = "".join(files.read_end(path, _KEPT_OF_EACH_FILE) for path in traces).strip()
        stack = _stack(self._folder / f"{process.pid}.stack")
        output = f"{stack}\n--- Captured output ---\n{output}" if output else stack
        self.losses += 1
        if not process.current:
            what = "hung" if process.overdue_at else f"ended ({cause})"
            self.problems[f"a pytest process {what} outside any test\n{output}".rstrip()] = None
        elif process.current not in self.cases:
            seconds = round((process.overdue_at or process.died_at) - process.since, 3)
            case = self.cases[process.current] = Case(
                process.current, outcome, seconds, cause, output
            )
            case.with_cache = process.has_hit and "::" in case.id
            self.ran += "::" in process.current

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
                    self._take(process, *msgspec.json.decode(line))

    def _take(self, process: _Process, kind: str, *details: Any) -> None:
        if kind == "begin":
            # Past its deadline but not yet killed, a process may still move on.
            process.current, process.since, process.overdue_at = details[0], self._last_event, 0.0
            process.cached = process.overtaken = False
        elif kind == "overtaken":
            process.overtaken = True
        elif kind == "cached":
            process.cached = True
        elif kind == "hit":
            process.has_hit = True
        elif kind == "stored":
            self.compiling[process.current] += details[0]
        elif kind == "compiled":
            self.compiled.update({"hits": details[0], "misses": details[1]})
        elif kind == "end":
            process.current, process.overdue_at = "", 0.0
        elif kind == "case":
            case = msgspec.convert(details[0], Case)
            if details[1] == "test":
                case.with_cache = case.is_bad and process.cached
                case.out_of_order = case.is_bad and process.overtaken
                process.current, process.overdue_at = "", 0.0
                self.ran += case.id not in self.cases
                self._counts[case.outcome] += 1
            cases.add(self.cases, case)
        elif kind == "process":
            process.is_worker = bool(details[0])
        elif kind == "selected":
            self.selected, self.maxfail, self.narrowed = details
        elif kind == "problem":
            self.problems[details[0]] = None
        elif kind == "status":
            self._processes.setdefault(details[0], _Process(details[0])).status = details[1]
        elif kind == "finish":
            process.finished = True


def _stack(path: Path) -> str:
    """Its start, where the innermost frame is."""
    with suppress(OSError), path.open(errors="replace") as file:
        return file.read(_KEPT_OF_EACH_FILE).partition("\nExtension modules:")[0].strip()
    return ""
