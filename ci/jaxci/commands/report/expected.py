"""The rows of a matrix, and the runs that meet them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from jaxci.config import declared
from jaxci.config.projects.project import NO_SUITE
from jaxci.config.settings.values import masked
from jaxci.system import RecordError, files
from . import legs
from .runs import Run, normalized, parse_shard

_HINT = '`nox -s matrix` prints one: {"include": [{"session": "test-3.12-cpu"}, ...]}.'


class ExpectedRow(msgspec.Struct, eq=False):
    session: str
    name: str | None = None
    backend: str | None = None
    blocking: bool = True
    needs: list[str] = []
    settings: dict[str, str | bool | int | float | None] | None = None

    def setting(self, name: str) -> str:
        value = (self.settings or {}).get(name)
        return "" if value is None else str(value).strip()

    @property
    def leg(self) -> str:
        return self.setting(declared.LEG.name)

    def is_met_by(self, run: Run) -> bool:
        # `images` and `perf` name their records after what they ran, and so does a bare `test`.
        session = run.record.session
        suite = run.setting(declared.SUITE.name)
        if suite == NO_SUITE:
            suite = ""
        if self.session not in (session, session.removesuffix(f"-{suite}"), run.job):
            return False
        if self.leg:
            return run.given_name == self.leg
        if suite and self.session != session and not self.setting(declared.SUITE.name):
            return False
        return all(_has(run, name, self.setting(name)) for name in self.settings or ())


class _Matrix(msgspec.Struct):
    include: list[ExpectedRow]


def read(path: Path) -> list[ExpectedRow]:
    try:
        rows = msgspec.json.decode(files.read_text(path, RecordError), type=_Matrix).include
    except (msgspec.DecodeError, RecursionError) as error:
        raise RecordError(f"{path} is not a matrix: {error}", hint=_HINT) from None
    if not rows:
        raise RecordError(f"{path} has no rows, so it expects nothing", hint=_HINT)
    return rows


def missing_legs(rows: Sequence[ExpectedRow], runs: Sequence[Run]) -> list[legs.Leg]:
    """A leg for each row that no run meets. A run meets one row only."""
    # Of the same row in several matrices, the one that blocks stays.
    rows = sorted(rows, key=lambda row: row.blocking)
    distinct = {
        files.digest([row.session, row.leg or [row.name, row.settings]]): row for row in rows
    }
    candidates = {row: [run for run in runs if row.is_met_by(run)] for row in distinct.values()}
    holders: dict[Run, ExpectedRow] = {}

    def seat(row: ExpectedRow, tried: set[Run]) -> bool:
        """Takes a run, if need be from a row that can have another."""
        for run in sorted(candidates[row], key=holders.__contains__):
            if run not in tried:
                tried.add(run)
                if run not in holders or seat(holders[run], tried):
                    holders[run] = row
                    return True
        return False

    exacting_first = sorted(candidates, key=lambda row: (not row.leg, -len(row.settings or ())))
    left = {row for row in exacting_first if not seat(row, set())}
    return [_missing(row, runs) for row in candidates if row in left]


def with_blocking(found: Sequence[legs.Leg], rows: Sequence[ExpectedRow]) -> list[legs.Leg]:
    """A leg does not decide the verdict if the matrix has it, and in no row that does."""
    marked = []
    for leg in found:
        met = [row for row in rows if row.is_met_by(leg)]
        is_blocking = not met or any(row.blocking for row in met)
        needs = [name for row in met for name in row.needs]
        marked.append(replace(leg, is_blocking=is_blocking, needs=needs))
    return marked


def _missing(row: ExpectedRow, runs: Sequence[Run]) -> legs.Leg:
    reason = "the matrix expects it, and it left no record"
    unnamed = [run for run in runs if not run.given_name]
    if row.settings and not row.leg:
        reason += " with " + " ".join(f"{name}={row.setting(name)}" for name in row.settings)
    elif row.leg and any(row.session in (run.record.session, run.job) for run in unnamed):
        reason += f" with {declared.LEG.name}={row.leg}"
    shard = parse_shard(row.setting(declared.SHARD.name))
    name = row.leg or row.name or legs.with_shard(row.session, shard)
    leg = legs.missing(name, reason, row.session, row.backend or "", shard)
    return replace(leg, is_blocking=row.blocking, needs=row.needs)


def _has(run: Run, name: str, wanted: str) -> bool:
    setting = declared.ALIASES.get(name) or declared.SETTINGS.get(name)
    name = setting.name if setting else name
    found = run.setting(name)
    if not wanted or (setting and setting.secret):
        return True
    if not setting:
        # Of the process's other variables, a record has only those that bear on the tests.
        return (found or run.record.test_env.get(name, wanted)) == wanted
    if setting.kind.is_path:
        tail = os.path.normpath(wanted).lstrip("./~")
        return not tail or found.endswith(f"/{tail}")
    return normalized(name, found or setting.default) == normalized(name, masked(name, wanted))
