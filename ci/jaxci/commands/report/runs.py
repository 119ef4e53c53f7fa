"""Finds the records below a folder, and tells which of them are runs of the same thing."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from jaxci.config import declared
from jaxci.config.projects.project import NO_SUITE
from jaxci.results import coverage, record as records
from jaxci.results.coverage import Coverage
from jaxci.results.record import Record
from jaxci.results.recorder import COVERAGE, JUNIT, LOG, RECORD
from jaxci.system import RecordError, files
from . import suites

Shard = tuple[int, int]

# These change with the machine or the job, and not what is tested.
_INCIDENTAL_SETTING = re.compile(
    r"JAXCI_(LEG|SHARD|WORKERS|PYTHON|ENV_FILES|CACHE_LIMIT|DOCKER_ARGS|SHELL"
    r"|(HALT|SLURM|PUBLISH).*)"
)
_INCIDENTAL_OPTION = re.compile(r"--(junit-?xml|cov-report|basetemp|html|log-file|report-log)")


@dataclass(eq=False)
class Run:
    path: Path
    record: Record

    def setting(self, name: str) -> str:
        return self.record.settings.get(name, {}).get("value", "")

    @property
    def leg(self) -> str:
        return self.setting(declared.LEG.name)

    @property
    def suite_name(self) -> str:
        name = self.setting(declared.SUITE.name)
        return "" if name == NO_SUITE else name

    @property
    def job(self) -> str:
        return self.record.job or self.record.session.partition("-")[0]

    @property
    def shard(self) -> Shard | None:
        if cut := self.record.shard:
            return parse_shard(f"{cut.get('index')}/{cut.get('count')}")
        # A run that stops before pytest has only been told.
        return parse_shard(self.setting(declared.SHARD.name)) if self.job == "test" else None

    @property
    def started(self) -> datetime | None:
        with suppress(ValueError, OverflowError):
            when = datetime.fromisoformat(self.record.started)
            return when.replace(tzinfo=when.tzinfo or UTC).astimezone(UTC)
        return None

    @property
    def selection(self) -> tuple[str, ...]:
        """Its pytest arguments, without those that only say where to write."""
        args, home = self.record.pytest_args, self.record.project.get("folder")
        folder = self.setting(declared.TEST_DIR.name)
        args = [*args, f"in {folder}"] if folder else args
        return tuple(arg.replace(f"{home}/", "") if home else arg for arg in without_outputs(args))

    @cached_property
    def variant(self) -> dict[str, str]:
        """What was asked of it, which the shards of one whole have in common."""
        asked = {
            name: spelling(name, self.setting(name))
            for name, setting in declared.SETTINGS.items()
            if not (setting.kind.is_path or setting.secret or _INCIDENTAL_SETTING.fullmatch(name))
            and name in self.record.settings
        }
        return asked | {
            "session": self.record.session,
            "architecture": self.record.host.get("machine", ""),
            "pytest's arguments": repr(self.selection),
        }

    @cached_property
    def family(self) -> str:
        return files.digest(self.variant)

    @cached_property
    def suite(self) -> suites.Suite | RecordError:
        try:
            return suites.scan(self.path.with_name(JUNIT))
        except RecordError as error:
            return error

    @cached_property
    def coverage(self) -> Coverage | RecordError | None:
        path = self.path.with_name(COVERAGE)
        try:
            return coverage.read(path) if path.is_file() else None
        except RecordError as error:
            return error


@dataclass(frozen=True)
class Unreadable:
    path: Path
    reason: str


def without_outputs(args: Sequence[str]) -> list[str]:
    """Pytest's arguments, less those that only say where to write."""
    return [
        arg
        for before, arg in zip(["", *args], args, strict=False)
        if not _INCIDENTAL_OPTION.match(arg) and not _INCIDENTAL_OPTION.fullmatch(before)
    ]


def parse_shard(text: str) -> Shard | None:
    with suppress(ValueError):
        return declared.SHARD.kind.parse(text)
    return None


def spelling(name: str, value: str) -> str:
    """The same text for every way to write a setting's value, such as `1` and `true`."""
    with suppress(KeyError, ValueError):
        return repr(declared.SETTINGS[name].kind.parse(value.strip()))
    return value


def find(top: Path, leave_out: Collection[Path] = ()) -> tuple[list[Run], list[Unreadable]]:
    """Reads the records under `top`, a folder or one file. Copies of a record count once."""
    found: dict[str, Run] = {}
    unreadable: list[Unreadable] = []
    for path in [top] if top.is_file() else _walk(top, leave_out, unreadable):
        try:
            # Read first: that refuses a file which is too large to hash.
            run = Run(path, records.read(path))
            found.setdefault(_identity(path), run)
        except RecordError as error:
            reason = error.message.replace(str(path), path.name)
            unreadable.append(Unreadable(path.parent, reason))
    return list(found.values()), unreadable


def _identity(path: Path) -> str:
    return files.sha256(path) if os.access(path, os.R_OK) and path.is_file() else str(path)


def _walk(top: Path, leave_out: Collection[Path], unreadable: list[Unreadable]) -> Iterator[Path]:
    def refused(error: OSError) -> None:
        unreadable.append(Unreadable(Path(error.filename), f"cannot list it: {error.strerror}"))

    visited = {path.resolve() for path in leave_out} | {top.resolve()}
    walk = os.walk(top, onerror=refused, followlinks=True) if top.is_dir() else ()
    for folder, subfolders, names in walk:
        # The other two files show that a run was here, and that its record is lost.
        if RECORD in names or {JUNIT, LOG} <= {*names}:
            yield Path(folder, RECORD)
        places = {Path(folder, name).resolve(): name for name in sorted(subfolders)}
        subfolders[:] = [name for place, name in places.items() if place not in visited]
        visited.update(places)
