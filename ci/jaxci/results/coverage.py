"""The lines and branches that a run covered. Runs are combined with no need of their sources."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from jaxci.system import RecordError, files, tables

SCHEMA = 1
_LARGEST = 256 << 20


class FileCoverage(Struct):
    """Under the names that they have in coverage.py's JSON report."""

    executed_lines: set[int] = set()
    missing_lines: set[int] = set()
    executed_branches: set[tuple[int, int]] = set()
    missing_branches: set[tuple[int, int]] = set()

    @property
    def covered(self) -> int:
        return len(self.executed_lines) + len(self.executed_branches)

    @property
    def total(self) -> int:
        return self.covered + len(self.missing_lines) + len(self.missing_branches)


class Coverage(Struct):
    files: dict[str, FileCoverage]
    """By their paths in the project."""
    schema: int = SCHEMA


class _Measured(FileCoverage):
    excluded_lines: set[int] = set()


class _Report(Struct):
    files: dict[str, _Measured]


def of_report(content: bytes, folder: Path, root: Path) -> Coverage:
    """The files of the project at `root`, from a report that coverage.py has made in `folder`."""
    found = {}
    for name, each in msgspec.json.decode(content, type=_Report).files.items():
        if (path := Path(os.path.normpath(folder / name))).is_relative_to(root):
            lines = each.executed_lines - each.excluded_lines
            found[str(path.relative_to(root))] = FileCoverage(
                lines, each.missing_lines, each.executed_branches, each.missing_branches
            )
    return Coverage(found)


def combined(parts: Iterable[Coverage | None]) -> Coverage | None:
    """What any of them has covered. None if none has a file."""
    merged: dict[str, FileCoverage] = {}
    for each in filter(None, parts):
        for name, part in each.files.items():
            whole = merged.setdefault(name, FileCoverage())
            whole.executed_lines |= part.executed_lines
            whole.executed_branches |= part.executed_branches
            whole.missing_lines = (whole.missing_lines | part.missing_lines) - whole.executed_lines
            branches = whole.missing_branches | part.missing_branches
            whole.missing_branches = branches - whole.executed_branches
    return Coverage(dict(sorted(merged.items()))) if merged else None


def write(coverage: Coverage, path: Path) -> None:
    files.write(path, msgspec.json.encode(coverage, order="sorted"))


def read(path: Path) -> Coverage:
    try:
        content = msgspec.json.decode(files.read_text(path, RecordError, _LARGEST))
        tables.require_schema(content, SCHEMA, path, RecordError)
        return msgspec.convert(content, Coverage)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RecordError(f"{path.name} holds no coverage: {error}") from None
