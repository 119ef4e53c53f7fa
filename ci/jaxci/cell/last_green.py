"""Keeps each session's last green record, which a later red run is compared with."""

import shlex
from contextlib import suppress
from pathlib import Path

from jaxci.config import Settings, declared
from jaxci.results import record as records
from jaxci.results.record import Record
from jaxci.results.recorder import CHANGES, RECORD
from jaxci.system import Cache, Journal, RecordError, console, files

_KIND = "last-green"
_NAMED = 4


def after(record: Record, home: Path, settings: Settings) -> None:
    """Keeps a green record. For a red one, offers `bisect` if packages have changed since."""
    folder = settings[declared.ARTIFACTS_DIR] / record.session
    if record.outcome == "passed":
        with suppress(OSError), Cache(settings[declared.CACHE_DIR], Journal()) as cache:
            kept = cache.folder(_KIND, [home, record.session])
            for name in (CHANGES, RECORD):
                if (folder / name).exists():
                    files.write(kept / name, (folder / name).read_bytes())
    elif record.outcome != "interrupted" and (found := find(home, record.session, settings)):
        _offer(record, found[0], folder / RECORD)


def find(home: Path, session: str, settings: Settings) -> tuple[Record, Path] | None:
    cache = Cache(settings[declared.CACHE_DIR], Journal(dry_run=True))
    folder = cache.folder(_KIND, [home, session])
    with suppress(RecordError):
        return records.read(folder / RECORD), folder
    return None


def _offer(red: Record, green: Record, path: Path) -> None:
    built = {wheel.name for wheel in red.wheels if wheel.origin in ("source", "prebuilt")}
    old = green.build_packages | green.packages
    new = red.build_packages | red.packages
    names = [name for name in (old.keys() & new.keys()) - built if old[name] != new[name]]
    if not names:
        return
    names.sort(key=lambda name: (not name.startswith("jax"), name))
    listed = ", ".join(f"{name} from {old[name]} to {new[name]}" for name in names[:_NAMED])
    if len(names) > _NAMED:
        listed += f" and {len(names) - _NAMED} more"
    console.say(f"changed: {listed}, since the last green run")
    command = console.as_typed("nox -s bisect -- ") + shlex.quote(console.short_path(path))
    console.say(f"bisect:  {command}")
