"""Decides which known failures a run excuses or skips, and what became of each entry."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from jaxci.config.projects.project import KnownFailure
from jaxci.guest.id_patterns import IdPatterns
from jaxci.results import known_failures
from jaxci.results.cases import Case
from jaxci.results.known_failures import EntryResult


@dataclass(frozen=True)
class KnownFailurePlan:
    entries: Sequence[KnownFailure]
    """Those that are for this run, in date or not."""
    today: date

    @property
    def excused(self) -> list[str]:
        return self._patterns(skip=False)

    @property
    def skipped(self) -> list[str]:
        return self._patterns(skip=True)

    def _patterns(self, *, skip: bool) -> list[str]:
        in_date = (entry for entry in self.entries if self.today <= entry.until)
        return [pattern for entry in in_date if entry.skip == skip for pattern in entry.patterns]


def plan(
    entries: Sequence[KnownFailure],
    backend: str,
    kinds: Collection[str],
    jax: str,
    today: date,
    *,
    is_bazel: bool = False,
) -> KnownFailurePlan:
    """`kinds` are the devices', and `jax` is its version. What is unknown meets no condition."""
    chosen = []
    for entry in entries:
        patterns = [each for each in entry.patterns if each.startswith(("//", "@")) == is_bazel]
        if patterns and _applies(entry, backend, kinds, jax):
            chosen.append(replace(entry, tests=patterns))
    return KnownFailurePlan(chosen, today)


def _applies(entry: KnownFailure, backend: str, kinds: Collection[str], jax: str) -> bool:
    if entry.backends and backend not in entry.backends:
        return False
    if entry.device and not any(entry.device.casefold() in kind.casefold() for kind in kinds):
        return False
    # A nightly counts as the release that it leads up to.
    return not entry.jax or bool(jax and Version(jax).base_version in SpecifierSet(entry.jax))


class Marker:
    """Marks the results that are those of known failures."""

    def __init__(self, excused: Iterable[str] = (), skipped: Iterable[str] = ()) -> None:
        self._excused, self._skipped = IdPatterns(excused), IdPatterns(skipped)

    def marked(self, case: Case) -> Case:
        if case.has_failed and self._excused.covering(case.id):
            return replace(case, is_known=True, with_cache=False)
        if case.outcome == "skipped" and self._skipped.covering(case.id):
            return replace(case, is_known=True)
        return case


def results(known: KnownFailurePlan, cases: Iterable[Case], *, is_part: bool) -> list[EntryResult]:
    """Where only a part of the tests was run, an entry without any is left out."""
    found: dict[str, list[EntryResult]] = {}
    for entry in known.entries:
        for pattern in entry.patterns:
            is_expired = entry.until < known.today
            result = EntryResult(
                pattern, entry.reason, entry.until, entry.link, is_expired, entry.skip
            )
            found.setdefault(pattern, []).append(result)
    patterns = IdPatterns(found)
    for case in cases:
        for result in (each for pattern in patterns.covering(case.id) for each in found[pattern]):
            if case.has_failed:
                result.failed.append(case.id)
            result.passed += case.outcome == "passed"
            result.skipped += case.outcome == "skipped"
    every = (result for same in found.values() for result in same)
    return known_failures.combined(r for r in every if not (is_part and r.state == "unused"))
