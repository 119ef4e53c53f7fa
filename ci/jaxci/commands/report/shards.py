"""Shards stand for a whole suite only if all are there, and all were cut from the same one."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from jaxci.results.record import Record
from jaxci.system import console, files
from .legs import Leg, missing, with_shard
from .runs import grouped, without_outputs

# More are summed up in the last one, since a count can be as high as 100,000.
_MISSING_NAMED = 64
# These variables say which devices a shard was given, or where it writes.
_OF_THE_MACHINE = re.compile(
    r".*(_VISIBLE_.*|_MASK|_DIR|_PATH|_FILE|_PORTS?|_ADDRESS(ES)?)|(TPU|NCCL)_.*"
)


def checked(legs: Sequence[Leg]) -> list[Leg]:
    """The legs, failed where their set does not fit together, and one for each absent shard."""
    sharded = [leg for leg in legs if leg.path and leg.shard]
    # A row that is missing has already said why the shards of its session do not add up.
    explained = {_kind(leg) for leg in legs if leg.shard and not leg.path}
    absent: list[Leg] = []
    failed: dict[Leg, Leg] = {}
    sets = grouped(sharded, lambda leg: (leg.variant_key, leg.is_blocking, _count(leg)))
    for (*_, count), members in sets.items():
        if gaps := sorted({*range(1, count + 1)} - set(map(_index, members))):
            absent += _absent(gaps, count, members[0], legs)
        elif _kind(members[0]) in explained or not all(leg.passed for leg in members):
            continue
        elif problem := _inconsistency(members, count):
            failed |= {leg: replace(leg, state="inconsistent", reason=problem) for leg in members}
    return [failed.get(leg, leg) for leg in legs] + absent


def _kind(leg: Leg) -> tuple[str, bool]:
    """A leg that does not block explains nothing of one that does."""
    return leg.record.session, leg.is_blocking


def _index(leg: Leg) -> int:
    return leg.shard[0] if leg.shard else 0


def _count(leg: Leg) -> int:
    return leg.shard[1] if leg.shard else 0


def _absent(gaps: Sequence[int], count: int, present: Leg, legs: Sequence[Leg]) -> list[Leg]:
    session = present.record.session
    absent = []
    for index in gaps[:_MISSING_NAMED]:
        shard = index, count
        rivals = [leg for leg in legs if (_kind(leg), leg.shard) == (_kind(present), shard)]
        if not all(rival.path for rival in rivals):
            continue
        reason = f"shard {index} of {count} left no record to go with {present.name}"
        if rivals:
            differences = {leg: _differing([present.variant, leg.variant]) for leg in rivals}
            nearest, keys = min(differences.items(), key=lambda pair: len(pair[1]))
            reason += f"; {nearest.name} differs from that in {', '.join(keys)}"
        name = with_shard(present.given_name or session, shard)
        leg = missing(name, reason, session, present.backend, shard)
        absent.append(replace(leg, is_blocking=present.is_blocking))
    if absent and len(gaps) > _MISSING_NAMED:
        more = f"; nor did {len(gaps) - _MISSING_NAMED:,} later ones"
        absent[-1] = replace(absent[-1], reason=absent[-1].reason + more)
    return absent


def _inconsistency(members: Sequence[Leg], count: int) -> str:
    """Legs that differ only in their runner look alike here, so a set can hold several wholes."""
    for alike in grouped(members, lambda leg: files.digest(_cut_from(leg.record))).values():
        times = Counter(map(_index, alike))
        if len(times) < count:
            what = ", ".join(_differing([_cut_from(leg.record) for leg in members]))
            return f"the shards differ in {what}, so together they are no run of one suite"
        most, often = times.most_common()[0]
        least, seldom = times.most_common()[-1]
        if often != seldom:
            return f"shard {most} has {often} records, and shard {least} has {seldom}"
        if twice := _overlap(alike, often):
            return (
                f"{console.plural(twice, 'test')} ran in more than one shard, so the shards "
                "collected different tests, and others may have run in none"
            )
    return ""


def _cut_from(record: Record) -> dict[str, str]:
    shard = record.shard or {}
    home = record.project.get("folder")
    facts = {
        "their file of durations": str(shard.get("durations", "")),
        "the tests that they collected": str(shard.get("collected", "")),
    }
    for name, value in record.test_env.items():
        if not _OF_THE_MACHINE.fullmatch(name):
            facts[name] = value.replace(home, ".") if home else value
    facts["PYTEST_ADDOPTS"] = repr(without_outputs(facts.get("PYTEST_ADDOPTS", "").split()))
    built = {wheel.name for wheel in record.wheels}
    facts |= {f"the version of {n}": v for n, v in record.packages.items() if n not in built}
    facts |= {f"the sources of {source.name}": source.digest for source in record.sources}
    for wheel in record.wheels:
        # The same sources can give other bytes on another machine, and another date after midnight.
        is_built = wheel.origin == "source"
        facts[f"the {wheel.name} wheel"] = "" if is_built else f"{wheel.version} {wheel.sha256}"
    return facts


def _differing(tables: Sequence[Mapping[str, str]]) -> list[str]:
    keys = dict.fromkeys(key for table in tables for key in table)
    return [key for key in keys if len({table.get(key) for table in tables}) > 1]


def _overlap(legs: Sequence[Leg], wholes: int) -> int:
    seen: Counter[int] = Counter()
    for leg in legs:
        seen.update(set(leg.suite.ids) if leg.suite else ())
    return sum(times > wholes for times in seen.values())
