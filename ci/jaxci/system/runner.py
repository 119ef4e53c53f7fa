"""The one place that starts processes: groups, signals, timeouts, logs, redaction and dry runs."""

import errno
import os
import selectors
import shlex
import signal
import subprocess
import textwrap
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from . import console, processes, pseudoterminal, signals
from .errors import DISK_HINT, JaxciError
from .journal import Journal
from .redaction import redact

_TICK_SECONDS = 0.1
_GRACE_SECONDS = 5
# For a child that is jaxci itself, and has a container to remove and a record to write.
_CLEANUP_SECONDS = 60
_TAIL_LINES = 25
_RECENT_LINES = 2000
_LONGEST_LINE = 1 << 20
# With these, a child could import from somewhere other than its own environment.
_NEVER_INHERITED = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")


@dataclass(frozen=True)
class Command:
    argv: Sequence[str | Path]
    cwd: Path
    env: Mapping[str, str | None] = field(default_factory=dict)
    """Changes to the inherited environment. None removes a variable."""
    umask: int = -1
    unshown_env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """More variables, whose values are never printed or logged."""
    stdin: Path | None = None
    takes_input: bool = False
    """It reads jaxci's own standard input."""

    def as_shell(self, inherited: Mapping[str, str]) -> str:
        """What to type to run it by hand: its folder and variables on one line, itself below."""
        words = [f"-u {name}" for name, value in self.env.items() if value is None]
        path = inherited.get("PATH")
        for name, value in self.env.items():
            if value is None:
                continue
            if name == "PATH" and path and value.endswith(path):
                words.append(f'PATH={shlex.quote(value.removesuffix(path))}"$PATH"')
            else:
                words.append(f"{name}={shlex.quote(value)}")
        setting = f"cd {shlex.quote(str(self.cwd))} &&"
        if words:
            setting += f" env {' '.join(words)}"
        return f"{setting} \\\n  {shlex.join(map(str, self.argv))}"


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: str = ""
    """Only where it was captured."""
    tail: str = ""
    """The last lines that went to the log."""
    timed_out: bool = False
    recent: str = field(default="", repr=False)
    """Many more of them than `tail`."""

    @property
    def ending(self) -> str:
        return "timed out" if self.timed_out else signals.describe_exit(self.status)

    @property
    def has_filled_the_disk(self) -> bool:
        return os.strerror(errno.ENOSPC) in self.tail

    def check(self, kind: type[JaxciError], doing: str, hint: str = "") -> "Finished":
        if self.status != 0:
            hint = DISK_HINT if self.has_filled_the_disk else hint
            raise kind(f"{doing} failed ({self.ending})", hint=hint, output=self.tail)
        return self


class Runner:
    def __init__(
        self, journal: Journal, environ: Mapping[str, str], *, verbose: bool = False
    ) -> None:
        self.journal = journal
        self.environ = {k: v for k, v in environ.items() if k not in _NEVER_INHERITED}
        self.dry_run = journal.dry_run
        self.verbose = verbose
        self._is_stopped = False

    def run(
        self,
        command: Command,
        *,
        capture: bool = False,
        echo: bool = False,
        relay: bool = False,
        timeout: float | None = None,
        watch: Callable[[], str] | None = None,
        reap: bool = False,
    ) -> Finished:
        """Runs `command` with its output in the log; in a dry run, prints it instead.

        `watch` is called several times a second, and returns the progress to show. The process
        group always ends with the command. Descendants that have left it, such as Bazel's server,
        stay unless `reap` is set. If jaxci is killed while any command runs, all of them end.
        With `relay`, the output is shown and not logged, for a child that writes to the log itself.
        """
        if self._announce(command):
            return Finished(0)

        def show(line: str) -> None:
            if not relay:
                self.journal.log(f"{line}\n")
            if echo or relay or self.verbose:
                console.say(line)

        output = _Output(show, capture=capture)

        def tick() -> None:
            if self._is_stopped:
                raise JaxciError("stopped")
            self.journal.progress(watch() if watch else output.last_line)

        with processes.owned(reap=reap) as mark:
            return self._execute(command, mark, output, timeout, tick)

    def query(self, command: Command, *, timeout: float = 60) -> Finished:
        """Runs a command that changes nothing, in a dry run too, and captures what it prints."""
        output = _Output(lambda _: None, capture=True)
        with processes.owned(reap=False) as mark:
            return self._execute(command, mark, output, timeout, lambda: None)

    def interact(self, command: Command, *, reap: bool = False) -> Finished:
        """Hands the terminal to `command`, so its output is not logged and Ctrl-C is its own."""
        if self._announce(command):
            return Finished(0)
        previous = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            env = self._environment(command)
            with (
                processes.owned(reap=reap) as mark,
                subprocess.Popen(command.argv, cwd=command.cwd, env=env | mark) as process,
            ):
                try:
                    return Finished(process.wait())
                finally:
                    process.terminate()
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(1)
                    # An interactive shell ignores the first.
                    process.send_signal(signal.SIGHUP)
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_CLEANUP_SECONDS)
                    process.kill()
        finally:
            signal.signal(signal.SIGINT, previous)

    def converse(self, command: Command) -> Finished:
        """Like `interact`, with the output in the log too. Its descendants end with it."""
        if self._announce(command):
            return Finished(0)
        output = _Output(lambda line: self.journal.log(f"{line}\n"), capture=False)
        argv, env = [str(word) for word in command.argv], self._environment(command)
        with processes.owned(reap=True) as mark:
            status = pseudoterminal.run(argv, command.cwd, env | mark, output.add)
        output.drain()
        return output.finished(status)

    @contextmanager
    def if_killed(self, command: Command) -> Iterator[None]:
        """Has `command` run if jaxci is killed outright within the block."""
        if self.dry_run:
            yield
            return
        with processes.if_killed(command.argv, command.cwd, self._environment(command)):
            yield

    def stop(self) -> None:
        """Ends the command that is running, and every later one. Another thread calls this."""
        self._is_stopped = True

    def write(self, path: Path, text: str) -> Path:
        """Writes an input file for a command, unless this is a dry run."""
        if not self.dry_run:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        return path

    def _announce(self, command: Command) -> bool:
        redact.add_environment(command.env)
        text = f"$ {command.as_shell(self.environ)}"
        self.journal.log(f"{text}\n")
        if self.dry_run or self.verbose:
            console.say(textwrap.indent(text, "      "))
        return self.dry_run

    def _environment(self, command: Command) -> dict[str, str]:
        merged = {**self.environ, **command.unshown_env, **command.env}
        return {k: v for k, v in merged.items() if v is not None}

    def _execute(
        self,
        command: Command,
        mark: dict[str, str],
        output: "_Output",
        timeout: float | None,
        tick: Callable[[], None],
    ) -> Finished:
        try:
            with (command.stdin or Path(os.devnull)).open("rb") as stdin:
                process = subprocess.Popen(
                    [str(word) for word in command.argv],
                    cwd=command.cwd,
                    env=self._environment(command) | mark,
                    stdin=None if command.takes_input else stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE if output.capture else subprocess.STDOUT,
                    start_new_session=True,
                    umask=command.umask,
                )
        except (FileNotFoundError, PermissionError) as error:
            return Finished(127, tail=f"{error.filename}: {error.strerror}")
        with process, output.reading(process):
            try:
                in_time = _wait(process, output, timeout, tick)
            finally:
                try:
                    if process.poll() is None:
                        processes.signal_group(process.pid, signal.SIGTERM)
                        _wait(process, output, _GRACE_SECONDS, lambda: None)
                finally:
                    processes.signal_group(process.pid, signal.SIGKILL)
                output.drain()
        status = process.returncode
        if status == 0 and not in_time:
            status = -signal.SIGTERM
        return output.finished(status, timed_out=not in_time)


