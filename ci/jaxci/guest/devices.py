"""Asks JAX what it computes on, and says how that differs from what the session's name promises."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from typing import Any


def has_started() -> bool:
    """Whether JAX has chosen its backend in this process. Asking does not make it choose."""
    return getattr(sys.modules.get("jax._src.xla_bridge"), "_default_backend", None) is not None


def describe() -> list[dict[str, Any]]:
    import jax

    return [
        {
            "platform": device.platform,
            "kind": device.device_kind,
            "platform_version": device.client.platform_version,
            "memory": _memory(device),
        }
        for device in jax.local_devices()
    ]


def mismatch(expected: dict[str, str]) -> str:
    """Empty when JAX's default devices are the backend's."""
    import jax

    chosen = getattr(jax.config, "jax_default_device", None)
    device = jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen
    device = device or jax.local_devices()[0]
    version = " ".join(device.client.platform_version.split())
    found = f"{device.device_kind} ({version})"
    # Any client can be registered under any name, so only what it says of itself counts.
    is_cpu = device.device_kind.lower() == "cpu"
    if expected["platform"] == "cpu":
        fits = is_cpu
    else:
        fits = not is_cpu and bool(re.search(expected["vendor"], found, re.IGNORECASE))
    if fits and device in jax.local_devices(backend=expected["platform"]):
        return ""
    return f"expected {expected['platform']}, and JAX computes on {found}"


def _memory(device: Any) -> int:
    with suppress(Exception):
        return int(device.memory_stats()["bytes_limit"])
    return 0
