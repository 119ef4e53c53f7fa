"""Proves, before pytest, that JAX computes correctly on the backend's devices."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import msgspec

from jaxci.backends.model import Backend
from jaxci.results.record import DeviceRecord
from jaxci.system.errors import DeviceError
from jaxci.system.runner import Command, Runner
from jaxci.testing.guest_files import PACKAGE
from jaxci.venvs.environments import Venv

_TIMEOUT_SECONDS = 600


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


def in_words(devices: list[DeviceRecord]) -> str:
    return ", ".join(f"{n} × {kind}" for kind, n in Counter(d.kind for d in devices).items())
