"""Finds devices from what the kernel shows, with no vendor tool. `root` is normally `/`."""

import errno
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.system import files

_GOOGLE, _INTEL = "0x1ae0", "0x8086"
# Google's vendor id is also on its network cards and disks.
_TPU_CHIPS = {
    "0x0027": "v3",
    "0x005e": "v4",
    "0x0062": "v5p",
    "0x0063": "v5e",
    "0x006f": "v6e",
    "0x0076": "7x",
    "0x007c": "8t",
    "0x0083": "8i",
}
_INTEGRATED_GRAPHICS = "0000:00:02.0"


@dataclass(frozen=True)
class Device:
    identity: str
    """The same for every process and container of the host."""
    kind: str = ""
    memory: int = 0
    uuid: str = ""
    """What a device list can have in place of its number."""
    parts: tuple[str, ...] = ()
    """The identities of the tiles that it is made of."""
    within: tuple[str, ...] = ()
    """For a slice, the identities of the GPUs that it can be a part of."""


@dataclass(frozen=True)
class ProbeResult:
    devices: Sequence[Device] = ()
    """In the order of the vendor's device numbers."""
    lacking: str = ""
    """What was looked for, where there are none."""
    counted: bool = True
    """False where only JAX can tell how many there are."""
    obvious: bool = True
    """Whether a bare `nox` should take it to be the machine's backend."""
    driver: str = ""


def amd(root: Path) -> ProbeResult:
    if not (root / "dev/kfd").exists():
        return _under_wsl(root, "/dev/kfd", vendors_file="opt/rocm")
    nodes = "sys/class/kfd/kfd/topology/nodes"
    render_nodes = root / "dev/dri"
    devices = []
    for node in _in_order((root / nodes).glob("*")):
        facts = _properties(node / "properties")
        if not facts.get("simd_count"):
            continue
        minor = facts.get("drm_render_minor")
        # A container or a Slurm job sees every GPU here, and can open its own render nodes only.
        if minor and render_nodes.exists() and not is_usable(render_nodes / f"renderD{minor}"):
            continue
        banks = [_properties(path) for path in node.glob("mem_banks/*/properties")]
        memory = max((bank.get("size_in_bytes", 0) for bank in banks), default=0)
        kind = _gfx(facts.get("gfx_target_version", 0))
        uuid = f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else ""
        devices.append(Device(f"kfd{node.name}", kind, memory, uuid))
    lacking = f"/{nodes} has no node with simd_count > 0 and a usable render node in /dev/dri"
    return ProbeResult(devices, lacking, driver=_driver(root, "amdgpu"))


def nvidia(root: Path) -> ProbeResult:
    if not (root / "dev/nvidiactl").exists():
        return _under_wsl(root, "/dev/nvidiactl", vendors_file="usr/lib/wsl/lib/libcuda.so.1")
    driver = _driver(root, "nvidia")
    nodes = _in_order(root.glob("dev/nvidia[0-9]*"))
    if not nodes:
        # Some sandboxes pass on the control device alone.
        return ProbeResult([Device("nvidia")], counted=False, driver=driver)
    # CUDA numbers like GPUs by their PCI address, which need not be the order of their files.
    uuids = {}
    for path in sorted(root.glob("proc/driver/nvidia/gpus/*/information")):
        facts = dict(re.findall(r"(?m)^([^:\n]+):\s*(.*)$", _read(path)))
        uuids[f"nvidia{facts.get('Device Minor')}"] = facts.get("GPU UUID", "")
    usable = [node.name for node in nodes if is_usable(node)]
    names = dict.fromkeys([*(name for name in uuids if name in usable), *usable])
    devices = [Device(name, uuid=uuids.get(name, "")) for name in names]
    return ProbeResult(devices, "this process may open no /dev/nvidiaN", driver=driver)


def tpu(root: Path) -> ProbeResult:
    devices = []
    for card in sorted(root.glob("sys/bus/pci/devices/*.0")):
        if _read(card / "vendor") == _GOOGLE and (chip := _TPU_CHIPS.get(_read(card / "device"))):
            devices.append(Device(f"tpu{card.name}", f"TPU {chip}"))
    return ProbeResult(devices, f"/sys/bus/pci/devices has no TPU chip (vendor {_GOOGLE})")


def intel(root: Path) -> ProbeResult:
    """Each tile of a card is a device, as Level Zero has it by default."""
    found = intel_cards(root)
    tiles = [Device(tile) for card in found.devices for tile in card.parts or [card.identity]]
    return replace(found, devices=tiles)


def intel_cards(root: Path) -> ProbeResult:
    cards = [
        (node / "device").resolve()
        for node in _in_order(root.glob("sys/class/drm/renderD*"))
        if _read(node / "device/vendor") == _INTEL and is_usable(root / "dev/dri" / node.name)
    ]
    discrete = [card for card in cards if card.name != _INTEGRATED_GRAPHICS]
    devices = []
    for card in discrete or cards:
        # As the xe driver shows them, or i915. Integrated graphics have a second GT for media.
        tiles = [*card.glob("tile[0-9]*")] or [*card.glob("drm/card*/gt/gt[0-9]*")]
        count = len(tiles) if discrete and len(tiles) > 1 else 0
        parts = tuple(f"intel-{card.name}-tile{number}" for number in range(count))
        devices.append(Device(f"intel-{card.name}", parts=parts))
    lacking = f"/dev/dri has no usable render node of vendor {_INTEL}"
    links = [card / "driver" for card in discrete or cards if (card / "driver").exists()]
    driver = _driver(root, links[0].resolve().name) if links else ""
    # Nearly every laptop has Intel graphics, and its owner means the CPU.
    return ProbeResult(devices, lacking, obvious=bool(discrete), driver=driver)


def by_files(root: Path, patterns: Sequence[str]) -> ProbeResult:
    paths = _in_order(path for pattern in patterns for path in root.glob(pattern.lstrip("/")))
    devices = [Device("-".join(path.relative_to(root).parts)) for path in paths]
    return ProbeResult(devices, f"nothing matches {' or '.join(patterns)}")


def _under_wsl(root: Path, missing: str, vendors_file: str) -> ProbeResult:
    """Where a vendor's own device is missing. Windows lends every vendor's GPUs through one."""
    if not (root / "dev/dxg").exists():
        return ProbeResult(lacking=f"{missing} does not exist")
    return ProbeResult([Device("dxg")], counted=False, obvious=(root / vendors_file).exists())


def is_usable(node: Path) -> bool:
    """Not where a cgroup denies it, which is how Slurm confines a job. Drivers number the rest.

    A node that only its group may open counts: a container is given that group.
    """
    try:
        if not os.access(node, os.R_OK | os.W_OK):
            os.close(os.open(node, os.O_RDWR))
    except OSError as error:
        return error.errno == errno.EACCES
    return True


def _driver(root: Path, module: str) -> str:
    """A module that comes with the kernel has no version of its own."""
    folder = root / "sys/module" / module
    return f"{module} {_read(folder / 'version')}".strip() if folder.is_dir() else ""


def _gfx(version: int) -> str:
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else ""


def _in_order(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: ([*map(int, re.findall(r"\d+", path.name))], path))


def _read(path: Path) -> str:
    return files.read_or_empty(path).strip()


def _properties(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(?m)^(\w+) (\d+)$", _read(path))}
