"""The end of a run on the terminal: what went wrong, and where the rest is."""

import shlex
from pathlib import Path

from jaxci.system import JaxciError, console, github
from jaxci.system.console import as_typed
from . import cases, github_summary
from .cases import Case
from .record import Record

_SHOWN_IN_FULL = 3
_LINES_OF_EACH = 40
_NAMED = 30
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
    for case in record.failures[:_NAMED]:
        label = console.paint(f"{case.outcome.replace('_', ' ') + ':':<8}", "red")
        console.say(f"{label} {case.id} ({cases.headline(case.message)[:160]}){_second_try(case)}")
    if len(record.failures) > _NAMED:
        console.say(f"         and {len(record.failures) - _NAMED:,} more")
    for case in record.flaky[:_NAMED]:
        tries = f"passed on try {len(case.earlier) + 1}, after: {case.earlier[0].message}"
        if case.earlier[-1].with_cache:
            tries = f"passed without the compilation cache; with it: {case.earlier[-1].message}"
        console.say(
            f"{console.paint('flaky:  ', 'yellow')} {case.id} ({cases.headline(tries)[:160]})"
        )
    if record.carried_over:
        console.say(f"carried: {carried_in_words(record)}")
    if record.unproved and not error:
        for label, claims in (("proved:  ", record.proved), ("unproved:", record.unproved)):
            for claim in claims:
                console.say(f"{label:<9} {claim}")
    if error:
        console.show_error(error)
    console.say(f"log:     {console.short_path(log)}")
    if repeat := _repeat(record, log.with_name("record.json")):
        console.say(f"repeat:  {repeat}")
    if github.is_on():
        github_summary.show(record, error, repeat)


def carried_in_words(record: Record) -> str:
    runs, tests = (
        sorted(record.carried_over),
        console.plural(sum(record.carried_over.values()), "test"),
    )
    if len(runs) == 1:
        return f"{tests} from the run of {runs[0]}"
    return f"{tests} from {len(runs)} runs, the oldest of {runs[0]}"


def _second_try(case: Case) -> str:
    if case.passes_alone:
        return "; it passes by itself"
    was_cached = any(earlier.with_cache for earlier in case.earlier)
    return ", also when run again without the compilation cache" if was_cached else ""


def _repeat(record: Record, path: Path) -> str:
    """Nothing for a run that stopped before it had anything to replay."""
    if record.outcome == "passed" or record.job not in _REPLAYED or not record.sources:
        return ""
    return as_typed("nox -s reproduce -- ") + shlex.quote(console.short_path(path))


def _abridged(lines: list[str]) -> list[str]:
    if len(lines) <= _LINES_OF_EACH:
        return lines
    half = _LINES_OF_EACH // 2
    return [*lines[:half], f"… {len(lines) - 2 * half:,} more lines in junit.xml …", *lines[-half:]]
