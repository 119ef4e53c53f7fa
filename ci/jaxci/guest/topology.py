"""Devices that JAX can compile for, though they are not there."""

from __future__ import annotations

import sysconfig
from pathlib import Path
from typing import Any

# One host with two GPUs, so that a sharded program has collectives.
_GPU_TOPOLOGY = "1x1x2"


def find_library(pattern: str) -> Path:
    for library in sorted(Path(sysconfig.get_path("platlib")).glob(pattern)):
        return library
    raise FileNotFoundError(pattern)


def devices_of(target: dict[str, str]) -> list[Any]:
    import jax
    from jax._src import xla_bridge
    from jax.experimental import topologies

    platform = target["platform"]
    # This also has JAX register its plugins.
    hosts = jax.devices("cpu")
    if platform == "cpu":
        return list(hosts)
    options = (
        {"target_config": target["config"], "topology": _GPU_TOPOLOGY} if target["config"] else {}
    )
    try:
        described = topologies.get_topology_desc(target["name"], platform, **options)
    except NotImplementedError:
        if not target["library"]:
            raise
        # Some plugins decline to register themselves where they see no device.
        xla_bridge.register_plugin(platform, library_path=str(find_library(target["library"])))
        described = topologies.get_topology_desc(target["name"], platform, **options)
    return list(described.devices)
