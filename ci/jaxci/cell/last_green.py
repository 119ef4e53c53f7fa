"""Keeps each session's last green record, which a later red run is compared with."""

import shlex
from contextlib import suppress
from pathlib import Path

from jaxci.config import Settings, declared
from jaxci.results import record as records, tracebacks
from jaxci.results.record import Record
from jaxci.results.recorder import CHANGES, RECORD
from jaxci.system import Cache, Journal, RecordError, console, files

_KIND = "last-green"
_NAMED = 4


def after(record: Record, home: Path, settings: Settings) -> None:
    """Keeps a green record. For a red one, offers `bisect` if a package may be the cause."""
    folder = settings[declared.ARTIFACTS_DIR] / record.session
    if record.outcome == "passed":
        with suppress(OSError), Cache(settings[declared.CACHE_DIR], Journal()) as cache:
            kept = cache.folder(_KIND, [home, record.session])
            for name in (CHANGES, RECORD):
                if (folder / name).exists():
                    files.write(kept / name, (folder / name).read_bytes())
    elif record.outcome != "interrupted":
        found = find(home, record.session, settings)
        if reason := _changes(record, found[0]) if found else _broken_import(record):
            console.say(reason)
            path = shlex.quote(console.short_path(folder / RECORD))
            console.say(f"bisect:  {console.as_typed('nox -s bisect -- ')}{path}")


def find(home: Path, session: str, settings: Settings) -> tuple[Record, Path] | None:
    cache = Cache(settings[declared.CACHE_DIR], Journal(dry_run=True))
    folder = cache.folder(_KIND, [home, session])
    with suppress(RecordError):
        return records.read(folder / RECORD), folder
    return None


def _broken_import(red: Record) -> str:
    if not tracebacks.import_fails_in_a_dependency(red):
        return ""
    return "note:    an import fails inside a dependency, so a new release may be the cause"


def _changes(red: Record, green: Record) -> str:
    built = {wheel.name for wheel in red.wheels if wheel.origin in ("source", "prebuilt")}
    old = green.build_packages | green.packages
    new = red.build_packages | red.packages
    names = [name for name in (old.keys() & new.keys()) - built if old[name] != new[name]]
    if not names:
        return ""
    names.sort(key=lambda name: (not name.startswith("jax"), name))
    listed = ", ".join(f"{name} from {old[name]} to {new[name]}" for name in names[:_NAMED])
    if len(names) > _NAMED:
        listed += f" and {len(names) - _NAMED} more"
    return f"changed: {listed}, since the last green run"
