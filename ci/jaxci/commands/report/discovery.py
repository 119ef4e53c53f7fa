"""Finds the records below a folder, and makes legs of them, each under a name of its own."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from jaxci.config import declared
from jaxci.results import coverage, record as records
from jaxci.results.record import Record
from jaxci.results.recorder import COVERAGE, JUNIT, LOG, RECORD
from jaxci.system import RecordError, files
from . import suites
from .legs import Leg, judge, with_shard
from .runs import Run, grouped

_NAMED_DIFFERENCES = 3


def find(top: Path, leave_out: Collection[Path]) -> tuple[list[Leg], list[Leg]]:
    """The legs under `top`, a folder or one file: those with a record, and the unreadable ones."""
    found: dict[str, Run] = {}
    faults: list[tuple[Path, str]] = []
    for path in [top] if top.is_file() else _walk(top, leave_out, faults):
        try:
            # Read first: that refuses a file which is too large to hash.
            run = Run(records.read(path), path)
            # Copies of a record count once.
            found.setdefault(files.sha256(path) if path.is_file() else str(path), run)
        except RecordError as error:
            faults.append((path.parent, error.message.replace(str(path), path.name)))
    legs = [_leg_of(attempts) for attempts in grouped(found.values(), _attempt_key).values()]
    unreadable = [
        Leg(Record(session=""), name=_below(folder, top), state="unreadable", reason=reason)
        for folder, reason in faults
    ]
    return _with_distinct_names(legs, top), unreadable


def _walk(top: Path, leave_out: Collection[Path], faults: list[tuple[Path, str]]) -> Iterator[Path]:
    def refused(error: OSError) -> None:
        faults.append((Path(error.filename), f"cannot list it: {error.strerror}"))

    visited = {path.resolve() for path in (*leave_out, top)}
    walk = os.walk(top, onerror=refused, followlinks=True) if top.is_dir() else ()
    for folder, subfolders, names in walk:
        # The other two files show that a run was here, and that its record is lost.
        if RECORD in names or {JUNIT, LOG} <= {*names}:
            yield Path(folder, RECORD)
        places = {Path(folder, name).resolve(): name for name in sorted(subfolders)}
        subfolders[:] = [name for place, name in places.items() if place not in visited]
        visited.update(places)


def _attempt_key(run: Run) -> object:
    """Only JAXCI_LEG can say that a run repeats another. Without it, a later pass might be of
    other hardware, and so every record counts."""
    if run.given_name and run.started:
        return run.record.session, run.given_name, run.shard, run.selection
    return run


def _leg_of(attempts: Sequence[Run]) -> Leg:
    # Of two that started in the same second, the pass does not win.
    *earlier, last = sorted(attempts, key=lambda run: (run.started, run.record.outcome != "passed"))
    assert last.path
    suite = covered = None
    warnings = []
    try:
        suite = suites.scan(last.path.with_name(JUNIT))
    except RecordError as error:
        warnings.append(f"{error.message}. Only its record's results are merged")
    try:
        if last.path.with_name(COVERAGE).is_file():
            covered = coverage.read(last.path.with_name(COVERAGE))
    except RecordError as error:
        warnings.append(f"{error.message}. The combined coverage is without it")
    state, reason = judge(last, suite)
    return Leg(
        last.record,
        last.path,
        name=last.given_name or with_shard(last.record.session, last.shard),
        state=state,
        reason=reason,
        earlier=earlier,
        suite=suite,
        coverage=covered,
        warnings=warnings,
    )


def _with_distinct_names(legs: list[Leg], top: Path) -> list[Leg]:
    """Gives namesakes longer names, by the first thing that they differ in."""
    for longer in (_by_session, _by_shard, _by_differences, lambda leg, _: _by_folder(leg, top)):
        namesakes = grouped(legs, lambda leg: leg.name)
        groups = [(leg, namesakes[leg.name]) for leg in legs]
        legs = [
            replace(leg, name=longer(leg, group)) if group[1:] else leg for leg, group in groups
        ]
    return legs


def _by_session(leg: Leg, group: Sequence[Leg]) -> str:
    differs = len({other.record.session for other in group}) > 1
    return f"{leg.name} {leg.record.session}" if differs else leg.name


def _by_shard(leg: Leg, group: Sequence[Leg]) -> str:
    differs = len({other.shard for other in group}) > 1
    return with_shard(leg.name, leg.shard) if differs else leg.name


def _by_differences(leg: Leg, group: Sequence[Leg]) -> str:
    """Adds the JAX version and the settings that the group's legs do not share, such as x64."""
    theirs = [_facts(other) for other in group]
    differing = []
    for name, value in _facts(leg).items():
        if value and any(facts.get(name) != value for facts in theirs):
            differing.append(f"{name}={value}" if name.startswith("JAXCI_") else value)
    return f"{leg.name} ({', '.join(differing[:_NAMED_DIFFERENCES])})" if differing else leg.name


def _facts(leg: Leg) -> dict[str, str]:
    jax = leg.record.packages.get("jax")
    facts = {"jax": f"jax {jax}" if jax else "", "architecture": leg.variant["architecture"]}
    # The version that was asked for says no more than the one that it got.
    names = leg.variant.keys() & declared.SETTINGS.keys() - {declared.JAX_VERSION.name}
    return facts | {name: leg.setting(name) for name in sorted(names)}


def _by_folder(leg: Leg, top: Path) -> str:
    folder = _below(leg.path.parent, top) if leg.path else ""
    return f"{leg.name} ({folder.removesuffix(f'/{leg.record.session}')})"


def _below(path: Path, top: Path) -> str:
    return str(path.relative_to(top)) if top in path.parents else path.name
