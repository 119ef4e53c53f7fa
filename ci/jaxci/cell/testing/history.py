"""What earlier runs on this machine have shown, none of which decides a verdict."""

from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from jaxci.results.cases import Case
from jaxci.system import SettingsError, files
from jaxci.system.redaction import redact


class History(msgspec.Struct):
    durations: dict[str, float] = {}
    """What each test will take, now that its programs are cached."""
    failed_with_cache: set[str] = set()
    """They passed without the compilation cache, and are not given it again."""

    def learn(self, results: Collection[Case], compiling: Mapping[str, float]) -> None:
        for case in results:
            if case.carried_from and case.id in self.durations:
                continue
            self.durations[case.id] = round(max(case.seconds - compiling.get(case.id, 0), 0), 4)
            if case.is_flaky and case.earlier[-1].with_cache:
                self.failed_with_cache.add(case.id)


def load(path: Path, *, fresh: bool = False) -> History:
    """With `fresh`, every test gets the compilation cache again."""
    try:
        known = msgspec.json.decode(path.read_bytes(), type=History)
    except (OSError, msgspec.DecodeError):
        return History()
    return History(known.durations) if fresh else known


def save(history: History, path: Path) -> None:
    """Without the tests whose ids hold a secret, since CI publishes the file."""
    failed = {name for name in history.failed_with_cache if not redact.finds_secret(name)}
    files.write(path, msgspec.json.encode(History(_without_secrets(history.durations), failed)))


def read_shared(path: Path) -> dict[str, float]:
    """The durations that shards are cut by: a file that all their machines have."""
    text = files.read_text(path, SettingsError, limit=1 << 28)
    try:
        return msgspec.json.decode(text, type=dict[str, float])
    except msgspec.DecodeError as error:
        hint = 'It holds {"node id": seconds, ...}. `-- --save-durations` writes it.'
        raise SettingsError(f"{path} is not a file of durations: {error}", hint=hint) from None


def write_shared(path: Path, durations: Mapping[str, float]) -> None:
    """Adds to the file, a test to a line, so that it can be committed."""
    known = read_shared(path) if path.exists() else {}
    merged = _without_secrets({**known, **durations})
    files.write(path, msgspec.json.format(msgspec.json.encode(merged, order="sorted")) + b"\n")


def _without_secrets(durations: Mapping[str, float]) -> dict[str, float]:
    """A mask could give two tests one id. A test with no duration counts as an average one."""
    # One look at them all is much quicker, and nearly always enough.
    if not redact.finds_secret("\n".join(durations)):
        return dict(durations)
    return {name: seconds for name, seconds in durations.items() if not redact.finds_secret(name)}
