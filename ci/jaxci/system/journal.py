"""The timed steps of a run: shown as they end, written to the log, kept for the record."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, TextIO

from . import console, github
from .errors import JaxciError
from .redaction import redact

Outcome = Literal["passed", "failed", "error", "interrupted"]

_NAME_WIDTH = 22
# Without a terminal, a long step reports this often, so that a CI log shows that it is alive.
_HEARTBEAT_SECONDS = 60
# GitHub's viewer crawls on a long log, so a fold has only the end of its step's.
FOLDED_LINES = 1000
_FOLDED_WIDTH = 2000


@dataclass
class Step:
    name: str
    outcome: Outcome = "passed"
    seconds: float = 0.0
    cached: bool = False
    detail: str = ""
    began: float = field(default_factory=time.monotonic)


class Journal:
    def __init__(
        self, log: TextIO | None = None, *, dry_run: bool = False, is_silent: bool = False
    ) -> None:
        """One that `is_silent` keeps its notes for another to show."""
        self._is_silent = is_silent
        self.steps: list[Step] = []
        self.notes: list[str] = []
        self.dry_run = dry_run
        self._log = log
        self._open: list[Step] = []
        self._heartbeat = 0.0
        self._folds: list[deque[str]] = []

    @contextmanager
    def step(self, name: str) -> Iterator[Step]:
        """Times the block. It fails when it raises, or when it sets the step's `outcome`."""
        step = Step(name)
        self._heartbeat = step.began
        self._open.append(step)
        self.log(f"\n=== {name}\n")
        if self.dry_run:
            console.say(f"  · {name}")
        # A journal without a log is a side job's, whose steps have nothing to fold.
        is_folded = bool(self._log) and github.is_on()
        if is_folded:
            console.mask_on_github()
            self._folds.append(deque(maxlen=FOLDED_LINES))
        try:
            yield step
        except BaseException as error:
            step.outcome = "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
            step.cached = False
            raise
        finally:
            self._open.pop()
            step.seconds = time.monotonic() - step.began
            self.steps.append(step)
            self._show(step, self._folds.pop() if is_folded else ())

    def progress(self, text: str = "") -> None:
        """Tells how the running step is getting on. Cheap enough to call many times a second."""
        if not self._open:
            return
        step, now = self._open[-1], time.monotonic()
        line = _line("…", step.name, console.duration(now - step.began), text)
        if console.is_terminal():
            console.show_progress(line)
        elif now - self._heartbeat >= _HEARTBEAT_SECONDS:
            self._heartbeat = now
            console.say(line)

    def note(self, text: str) -> None:
        """Tells the user of a decision, once."""
        if text not in self.notes:
            self.notes.append(text)
            self.log(f"note: {text}\n")
            if not self._is_silent:
                console.say(console.paint(f"  note: {text}", "dim"))

    @contextmanager
    def unless_dry_run(self, *kinds: type[JaxciError]) -> Iterator[None]:
        """Turns these errors into a note in a dry run, which may plan for another machine."""
        try:
            yield
        except kinds as error:
            if not self.dry_run:
                raise
            self.note(f"a real run would stop here: {error.message}")

    def action(self, text: str) -> None:
        """Logs something that is done without a command, and shows it in a dry run."""
        self.log(f"# {text}\n")
        if self.dry_run:
            console.say(f"      # {text}")

    def log(self, text: str) -> None:
        if not self._log:
            return
        text = redact(text)
        self._log.write(text)
        self._log.flush()
        if self._folds:
            self._folds[-1].extend(line[:_FOLDED_WIDTH] for line in text.splitlines())

    def _show(self, step: Step, folded: Sequence[str]) -> None:
        if self.dry_run:
            if step.cached:
                console.say(f"      cached: {step.detail}")
            return
        passed = step.outcome == "passed"
        mark = console.paint("✓", "green") if passed else console.paint("✗", "red")
        timing = "cached" if step.cached else console.duration(step.seconds)
        line = _line(mark, step.name, timing, step.detail)
        if folded:
            console.mask_on_github()
            if len(folded) == FOLDED_LINES:
                folded = ["… the start is in the log …", *folded]
            console.fold(line, folded)
        else:
            console.say(line)
        self.log(f"=== {step.name}: {step.outcome}, {timing}. {step.detail}\n")


def _line(mark: str, name: str, timing: str, detail: str) -> str:
    return f"  {mark} {name:<{_NAME_WIDTH}}{timing:>8}  {detail}".rstrip()
