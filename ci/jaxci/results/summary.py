"""The end of a run on the terminal: what went wrong, and where the rest is."""

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from jaxci.system import JaxciError, console, github
from . import cases, github_summary, known_failures, portability, usage
from .cases import Case
from .known_failures import EntryResult
from .portability import Portability
from .record import Record

T = TypeVar("T")

_SHOWN_IN_FULL = 3
_LINES_OF_EACH = 40
_NAMED = 30
_SITES_NAMED = 5
_REPLAYED = ("test", "check", "build", "bazel", "run")


def show(record: Record, error: JaxciError | None, log: Path) -> None:
    if github.is_on() and record.container:
        github_summary.fold_log(log)
    for case in record.failures[:_SHOWN_IN_FULL]:
        console.say(console.paint(f"\n{case.id}", "bold"))
        for line in _abridged(case.output.splitlines()):
            console.say(f"    {line}".rstrip())
    if record.failures:
        console.say()
    say_first(record.failures, _failure)
    for case in record.flaky[:_NAMED]:
        console.say(_flaky(case))
    shown = known_failures.to_show(record.known_failures, is_shard=bool(record.shard))
    say_first(list(shown), _known_failure)
    if record.carried_over:
        console.say(f"carried: {carried_in_words(record)}")
    if words := record.usage and usage.in_words(record.usage):
        console.say(f"memory:  {words}")
    if record.portability:
        show_portability(record.portability)
    if record.unproved and not error:
        for claim in record.proved:
            console.say(f"proved:   {claim}")
        for claim in record.unproved:
            console.say(f"unproved: {claim}")
    if error:
        console.show_error(error)
    console.say(f"log:     {console.short_path(log)}")
    repeat = ""
    # A run without sources stopped before it had anything to replay.
    if record.outcome != "passed" and record.job in _REPLAYED and record.sources:
        repeat = command("reproduce", log.with_name("record.json"))
        console.say(f"repeat:  {repeat}")
    if github.is_on():
        github_summary.show(record, error, repeat)


def show_portability(found: Portability) -> None:
    for number, line in enumerate(portability.lines(found, _SITES_NAMED)):
        console.say(f"{'' if number else 'portable:':<10}{line}")


def say_first(items: Sequence[T], in_words: Callable[[T], str]) -> None:
    """Shows as many as a reader takes in, and counts the rest."""
    for item in items[:_NAMED]:
        console.say(in_words(item))
    if len(items) > _NAMED:
        console.say(f"         and {len(items) - _NAMED:,} more")


def label(word: str, colour: str) -> str:
    return console.paint(f"{word}:".ljust(8), colour)


def _known_failure(entry: EntryResult) -> str:
    line = cases.headline(f"{entry.tests}: {entry.in_words}")
    return f"{label(entry.state, 'red' if entry.state == 'expired' else 'yellow')} {line}"


def command(session: str, record: Path) -> str:
    """What to type, in the current folder, to run that session on a record."""
    path = console.short_path(record.absolute())
    argument = f"./{path}" if path.startswith("-") else path
    return console.as_typed(f"nox -s {session} -- ") + shlex.quote(argument)


def carried_in_words(record: Record) -> str:
    runs = sorted(record.carried_over)
    tests = console.plural(sum(record.carried_over.values()), "test")
    if len(runs) == 1:
        return f"{tests} from the run of {runs[0]}"
    return f"{tests} from {len(runs)} runs, the oldest of {runs[0]}"


def _failure(case: Case) -> str:
    line = f"{label(case.outcome_in_words, 'red')} {case.id} ({cases.headline(case.message)[:160]})"
    if case.passes_alone:
        line += "; it passes by itself"
    elif any(earlier.with_cache for earlier in case.earlier):
        line += ", also when run again without the compilation cache"
    return f"{line}\n         {case.diagnosis}" if case.diagnosis else line


def _flaky(case: Case) -> str:
    tries = f"passed on try {len(case.earlier) + 1}, after: {case.earlier[0].message}"
    if diagnosis := case.earlier[0].diagnosis:
        tries = f"passed on try {len(case.earlier) + 1}; at first {diagnosis}"
    elif case.earlier[-1].with_cache:
        tries = f"passed without the compilation cache; with it: {case.earlier[-1].message}"
    return f"{label('flaky', 'yellow')} {case.id} ({cases.headline(tries)[:160]})"


def _abridged(lines: list[str]) -> list[str]:
    if len(lines) <= _LINES_OF_EACH:
        return lines
    half = _LINES_OF_EACH // 2
    return [*lines[:half], f"… {len(lines) - 2 * half:,} more lines in junit.xml …", *lines[-half:]]