def _wait(
    process: "subprocess.Popen[bytes]",
    output: "_Output",
    timeout: float | None,
    tick: Callable[[], None],
) -> bool:
    """Waits for the process, not for the end of its output, which a descendant can hold open."""
    began = ticked = time.monotonic()
    while process.poll() is None:
        if output.is_open:
            output.read(_TICK_SECONDS)
        else:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.005)
        now = time.monotonic()
        if timeout and now - began > timeout:
            return False
        if now - ticked >= _TICK_SECONDS:
            ticked = now
            tick()
    return True


class _Output:
    """Splits a child's output into lines, in bounded memory."""

    def __init__(self, show: Callable[[str], None], *, capture: bool) -> None:
        self.capture = capture
        self.lines: deque[str] = deque(maxlen=_RECENT_LINES)
        self._show = show
        self._selector = selectors.DefaultSelector()
        self._captured_pipe: IO[bytes] | None = None
        self._captured = bytearray()
        self._partial = b""

    def reading(self, process: "subprocess.Popen[bytes]") -> selectors.BaseSelector:
        self._captured_pipe = process.stdout if self.capture else None
        for pipe in filter(None, (process.stdout, process.stderr)):
            self._selector.register(pipe, selectors.EVENT_READ)
        return self._selector

    @property
    def is_open(self) -> bool:
        return bool(self._selector.get_map())

    def finished(self, status: int, *, timed_out: bool = False) -> Finished:
        lines, stdout = list(self.lines), os.fsdecode(bytes(self._captured))
        tail = "\n".join(lines[-_TAIL_LINES:])
        return Finished(status, stdout, tail, timed_out, recent="\n".join(lines))

    @property
    def last_line(self) -> str:
        return self.lines[-1].rpartition("\r")[2].strip() if self.lines else ""

    def read(self, timeout: float) -> bool:
        ready = self._selector.select(timeout)
        for key, _ in ready:
            chunk = os.read(key.fd, 1 << 16)
            if not chunk:
                self._selector.unregister(key.fileobj)
            elif key.fileobj is self._captured_pipe:
                self._captured += chunk
            else:
                self.add(chunk)
        return bool(ready)

    def add(self, chunk: bytes) -> None:
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        for line in lines:
            self._emit(line)
        if len(self._partial) > _LONGEST_LINE:
            self._flush()

    def drain(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        while self.is_open and self.read(0) and time.monotonic() < deadline:
            pass
        self._flush()

    def _flush(self) -> None:
        if self._partial:
            self._emit(self._partial)
            self._partial = b""

    def _emit(self, raw: bytes) -> None:
        line = raw.decode("utf-8", "replace")
        self.lines.append(line[:2000])
        self._show(line)
