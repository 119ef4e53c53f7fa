"""Proves, before pytest, that JAX computes correctly on the backend's devices."""

import json
import platform
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from jaxci.backends.model import Backend
from jaxci.results.record import DeviceRecord
from jaxci.system.cache import Entry
from jaxci.system.errors import DeviceError
from jaxci.system.runner import Command, Runner
from jaxci.testing.guest_files import PACKAGE
from jaxci.venvs.environments import Venv

_TIMEOUT_SECONDS = 600
_DEVICES = "devices.json"


class Proof(msgspec.Struct):
    devices: list[DeviceRecord]
    problem: str = ""
    reasons: list[str] = []


def expectation(backend: Backend) -> dict[str, str]:
    return {"platform": backend.platform, "vendor": backend.vendor}


def prove(
    backend: Backend, venv: Venv, env: Mapping[str, str | None], runner: Runner
) -> list[DeviceRecord]:
    argv = [venv.python, "-m", f"{PACKAGE}.proof", json.dumps(expectation(backend))]
    command = Command([str(word) for word in argv], Path("/"), env)
    finished = runner.run(command, capture=True, timeout=_TIMEOUT_SECONDS, reap=True)
    if runner.dry_run:
        return []
    runner.journal.log(finished.stdout)
    finished.check(DeviceError, f"starting JAX on {backend.platform}")
    reports = [line for line in finished.stdout.splitlines() if line.startswith('{"devices"')]
    if not reports:
        raise DeviceError(f"JAX ended while starting on {backend.platform}", output=finished.tail)
    proof = msgspec.json.decode(reports[-1], type=Proof)
    if proof.problem:
        reasons = "".join(f"\n         JAX logged: {reason}" for reason in proof.reasons)
        raise DeviceError(proof.problem + reasons, output="" if reasons else finished.tail)
    return proof.devices


def prove_once(
    entry: Entry, prove: Callable[[], list[DeviceRecord]]
) -> tuple[list[DeviceRecord], bool]:
    """The devices of a proof that is kept in `entry`, and whether it was there already."""

    def make(folder: Path) -> None:
        devices = prove()
        if not entry.cache.journal.dry_run:
            (folder / _DEVICES).write_bytes(msgspec.json.encode(devices))

    cached = entry.ensure(make)
    if entry.cache.journal.dry_run and not cached:
        return [], False
    return msgspec.json.decode(
        (entry.path / _DEVICES).read_bytes(), type=list[DeviceRecord]
    ), cached


def boot() -> str:
    """Differs between machines that share a cache, and after a restart."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text() if path.exists() else platform.node()


def in_words(devices: list[DeviceRecord]) -> str:
    return ", ".join(f"{n} × {kind}" for kind, n in Counter(d.kind for d in devices).items())
