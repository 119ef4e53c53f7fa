"""Asks JAX what it computes on, and describes devices to it that are not there."""

import re
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

from .protocol import DeviceReport, Expected, TargetSpec

# One host with two GPUs, so that a sharded program has collectives.
_GPU_TOPOLOGY = "1x1x2"


def has_started() -> bool:
    """Whether JAX has chosen its backend in this process. Asking does not make it choose."""
    return getattr(sys.modules.get("jax._src.xla_bridge"), "_default_backend", None) is not None


def describe() -> list[DeviceReport]:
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


def mismatch(expected: Expected) -> str:
    """How JAX's default device differs from the backend's. Empty if it does not."""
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


def find_library(pattern: str) -> Path:
    for library in sorted(Path(sysconfig.get_path("platlib")).glob(pattern)):
        return library
    raise FileNotFoundError(pattern)


def of_target(target: TargetSpec) -> list[Any]:
    """Devices that JAX can compile for, though they are not there."""
    import jax
    from jax._src import xla_bridge
    from jax.experimental import topologies

    platform = target["platform"]
    # This also has JAX register its plugins.
    hosts = jax.devices("cpu")
    if platform == "cpu":
        return list(hosts)
    options = {}
    if target["config"]:
        options = {"target_config": target["config"], "topology": _GPU_TOPOLOGY}
    try:
        described = topologies.get_topology_desc(target["name"], platform, **options)
    except NotImplementedError:
        if not target["library"]:
            raise
        # Some plugins decline to register themselves where they see no device.
        xla_bridge.register_plugin(platform, library_path=str(find_library(target["library"])))
        described = topologies.get_topology_desc(target["name"], platform, **options)
    return list(described.devices)
