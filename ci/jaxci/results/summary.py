"""The end of a run on the terminal: what went wrong, and where the rest is."""

from pathlib import Path

from jaxci.results.record import Record
from jaxci.system import console
from jaxci.system.errors import JaxciError

_SHOWN_IN_FULL = 3
_LINES_OF_EACH = 40
_NAMED = 30


def show(record: Record, error: JaxciError | None, log: Path) -> None:
    for case in record.failures[:_SHOWN_IN_FULL]:
        console.say(console.paint(f"\n{case.id}", "bold"))
        for line in _abridged(case.output.splitlines()):
            console.say(f"    {line}".rstrip())
    if record.failures:
        console.say()
    for case in record.failures[:_NAMED]:
        label = console.paint(f"{case.outcome.replace('_', ' ') + ':':<8}", "red")
        both = ", with the compilation cache and without" * any(c.with_cache for c in case.earlier)
        console.say(f"{label} {case.id} ({_first_line(case.message)}){both}")
    if len(record.failures) > _NAMED:
        console.say(f"         and {len(record.failures) - _NAMED:,} more")
    for case in record.flaky[:_NAMED]:
        tries = f"passed on try {len(case.earlier) + 1}, after: {case.earlier[0].message}"
        if case.earlier[-1].with_cache:
            tries = f"passed without the compilation cache; with it: {case.earlier[-1].message}"
        console.say(f"{console.paint('flaky:  ', 'yellow')} {case.id} ({_first_line(tries)})")
    if record.unproved and not error:
        for label, claims in (("proved:  ", record.proved), ("unproved:", record.unproved)):
            for claim in claims:
                console.say(f"{label:<9} {claim}")
    if error:
        console.show_error(error)
    console.say(f"log:     {console.short_path(log)}")


def _abridged(lines: list[str]) -> list[str]:
    if len(lines) <= _LINES_OF_EACH:
        return lines
    half = _LINES_OF_EACH // 2
    return [*lines[:half], f"… {len(lines) - 2 * half:,} more lines in junit.xml …", *lines[-half:]]


def _first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:160]
