"""This run against an earlier one: which failures are new, and what has changed between them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from jaxci.guest.id_patterns import IdPatterns
from jaxci.results import links
from jaxci.results.record import Record
from .legs import Leg

Log = Callable[[str, str], list[str]]
"""The commits from one to another, a line each, where a repository at hand has both."""

_KINDS = ("source", "image", "python", "devices", "package")
_COMMIT = re.compile(r"[0-9a-f]{40,64}")


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    before: str
    after: str
    """Either is empty for a thing that was added or removed."""
    legs: Sequence[Leg]
    commits: Sequence[str] = ()
    link: str = ""


@dataclass(frozen=True)
class Comparison:
    failed: Mapping[Leg, frozenset[str]]
    """For each leg that ran before too, what then failed."""
    complete: Collection[Leg]
    """The legs whose suite then ran to its end, so that any other failure is new."""
    fixed: Mapping[str, Sequence[Leg]]
    changes: Sequence[Change]
    before: Sequence[Leg]

    def age(self, test: str, legs: Sequence[Leg]) -> str:
        """Of a test that fails in these legs: `new`, `old`, or empty where nothing can tell."""
        failed_before = [leg for leg in legs if test in self.failed.get(leg, ())]
        if any(leg in self.complete and leg not in failed_before for leg in legs):
            return "new"
        return "old" if failed_before else ""


def compare(now: Sequence[Leg], before: Sequence[Leg], log: Log) -> Comparison:
    now = [leg for leg in now if leg.path]
    before = [leg for leg in before if leg.path]
    pairs = {leg: then for leg in now if (then := _counterpart(leg, before))}
    whole_before = {leg: _whole(then, before) for leg, then in pairs.items()}
    failed = {leg: _failures(whole) for leg, whole in whole_before.items()}
    complete = {leg for leg, whole in whole_before.items() if _ran_to_end(whole)}
    fixed = defaultdict(list)
    for leg in pairs:
        whole = _whole(leg, now)
        if leg is whole[0] and _ran_to_end(whole):
            entries = (entry for part in whole for entry in part.record.known_failures)
            skipped = IdPatterns(e.tests for e in entries if e.skip and not e.expired)
            for test in sorted(failed[leg] - _failures(whole)):
                if not skipped.covering(test):
                    fixed[test].append(leg)
    return Comparison(failed, complete, dict(fixed), _changes(pairs, log), before)


def _counterpart(leg: Leg, before: Sequence[Leg]) -> Leg | None:
    """The leg of that name. Without one, as after a change in the number of shards, its like."""
    same_job = [then for then in before if then.job == leg.job]
    named = [then for then in same_job if then.name == leg.name]
    alike = [then for then in same_job if _likeness(then) == _likeness(leg)]
    return next(iter(named + alike), None)


def _likeness(leg: Leg) -> object:
    return leg.variant_key, {device.kind for device in leg.record.devices}


def _whole(leg: Leg, among: Sequence[Leg]) -> list[Leg]:
    """It and the other shards of its suite, since a test moves between them from day to day."""
    if not leg.shard:
        return [leg]
    return [other for other in among if other.shard and _likeness(other) == _likeness(leg)]


def _failures(legs: Sequence[Leg]) -> frozenset[str]:
    """With the known ones, since a test that has been excused is not mended."""
    failed = {case.id for leg in legs for case in leg.record.failures}
    return frozenset(failed).union(*(e.failed for leg in legs for e in leg.record.known_failures))


def _ran_to_end(whole: Sequence[Leg]) -> bool:
    shards = {leg.shard or (1, 1) for leg in whole}
    return len(shards) >= max(count for _, count in shards) and all(
        leg.state in ("passed", "failed") and not any(p.not_run for p in leg.record.phases)
        for leg in whole
    )


def _changes(pairs: Mapping[Leg, Leg], log: Log) -> list[Change]:
    found: dict[tuple[str, str, str, str], list[Leg]] = defaultdict(list)
    for leg, then in pairs.items():
        old, new = dict(_facts(then.record)), dict(_facts(leg.record))
        # A run that stopped early has no packages, which is not to have lost them all.
        kinds = {kind for kind, _ in old} & {kind for kind, _ in new}
        for key in old | new:
            if key[0] in kinds and old.get(key) != new.get(key):
                found[(*key, old.get(key, ""), new.get(key, ""))].append(leg)
    changes = [_traced(Change(*what, legs), log) for what, legs in found.items()]
    return sorted(changes, key=lambda change: (_KINDS.index(change.kind), change.name))


def _facts(record: Record) -> Iterator[tuple[tuple[str, str], str]]:
    for source in record.sources:
        edits = f" with edits {source.digest[:8]}" if source.dirty else ""
        yield ("source", source.name), (source.commit or source.version or source.digest) + edits
    if container := record.container:
        yield ("image", "container"), container.get("digest") or container.get("id", "")
    if version := record.interpreter.get("version"):
        yield ("python", "Python"), version
    if record.devices:
        first = record.devices[0]
        described = f"{len(record.devices)} × {first.kind} {first.platform_version}"
        yield ("devices", "devices"), " ".join(described.split())
    versions = {wheel.name: wheel.version for wheel in record.wheels} if record.packages else {}
    for name, version in (versions | record.packages).items():
        yield ("package", name), version


def _traced(change: Change, log: Log) -> Change:
    """The change with what lies between its ends, as far as that can be found."""
    if change.kind == "package":
        return replace(
            change, link=links.between_releases(change.name, change.before, change.after)
        )
    if change.kind != "source":
        return change
    old, new = (end.partition(" ")[0] for end in (change.before, change.after))
    if old != new and _COMMIT.fullmatch(old) and _COMMIT.fullmatch(new):
        record = change.legs[0].record
        own = record.checkout.url if record.checkout else ""
        url = next(source.url or own for source in record.sources if source.name == change.name)
        change = replace(change, commits=log(old, new), link=links.between_commits(url, old, new))
    return replace(change, before=_abbreviated(change.before), after=_abbreviated(change.after))


def _abbreviated(text: str) -> str:
    return _COMMIT.sub(lambda commit: commit[0][:10], text)
