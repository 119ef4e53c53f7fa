"""Shards stand for a whole suite only if all are there, and all were cut from the same one."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from jaxci.results.record import Record
from jaxci.system import console, files
from .legs import Leg, with_shard
from .runs import Run, without_outputs

# More are summed up in the last one, since a count can be as high as 100,000.
_MISSING_NAMED = 64
# These variables say which devices a shard was given, or where it writes.
_OF_THE_MACHINE = re.compile(
    r".*(_VISIBLE_.*|_MASK|_DIR|_PATH|_FILE|_PORTS?|_ADDRESS(ES)?)|(TPU|NCCL)_.*"
)


def check(legs: Sequence[Leg]) -> list[Leg]:
    """Marks the legs of sets that do not fit together. Returns a leg for each absent shard."""
    sets: dict[tuple[str, int], dict[Leg, Run]] = defaultdict(dict)
    for leg in legs:
        if leg.run and leg.shard:
            sets[leg.run.family, leg.shard[1]][leg] = leg.run
    absent = []
    for (_, count), members in sets.items():
        if gaps := sorted({*range(1, count + 1)} - set(map(_index, members))):
            absent += _absent(gaps, count, members, legs)
        elif all(leg.passed for leg in members) and (problem := _inconsistency(members, count)):
            known = {leg.record.session for leg in legs if leg.shard and not leg.run}
            # A row that is missing has already said why the shards do not add up.
            for leg in (leg for leg in members if leg.record.session not in known):
                leg.state, leg.reason = "inconsistent", problem
    return absent


def _index(leg: Leg) -> int:
    return leg.shard[0] if leg.shard else 0


def _absent(
    gaps: Sequence[int], count: int, members: Mapping[Leg, Run], legs: Sequence[Leg]
) -> list[Leg]:
    present, run = next(iter(members.items()))
    session, absent = present.record.session, []
    for index in gaps[:_MISSING_NAMED]:
        rivals = [o for o in legs if (o.record.session, o.shard) == (session, (index, count))]
        if any(other.run is None for other in rivals):
            continue
        reason = f"shard {index} of {count} left no record to go with {present.name}"
        if others := [(_differing([run.variant, o.run.variant]), o.name) for o in rivals if o.run]:
            differences, name = min(others, key=lambda pair: len(pair[0]))
            reason += f"; {name} differs from that in {', '.join(differences)}"
        known = Record(session=session, backend=present.backend)
        name = with_shard(run.leg or session, (index, count))
        absent.append(Leg(name, "missing", known, reason, shard=(index, count)))
    if absent and len(gaps) > _MISSING_NAMED:
        absent[-1].reason += f"; nor did {len(gaps) - _MISSING_NAMED:,} later ones"
    return absent


def _inconsistency(members: Collection[Leg], count: int) -> str:
    """Legs that differ only in their runner look alike here, so a set can hold several wholes."""
    cuts: dict[str, list[Leg]] = defaultdict(list)
    for leg in members:
        cuts[files.digest(_cut_from(leg.record))].append(leg)
    for alike in cuts.values():
        times = Counter(map(_index, alike))
        if len(times) < count:
            what = ", ".join(_differing([_cut_from(leg.record) for leg in members]))
            return f"the shards differ in {what}, so together they are no run of one suite"
        ranked = times.most_common()
        (most, often), (least, seldom) = ranked[0], ranked[-1]
        if often != seldom:
            return f"shard {most} has {often} records, and shard {least} has {seldom}"
        if twice := _overlap(alike, often):
            return (
                f"{console.plural(twice, 'test')} ran in more than one shard, so the shards "
                "collected different tests, and others may have run in none"
            )
    return ""


def _cut_from(record: Record) -> dict[str, str]:
    shard, home = record.shard or {}, record.project.get("folder")
    facts = {
        "their file of durations": str(shard.get("durations", "")),
        "the tests that they collected": str(shard.get("collected", "")),
    }
    facts |= {
        name: value.replace(home, ".") if home else value
        for name, value in record.test_env.items()
        if not _OF_THE_MACHINE.fullmatch(name)
    }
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


def _overlap(legs: Iterable[Leg], wholes: int) -> int:
    seen: Counter[int] = Counter()
    for leg in legs:
        seen.update(set(leg.suite.ids) if leg.suite else ())
    return sum(times > wholes for times in seen.values())
