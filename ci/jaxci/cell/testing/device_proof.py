"""Proves, before pytest, that JAX computes correctly on the backend's devices."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from jaxci import guest
from jaxci.cell.context import Context
from jaxci.cell.venvs.environments import Venv
from jaxci.config import Backend, declared
from jaxci.guest.protocol import Expected, ProofReport
from jaxci.results.record import DeviceRecord
from jaxci.system import Command, DeviceError, Runner, console
from . import device_locks
from .guest_files import PACKAGE

T = TypeVar("T")

_TIMEOUT_SECONDS = 600


def expectation(backend: Backend, platform: str) -> Expected:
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
    reports = reports_in(finished.stdout, kind)
    if finished.status or not reports:
        raise DeviceError(
            f"JAX ended while it was starting ({finished.ending})", output=finished.tail
        )
    return reports[-1], finished.tail


def reports_in(output: str, kind: type[T]) -> list[T]:
    lines = (line for line in output.splitlines() if line.startswith(guest.REPORT))
    return [msgspec.json.decode(line.removeprefix(guest.REPORT), type=kind) for line in lines]


def prove(
    backend: Backend, venv: Venv, env: Mapping[str, str | None], context: Context
) -> list[DeviceRecord]:
    expected = json.dumps(expectation(backend, backend.platform))
    try:
        proof, tail = ask("proof", expected, ProofReport, venv, env, context.runner)
        if proof and proof.problem:
            reasons = "".join(f"\n         JAX logged: {reason}" for reason in proof.reasons)
            raise DeviceError(proof.problem + reasons, output="" if reasons else tail)
    except DeviceError as error:
        if backend.busy_message and re.search(backend.busy_message, error.message + error.output):
            root = context.settings[declared.DEVICE_ROOT]
            error.hint = device_locks.explain_busy(root / backend.lock_file.lstrip("/"))
        raise
    return [DeviceRecord(**device) for device in proof.devices] if proof else []


def claim(devices: str) -> str:
    return f"a matmul and a Cholesky are right on {devices}"


def in_words(devices: Sequence[DeviceRecord]) -> str:
    kinds = Counter(d.kind + (f" ({console.size(d.memory)})" if d.memory else "") for d in devices)
    return ", ".join(f"{count} × {kind}" for kind, count in kinds.items())
