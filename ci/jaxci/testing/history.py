"""What earlier runs on this machine have shown: how long tests take, and which ones failed."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from jaxci.results.cases import Case
from jaxci.system import files
from jaxci.system.errors import SettingsError

_REMEMBERED_SELECTIONS = 200
_EARLY_AT_MOST = 200
# A test that is quicker than this cannot keep one worker busy long after the others.
_LONG_SECONDS = 0.5


class History(msgspec.Struct):
    durations: dict[str, float] = {}
    failed: set[str] = set()
    failed_with_cache: set[str] = set()
    """They passed without the compilation cache, and are not given it again."""
    selections: dict[str, float] = {}
    """The total time of the tests that a set of arguments selected."""

    def early(self, workers: int, within: Collection[str]) -> list[str]:
        """The tests to start with: the last failures, then the longest under the paths `within`."""
        prefixes = tuple(within) or ("",)
        long = [
            (-s, name)
            for name, s in self.durations.items()
            if s >= _LONG_SECONDS and name.startswith(prefixes)
        ]
        longest = [name for _, name in sorted(long)[: min(_EARLY_AT_MOST, 4 * workers)]]
        return list(dict.fromkeys([*sorted(self.failed), *longest]))

    def learn(self, results: Collection[Case], selection: str | None) -> None:
        for case in results:
            self.durations[case.id] = case.seconds
            (self.failed.add if case.is_bad else self.failed.discard)(case.id)
            if case.is_flaky and case.earlier[-1].with_cache:
                self.failed_with_cache.add(case.id)
        if selection:
            self.selections.pop(selection, None)
            self.selections[selection] = sum(case.seconds for case in results)
            self.selections = dict(list(self.selections.items())[-_REMEMBERED_SELECTIONS:])


def load(path: Path) -> History:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=History)
    return History()


def save(history: History, path: Path) -> None:
    with files.replacing(path) as partial:
        partial.write_bytes(msgspec.json.encode(history))


def read_shared(path: Path) -> dict[str, float]:
    """The durations that shards are cut by: a file that all their machines have."""
    try:
        return msgspec.json.decode(
            files.read_text(path, SettingsError, most=1 << 28), type=dict[str, float]
        )
    except msgspec.DecodeError as error:
        hint = 'It holds {"node id": seconds, ...}. `-- --save-durations` writes it.'
        raise SettingsError(f"{path} is not a file of durations: {error}", hint=hint) from None


def write_shared(path: Path, durations: Mapping[str, float]) -> None:
    """Adds to the file, a test to a line, so that it can be committed."""
    merged = {**(read_shared(path) if path.exists() else {}), **durations}
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as partial:
        partial.write_bytes(
            msgspec.json.format(msgspec.json.encode(merged, order="sorted")) + b"\n"
        )
