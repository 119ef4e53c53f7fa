"""Proves, before pytest, that JAX computes correctly on the backend's devices."""

import json
import platform
import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from jaxci import guest
from jaxci.backends.model import Backend
from jaxci.results.record import DeviceRecord
from jaxci.system import console
from jaxci.system.cache import Entry
from jaxci.system.errors import DeviceError
from jaxci.system.runner import Command, Runner
from jaxci.testing import occupancy
from jaxci.testing.guest_files import PACKAGE
from jaxci.venvs.environments import Venv

T = TypeVar("T")

_TIMEOUT_SECONDS = 600
_DEVICES = "devices.json"


class Proof(msgspec.Struct):
    devices: list[DeviceRecord]
    problem: str = ""
    reasons: list[str] = []


def expectation(backend: Backend, platform: str) -> dict[str, str]:
    return {"platform": platform, "vendor": backend.vendor}


def ask(
    module: str,
    argument: str,
    kind: type[T],
    venv: Venv,
    env: Mapping[str, str | None],
    runner: Runner,
) -> tuple[T | None, str]:
    """The report of a guest module, or None in a dry run, and the end of its other output."""
    command = Command([venv.python, "-m", f"{PACKAGE}.{module}", argument], Path("/"), env)
    finished = runner.run(command, capture=True, timeout=_TIMEOUT_SECONDS, reap=True)
    if runner.dry_run:
        return None, ""
    runner.journal.log(finished.stdout)
    reports = [line for line in finished.stdout.splitlines() if line.startswith(guest.REPORT)]
    if finished.status or not reports:
        raise DeviceError(
            f"JAX ended while it was starting ({finished.ending})", output=finished.tail
        )
    return msgspec.json.decode(reports[-1].removeprefix(guest.REPORT), type=kind), finished.tail


def prove(
    backend: Backend, venv: Venv, env: Mapping[str, str | None], root: Path, runner: Runner
) -> list[DeviceRecord]:
    expected = json.dumps(expectation(backend, backend.platform))
    try:
        proof, tail = ask("proof", expected, Proof, venv, env, runner)
        if proof and proof.problem:
            reasons = "".join(f"\n         JAX logged: {reason}" for reason in proof.reasons)
            raise DeviceError(proof.problem + reasons, output="" if reasons else tail)
    except DeviceError as error:
        if backend.busy_message and re.search(backend.busy_message, error.message + error.output):
            error.hint = occupancy.explain_busy(root / backend.lock_file.lstrip("/"))
        raise
    return proof.devices if proof else []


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
    kinds = Counter(d.kind + (f" ({console.size(d.memory)})" if d.memory else "") for d in devices)
    return ", ".join(f"{count} × {kind}" for kind, count in kinds.items())
