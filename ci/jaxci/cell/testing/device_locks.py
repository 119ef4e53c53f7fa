"""Who has a device: cells take turns on it, and a stranger that holds it is named."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jaxci.config.backends.probes import Device
from jaxci.system import Journal, files
from jaxci.system.locks import Lock


@contextmanager
def reserved(devices: Sequence[Device], folder: Path, journal: Journal) -> Iterator[None]:
    if journal.dry_run:
        devices = []
    identities = {name for device in devices for name in device.parts or [device.identity]}
    shared = {name for device in devices for name in device.within} - identities
    with ExitStack() as held:
        # In one order, so that two cells never each hold what the other waits for.
        for identity in sorted(identities | shared):
            files.make_shared_folder(folder)
            lock = held.enter_context(Lock(folder / identity))
            with suppress(PermissionError):
                (folder / identity).chmod(0o666)
            if not lock.try_acquire(shared=identity in shared):
                others = holders(folder / identity)
                others.pop(os.getpid(), None)
                holder = next(iter(others.values()), "another cell")
                journal.note(f"waiting for {identity}, which {holder} has")
                with journal.step("wait for a device"):
                    lock.acquire(journal.progress, shared=identity in shared)
        yield


def explain_busy(lock_file: Path) -> str:
    if found := holders(lock_file):
        return f"{lock_file} is held by {' and '.join(found.values())}. Let it finish, or end it."
    stale = " If so, the file is left over and can be deleted." if lock_file.exists() else ""
    return (
        f"No process that is visible from here holds {lock_file}. Check that none in another "
        f"container has the device.{stale}"
    )


def holders(path: Path) -> dict[int, str]:
    """The processes that have a lock on `path`, each in words."""
    try:
        found, listing = path.stat(), Path("/proc/locks").read_text()
    except OSError:
        return {}
    pattern = rf"^\d+: \w+ +\w+ +\w+ +(\d+) \w+:\w+:{found.st_ino} "
    return {int(pid): _describe(pid) for pid in re.findall(pattern, listing, re.MULTILINE)}


def _describe(pid: str) -> str:
    with suppress(OSError):
        # The name alone: another user's arguments could hold a secret, and this goes into logs.
        return f"process {pid} ({Path('/proc', pid, 'comm').read_text(errors='replace').strip()})"
    return f"process {pid}"
