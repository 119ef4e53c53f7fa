"""What became of the entries of `[[tool.jaxci.known-failure]]` in a run."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from jaxci.system import console
from .cases import Count

State = Literal["expired", "mended", "unused", "known"]
STATES: tuple[State, ...] = ("expired", "mended", "unused", "known")


class EntryResult(Struct, omit_defaults=True):
    """One pattern of an entry that is for this run's backend, device and JAX."""

    tests: str
    reason: str
    until: date
    link: str = ""
    expired: bool = False
    skip: bool = False
    failed: list[str] = []
    """The ids of the tests that it covers, and that failed, crashed or timed out."""
    passed: Count = 0
    skipped: Count = 0

    @property
    def state(self) -> State:
        if self.failed:
            return "expired" if self.expired else "known"
        if self.passed:
            return "mended"
        return "known" if self.skipped else "unused"

    @property
    def in_words(self) -> str:
        if self.state == "expired":
            return f"its last day was {self.until}, so its failures count again"
        if self.state == "mended":
            return f"{console.plural(self.passed, 'test')} passed here, and none failed"
        if self.state == "unused":
            return "it matches no test here"
        counts = {"failed": len(self.failed), "passed": self.passed, "skipped": self.skipped}
        said = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
        return f"{said} ({self.reason}; until {self.until})"


def combined(entries: Iterable[EntryResult]) -> list[EntryResult]:
    """Over several runs, such as shards. Those that need an edit come first."""
    whole: dict[tuple[str, str, date], EntryResult] = {}
    for entry in entries:
        key = entry.tests, entry.reason, entry.until
        if known := whole.get(key):
            entry = replace(
                entry,
                expired=known.expired or entry.expired,
                failed=list(dict.fromkeys([*known.failed, *entry.failed])),
                passed=known.passed + entry.passed,
                skipped=known.skipped + entry.skipped,
            )
        whole[key] = entry
    return sorted(whole.values(), key=lambda entry: STATES.index(entry.state))


def to_show(entries: Sequence[EntryResult], *, is_shard: bool) -> Iterator[EntryResult]:
    """A shard has only some of the tests, so it cannot tell that an entry has none."""
    return (entry for entry in entries if not (is_shard and entry.state == "unused"))
