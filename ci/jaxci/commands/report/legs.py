"""A leg is one job of the matrix, or one shard of it: whether it passed, and if not, why."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from jaxci.config import declared
from jaxci.results import cases, summary
from jaxci.results.record import MetricRecord, Record
from jaxci.system import console
from . import runs as finding
from .expected import ExpectedRow
from .runs import Run, Shard, Unreadable
from .suites import Suite

State = Literal[
    "passed", "failed", "error", "interrupted", "missing", "unreadable", "empty", "inconsistent"
]
_TESTING_JOBS = ("test", "bazel")
_BAD = ("failed", "crashed", "timed_out")
_NAMED_DIFFERENCES = 3
_CELL = re.compile(r"[a-z]+-(3\.\d+t?)-(\w+)(?:-[\w-]+)?")


@dataclass(eq=False)
class Leg:
    name: str
    state: State
    record: Record
    """For a leg that has no run, what is known of it."""
    reason: str = ""
    run: Run | None = None
    earlier: Sequence[Run] = ()
    """Its attempts before that run, oldest first."""
    shard: Shard | None = None

    @property
    def passed(self) -> bool:
        return self.state == "passed"

    @property
    def job(self) -> str:
        return self.run.job if self.run else self.record.session.partition("-")[0]

    @property
    def python(self) -> str:
        cell = _CELL.fullmatch(self.record.session)
        return cell[1] if cell else ""

    @property
    def backend(self) -> str:
        cell = _CELL.fullmatch(self.record.session)
        return self.record.backend or (cell[2] if cell else "")

    @property
    def runs_tests(self) -> bool:
        """Whether its cases are tests. Those of a check only compile."""
        return self.job in _TESTING_JOBS

    @property
    def tests(self) -> Counter[str]:
        return Counter(self.record.tests if self.runs_tests else {})

    @property
    def suite(self) -> Suite | None:
        return self.run.suite if self.run and isinstance(self.run.suite, Suite) else None

    @property
    def metrics(self) -> list[MetricRecord]:
        return [metric for perf in self.record.perf for metric in perf.metrics]

    @property
    def detail(self) -> str:
        """Why it did not pass, or else what it did."""
        if self.reason:
            return self.reason
        if self.runs_tests:
            # A pass of `-k one` must not read as one of the whole suite.
            args = shlex.join(self.run.selection if self.run else ())
            words = cases.in_words(self.record.tests) + (f", with {args}" if args else "")
            if self.record.carried_over:
                words += f"; carried over: {summary.carried_in_words(self.record)}"
            return words
        if self.record.command:
            return f"ran {shlex.join(self.record.command.argv)}"
        made = {
            "build": console.plural(len(self.record.wheels), "wheel"),
            "images": console.plural(len(self.record.images), "image"),
            "perf": f"{console.plural(len(self.metrics), 'metric')} within the gate",
            "install": "installed only",
        }
        return made.get(self.job, "no test on the device")


def of_runs(runs: Sequence[Run], top: Path) -> list[Leg]:
    """Groups the runs into legs, each with its attempts. Only JAXCI_LEG can say that a run repeats
    another. Without it, a later pass might be of other hardware, and so every record counts."""
    attempts: dict[object, list[Run]] = defaultdict(list)
    for run in runs:
        repeated = run.record.session, run.leg, run.shard, run.selection
        attempts[repeated if run.leg and run.started else run].append(run)
    legs = []
    for tries in attempts.values():
        # Of two that started in the same second, the pass does not win.
        *earlier, last = sorted(tries, key=lambda r: (r.started, r.record.outcome != "passed"))
        state, reason = _judge(last)
        name = last.leg or with_shard(last.record.session, last.shard)
        legs.append(Leg(name, state, last.record, reason, last, earlier, last.shard))
    _disambiguate(legs, top)
    return legs


def of_row(row: ExpectedRow, runs: Sequence[Run]) -> Leg:
    """The missing leg of a row that none of `runs` meets."""
    shard = finding.parse_shard(row.setting(declared.SHARD.name))
    given = " ".join(f"{name}={row.setting(name)}" for name in row.settings or ())
    reason = "the matrix expects it, and it left no record"
    if given and not row.leg:
        reason += f" with {given}"
    elif row.leg and any(row.session in (r.record.session, r.job) and not r.leg for r in runs):
        reason += f" with {declared.LEG.name}={row.leg}"
    return Leg(
        row.leg or row.name or with_shard(row.session, shard),
        "missing",
        Record(session=row.session, backend=row.backend or ""),
        reason,
        shard=shard,
    )


def of_unreadable(found: Unreadable, top: Path) -> Leg:
    return Leg(_below(found.path, top), "unreadable", Record(session=""), found.reason)


def with_shard(name: str, shard: Shard | None) -> str:
    return "{} shard {}/{}".format(name, *shard) if shard else name


def _judge(run: Run) -> tuple[State, str]:
    """The record's own word is needed for a pass, and is not enough."""
    record = run.record
    bad = {key: record.tests.get(key, 0) for key in _BAD}
    if record.outcome != "passed":
        known = cases.in_words(bad) if any(bad.values()) else "its record gives no cause"
        return record.outcome, (record.error or {}).get("message") or known
    if any(bad.values()) or record.failures:
        return "failed", "its record says that it passed, and has tests that did not"
    if failing := [m.name for perf in record.perf for m in perf.metrics if not m.passed]:
        return "failed", f"{failing[0]} is outside its gate"
    if isinstance(run.suite, Suite) and (run.suite.totals.failures or run.suite.totals.errors):
        return "inconsistent", "its record says that it passed, and its JUnit file has failures"
    if lack := next(_lacks(run), ""):
        return "empty", lack
    return "passed", ""


