"""This run against an earlier one: which failures are new, and what has changed between them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from jaxci.results import links
from jaxci.results.record import Record
from .legs import Leg

Log = Callable[[str, str], list[str]]
"""The commits from one to another, a line each, where a repository at hand has both."""

_KINDS = ("source", "image", "python", "devices", "package")
_COMMIT = re.compile(r"[0-9a-f]{40,64}")


@dataclass
class Change:
    kind: str
    name: str
    before: str
    after: str
    """Either is empty for a thing that was added or removed."""
    legs: list[Leg] = field(default_factory=list)
    commits: list[str] = field(default_factory=list)
    link: str = ""


@dataclass(frozen=True)
class Comparison:
    failed: Mapping[Leg, frozenset[str]]
    """For each leg that ran before too, what then failed."""
    complete: Collection[Leg]
    """The legs whose suite then ran to its end, so that any other failure is new."""
    fixed: Mapping[str, Sequence[Leg]]
    changes: Sequence[Change]

    def failed_before(self, leg: Leg, test: str) -> bool | None:
        if test in self.failed.get(leg, ()):
            return True
        return False if leg in self.complete else None


def compare(now: Sequence[Leg], before: Sequence[Leg], log: Log) -> Comparison:
    pairs = {leg: then for leg in now if leg.run and (then := _counterpart(leg, before))}
    whole_before = {leg: _whole(then, before) for leg, then in pairs.items()}
    failed = {leg: _failures(whole) for leg, whole in whole_before.items()}
    complete = {leg for leg, whole in whole_before.items() if _ran_to_end(whole)}
    fixed = defaultdict(list)
    for leg in pairs:
        whole = _whole(leg, now)
        if leg is whole[0] and _ran_to_end(whole):
            for test in sorted(failed[leg] - _failures(whole)):
                fixed[test].append(leg)
    return Comparison(failed, complete, dict(fixed), _changes(pairs, log))


def _counterpart(leg: Leg, before: Sequence[Leg]) -> Leg | None:
    """The leg of that name. Without one, as after a change in the number of shards, its like."""
    ran = {then: then.run for then in before if then.run and then.job == leg.job}
    named = (then for then in ran if then.name == leg.name)
    alike = (
        then
        for then, run in ran.items()
        if leg.run and run.family == leg.run.family and _devices(then) == _devices(leg)
    )
    return next(named, None) or next(alike, None)


def _devices(leg: Leg) -> set[str]:
    return {device.kind for device in leg.record.devices}


def _whole(leg: Leg, among: Sequence[Leg]) -> list[Leg]:
    """It and the other shards of its suite, since a test moves between them from day to day."""
    if not leg.shard or not leg.run:
        return [leg]
    return [
        other
        for other in among
        if other.shard and other.run and other.run.family == leg.run.family
        if _devices(other) == _devices(leg)
    ]


def _failures(legs: Sequence[Leg]) -> frozenset[str]:
    return frozenset(case.id for leg in legs for case in leg.record.failures)


def _ran_to_end(whole: Sequence[Leg]) -> bool:
    shards = {leg.shard or (1, 1) for leg in whole}
    return len(shards) >= max(count for _, count in shards) and all(
        leg.state in ("passed", "failed") and not any(p.not_run for p in leg.record.phases)
        for leg in whole
    )


def _changes(pairs: Mapping[Leg, Leg], log: Log) -> list[Change]:
    found: dict[tuple[str, str, str, str], Change] = {}
    for leg, then in pairs.items():
        old, new = dict(_facts(then.record)), dict(_facts(leg.record))
        # A run that stopped early has no packages, which is not to have lost them all.
        kinds = {kind for kind, _ in old} & {kind for kind, _ in new}
        for key in (key for key in {**old, **new} if key[0] in kinds):
            if old.get(key) != new.get(key):
                what = (*key, old.get(key, ""), new.get(key, ""))
                found.setdefault(what, Change(*what)).legs.append(leg)
    for change in found.values():
        if change.kind == "source":
            _trace(change, log)
        elif change.kind == "package" and change.before and change.after:
            change.link = links.between_releases(change.name, change.before, change.after)
    return sorted(found.values(), key=lambda change: (_KINDS.index(change.kind), change.name))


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


def _trace(change: Change, log: Log) -> None:
    ends = [end.partition(" ")[0] for end in (change.before, change.after)]
    if ends[0] != ends[1] and all(map(_COMMIT.fullmatch, ends)):
        change.commits = log(*ends)
        record = change.legs[0].record
        own = record.checkout.url if record.checkout else ""
        urls = (source.url or own for source in record.sources if source.name == change.name)
        change.link = links.between_commits(next(urls, ""), *ends)
    change.before, change.after = (
        _COMMIT.sub(lambda commit: commit[0][:10], end) for end in (change.before, change.after)
    )
