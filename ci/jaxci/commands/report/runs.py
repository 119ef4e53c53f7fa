"""What a record says was asked of its run, which tells the runs of one thing from others."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from jaxci.config import declared
from jaxci.results.record import Record
from jaxci.system import files

Shard = tuple[int, int]
Item = TypeVar("Item")
Key = TypeVar("Key")

# These change with the machine or the job, and not what is tested.
_INCIDENTAL_SETTING = re.compile(
    r"JAXCI_(LEG|SHARD|WORKERS|PYTHON|ENV_FILES|(CACHE|MEMORY)_LIMIT|DOCKER_ARGS|SHELL"
    r"|(HALT|SLURM|PUBLISH).*)"
)
_INCIDENTAL_OPTION = re.compile(r"--(junit-?xml|cov-report|basetemp|html|log-file|report-log)")


@dataclass(frozen=True, eq=False)
class Run:
    record: Record
    path: Path | None = None
    """None for a run that left no readable record. `record` then has what is known of it."""

    def setting(self, name: str) -> str:
        return self.record.settings.get(name, {}).get("value", "")

    @property
    def given_name(self) -> str:
        return self.setting(declared.LEG.name)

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
        args = self.record.pytest_args
        if folder := self.setting(declared.TEST_DIR.name):
            args = [*args, f"in {folder}"]
        home = self.record.project.get("folder")
        return tuple(arg.replace(f"{home}/", "") if home else arg for arg in without_outputs(args))

    @cached_property
    def variant(self) -> dict[str, str]:
        """What was asked of it, which the shards of one whole have in common."""
        asked = {}
        for name, setting in declared.SETTINGS.items():
            is_ignored = (
                setting.kind.is_path or setting.secret or _INCIDENTAL_SETTING.fullmatch(name)
            )
            if name in self.record.settings and not is_ignored:
                asked[name] = normalized(name, self.setting(name))
        return asked | {
            "session": self.record.session,
            "architecture": self.record.host.get("machine", ""),
            "pytest's arguments": repr(self.selection),
        }

    @cached_property
    def variant_key(self) -> str:
        return files.digest(self.variant)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def without_outputs(args: Sequence[str]) -> list[str]:
    """Pytest's arguments, less those that only say where to write."""
    return [
        arg
        for before, arg in pairwise(["", *args])
        if not (_INCIDENTAL_OPTION.match(arg) or _INCIDENTAL_OPTION.fullmatch(before))
    ]


def parse_shard(text: str) -> Shard | None:
    with suppress(ValueError):
        return declared.SHARD.kind.parse(text)
    return None


def normalized(name: str, value: str) -> str:
    """The same text for every way to write a setting's value, such as `1` and `true`."""
    with suppress(KeyError, ValueError):
        return repr(declared.SETTINGS[name].kind.parse(value.strip()))
    return value