def _lacks(run: Run) -> Iterator[str]:
    record = run.record
    if run.job in _TESTING_JOBS and record.tests.get("passed", 0) < 1:
        yield "every test was skipped" if record.tests.get("skipped") else "no test ran"
    if run.job == "build" and not record.wheels:
        yield "it built no wheel"
    if run.job == "images" and not record.images:
        yield "it built no image"
    if run.job == "perf" and not any(perf.metrics for perf in record.perf):
        yield "it gated no metric"


def _disambiguate(legs: Sequence[Leg], top: Path) -> None:
    """Gives namesakes longer names, by the first thing that they differ in."""
    for longer in (_by_session, _by_shard, _by_differences, lambda leg, _: _by_folder(leg, top)):
        namesakes = defaultdict(list)
        for leg in legs:
            namesakes[leg.name].append(leg)
        for group in (group for group in namesakes.values() if len(group) > 1):
            for leg in group:
                leg.name = longer(leg, group)


def _by_session(leg: Leg, group: Sequence[Leg]) -> str:
    differs = len({other.record.session for other in group}) > 1
    return f"{leg.name} {leg.record.session}" if differs else leg.name


def _by_shard(leg: Leg, group: Sequence[Leg]) -> str:
    differs = len({other.shard for other in group}) > 1
    return with_shard(leg.name, leg.shard) if differs else leg.name


def _by_differences(leg: Leg, group: Sequence[Leg]) -> str:
    """Adds the JAX version and the settings that the group's legs do not share, such as x64."""
    facts = {other: _facts(other.run) for other in group if other.run}
    differing = [
        f"{name}={value}" if name.startswith("JAXCI_") else value
        for name, value in facts.get(leg, {}).items()
        if value and any(theirs.get(name) != value for theirs in facts.values())
    ]
    return f"{leg.name} ({', '.join(differing[:_NAMED_DIFFERENCES])})" if differing else leg.name


def _facts(run: Run) -> dict[str, str]:
    record = run.record
    jax = record.packages.get("jax")
    facts = {"jax": f"jax {jax}" if jax else "", "architecture": record.host.get("machine", "")}
    # The version that was asked for says no more than the one that it got.
    names = run.variant.keys() & declared.SETTINGS.keys() - {declared.JAX_VERSION.name}
    return facts | {name: run.setting(name) for name in sorted(names)}


def _by_folder(leg: Leg, top: Path) -> str:
    folder = _below(leg.run.path.parent, top) if leg.run else ""
    return f"{leg.name} ({folder.removesuffix(f'/{leg.record.session}')})"


def _below(path: Path, top: Path) -> str:
    return str(path.relative_to(top)) if top in path.parents else path.name
