"""The versions that a cell keeps where it can: those of its lock file, or of the replayed run."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from jaxci.cell.venvs.request import Pin
from jaxci.cell.venvs.resolver import Pins
from jaxci.config import Settings, declared
from jaxci.results import record
from jaxci.results.record import Record
from jaxci.system import RecordError
from .jax_set import JaxPackage
from .locking import Locking

_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_PIN = re.compile(r"[A-Za-z0-9][\w.-]*==\d[\w.+!-]*")


@dataclass(frozen=True)
class Preferences:
    pins: Pins = field(default_factory=dict)
    for_builds: Pins = field(default_factory=dict)
    commits: Sequence[Pin] = ()
    """Packages from git, which must be at these commits."""


def of_cell(settings: Settings, lock: Locking | None, members: Sequence[JaxPackage]) -> Preferences:
    if path := settings[declared.PINS_FROM]:
        return of_record(record.read(path))
    if lock and lock.is_followed:
        return of_lock(lock.locked.pins, members, settings[declared.JAX_VERSION])
    return Preferences()


def of_record(run: Record) -> Preferences:
    by_url = [Pin(name, "", url) for name, url in run.direct_urls.items()]
    return Preferences(
        _as_pins(run.packages, but=run.direct_urls),
        _as_pins(run.build_packages),
        [pin for pin in by_url if _COMMIT.fullmatch(pin.commit)],
    )


def of_lock(locked: Pins, members: Sequence[JaxPackage], jax_version: str | None) -> Preferences:
    """The lock's versions, less those of the JAX set that the cell's settings choose."""
    chosen = {member.name for member in members if member.origin != "release" or member.index}
    if jax_version or chosen & {"jax", "jaxlib"}:
        chosen.add("jax")
        chosen.update(member.name for member in members if member.follows_jaxlib)
    return Preferences({name: pin for name, pin in locked.items() if name not in chosen})


def _as_pins(versions: Mapping[str, str], but: Collection[str] = ()) -> Pins:
    for name, version in versions.items():
        if not _PIN.fullmatch(f"{name}=={version}"):
            raise RecordError(
                f"the record has the package {name!r} at {version!r}, which is no version"
            )
    return {name: Pin(name, version) for name, version in versions.items() if name not in but}
