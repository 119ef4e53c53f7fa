"""The rows of a matrix, and the runs that meet them."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from jaxci.config import declared
from jaxci.config.settings.values import masked
from jaxci.system import RecordError, files
from .runs import Run, spelling

_HINT = '`nox -s matrix` prints one: {"include": [{"session": "test-3.12-cpu"}, ...]}.'


class ExpectedRow(msgspec.Struct, eq=False):
    session: str
    name: str | None = None
    backend: str | None = None
    settings: dict[str, str | bool | int | float | None] | None = None

    def setting(self, name: str) -> str:
        value = (self.settings or {}).get(name)
        return "" if value is None else str(value).strip()

    @property
    def leg(self) -> str:
        return self.setting(declared.LEG.name)

    def is_met_by(self, run: Run) -> bool:
        # `images` and `perf` name their records after what they ran, and so does a bare `test`.
        suite, session = run.suite_name, run.record.session
        if self.session not in (session, session.removesuffix(f"-{suite}"), run.job):
            return False
        if self.leg:
            return run.leg == self.leg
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


def unmet(rows: Sequence[ExpectedRow], runs: Sequence[Run]) -> list[ExpectedRow]:
    """The rows that no run meets. A run meets one row only."""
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
    return [row for row in candidates if row in left]


def _has(run: Run, name: str, wanted: str) -> bool:
    name = declared.ALIASES[name].name if name in declared.ALIASES else name
    setting, found = declared.SETTINGS.get(name), run.setting(name)
    if not wanted or (setting and setting.secret):
        return True
    if not setting:
        # Of the process's other variables, a record has only those that bear on the tests.
        return (found or run.record.test_env.get(name, wanted)) == wanted
    if setting.kind.is_path:
        tail = os.path.normpath(wanted).lstrip("./~")
        return not tail or found.endswith(f"/{tail}")
    return spelling(name, found or setting.default) == spelling(name, masked(name, wanted))
