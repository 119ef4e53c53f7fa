"""What reaches the terminal. Progress goes to standard output; warnings and errors do not."""

import os
import shutil
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from . import github
from .errors import JaxciError
from .redaction import redact

PROGRAM_VARIABLE = "_JAXCI_PROGRAM"
"""Set by each way in but plain Nox."""


def as_typed(text: str) -> str:
    """Rewrites each `nox -s …` in a message with the program that the user has started."""
    return text.replace("nox -s ", f"{os.environ.get(PROGRAM_VARIABLE) or 'nox'} -s ")


_COLOURS = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}
_PLAIN = str.maketrans({"✓": "+", "✗": "x", "×": "x", "…": "...", "·": "-"})
_CLEAR_LINE = "\r\x1b[2K"


def is_terminal(stream: TextIO | None = None) -> bool:
    # `act` gives its steps a terminal, and misses a command that follows a progress line.
    is_log = os.environ.get("TERM") == "dumb" or github.is_on()
    return (stream or sys.stdout).isatty() and not is_log


def has_piped_input() -> bool:
    with suppress(OSError):
        return not stat.S_ISCHR(os.fstat(0).st_mode)
    return False


def has_keyboard() -> bool:
    """Whether a command can be given the terminal. A job in the background would be stopped."""
    with suppress(OSError, ValueError, AttributeError):
        return is_terminal() and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    return False


def paint(text: str, colour: str, stream: TextIO | None = None) -> str:
    if os.environ.get("NO_COLOR") or not (is_terminal(stream) or os.environ.get("FORCE_COLOR")):
        return text
    return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"


def say(text: str = "", stream: TextIO | None = None) -> None:
    if is_terminal():
        _write(_CLEAR_LINE, sys.stdout)
    _write(f"{text}\n", stream or sys.stdout)


def show_progress(text: str) -> None:
    """Draws a line that the next output replaces."""
    _write(_CLEAR_LINE + redact(text)[: shutil.get_terminal_size().columns - 1], sys.stdout)


def warn(message: str) -> None:
    say(f"{paint('warning:', 'yellow', sys.stderr)} {as_typed(message)}", sys.stderr)


def show_error(error: JaxciError) -> None:
    for line in error.output.splitlines():
        say(f"    {line}".rstrip(), sys.stderr)
    say(f"{paint('error:', 'red', sys.stderr)}   {error.message}", sys.stderr)
    if error.hint:
        say(f"hint:    {as_typed(error.hint)}", sys.stderr)


def tell_github(command: str) -> None:
    """Sends a line that `github.command` has made. Nothing else that is shown can be one."""
    _send(f"{command}\n", sys.stdout)


def fold(title: str, lines: Iterable[str]) -> None:
    """Prints a line that opens, in GitHub's log, to show `lines`."""
    inside = github.inert(redact("".join(f"{line}\n" for line in lines)))
    # In one write, since cells that run side by side share the stream.
    tell_github(f"{github.command('group', title)}\n{inside}{github.command('endgroup')}")


def mask_on_github() -> None:
    """Has GitHub hide the secrets that jaxci has learnt from the job's later steps too."""
    with suppress(OSError):
        # The command holds the secret, and only the runner takes it out of the stream.
        if github.is_on() and not stat.S_ISREG(os.fstat(sys.stderr.fileno()).st_mode):
            for secret in redact.news():
                _send(f"{github.mask(secret)}\n", sys.stderr)


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest} s"


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_path(path: Path) -> str:
    """`path` as the user would type it from the current folder."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) and path != here else path)


def _write(text: str, stream: TextIO) -> None:
    text = redact(text)
    _send(github.inert(text) if github.is_on() else text, stream)


def _send(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "ascii"
    if not encoding.lower().startswith("utf"):
        text = text.translate(_PLAIN)
    try:
        stream.write(text.encode(encoding, "replace").decode(encoding))
        stream.flush()
    except OSError:
        # The reader (`| head`) has left, or the disk is full. The run still writes its record.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
