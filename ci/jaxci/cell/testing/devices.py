"""The devices of a `test` or a `run`: reserves them, and proves that JAX computes on them."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from jaxci.config import declared
from jaxci.config.backends import hardware
from jaxci.results.record import Claims, DeviceRecord
from . import device_locks, device_proof
from .environment import TestEnvironment

_ALLOCATOR = "XLA_PYTHON_CLIENT_ALLOCATOR"
_DEVICES = "devices.json"


@contextmanager
def proved(tests: TestEnvironment) -> Iterator[list[DeviceRecord]]:
    """JAX's devices, once each has computed correctly. No other cell has them during the block."""
    journal = tests.context.journal
    locks = tests.context.settings[declared.DEVICE_LOCK_DIR]
    with device_locks.reserved(tests.hardware.devices, locks, journal):
        with journal.step("devices") as step:
            if tests.backend.keep_proof:
                devices, step.cached = _prove_once(tests)
            else:
                devices = _prove(tests)
            step.detail = device_proof.in_words(devices)
        yield devices


def judge(tests: TestEnvironment, devices: Sequence[DeviceRecord]) -> Claims:
    """Raises if JAX has too few, and otherwise says what the proof has shown."""
    journal = tests.context.journal
    if not journal.dry_run:
        hardware.check_count(len(devices), "JAX finds", tests.backend, tests.context.settings)
        if len(devices) < (offered := len(tests.hardware.numbers)):
            journal.note(f"JAX uses {len(devices)} of this machine's {offered} devices")
    claims = Claims([device_proof.claim(device_proof.in_words(devices))], [])
    if tests.hardware.devices and len(devices) == 1:
        claims.unproved.append("work on several devices: there is only one")
    return claims


def _prove(tests: TestEnvironment) -> list[DeviceRecord]:
    backend, venv = tests.backend, tests.installation.venv
    env = {**tests.installation.env, **tests.variables}
    devices = device_proof.prove(backend, venv, env, tests.context)
    knows_memory = any(d.memory for d in devices) or any(d.memory for d in tests.hardware.devices)
    if backend.workers.device_gib and not knows_memory and _ALLOCATOR in tests.recorded_variables:
        # Only JAX's default allocator reports the device's memory.
        return device_proof.prove(backend, venv, env | {_ALLOCATOR: None}, tests.context)
    return devices


def _prove_once(tests: TestEnvironment) -> tuple[list[DeviceRecord], bool]:
    """The devices of a proof that is kept in the cache, and whether it was there already."""
    # An edit to a pure wheel changes no device, and pytest imports it in a moment.
    wheels = tests.installation.provenance.wheels
    native = [wheel for wheel in wheels if not wheel.filename.endswith("-any.whl")]
    key = [tests.installation.venv.path, native, tests.recorded_variables, _boot()]
    entry = tests.context.cache.entry("proofs", key)
    devices: list[DeviceRecord] = []

    def make(folder: Path) -> None:
        devices.extend(_prove(tests))
        tests.context.runner.write(folder / _DEVICES, msgspec.json.encode(devices).decode())

    if not entry.ensure(make):
        return devices, False
    return msgspec.json.decode((entry.path / _DEVICES).read_bytes(), type=list[DeviceRecord]), True


def _boot() -> str:
    """Differs between machines that share a cache, and after a restart."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text() if path.exists() else platform.node()
