"""Finds devices from what the kernel shows, with no vendor tool. `root` is normally `/`."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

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
_WSL_LIBRARIES = "usr/lib/wsl/lib"


@dataclass(frozen=True)
class Device:
    identity: str
    """The same for every process and container of the host."""
    kind: str = ""
    memory: int = 0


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


Found = ProbeResult  # Users' own probes can have this name for it.


def amd(root: Path) -> ProbeResult:
    if not (root / "dev/kfd").exists():
        has_rocm = (root / "opt/rocm").exists()
        return _wsl(root, obvious=has_rocm) or ProbeResult(lacking="/dev/kfd does not exist")
    nodes = "sys/class/kfd/kfd/topology/nodes"
    devices = []
    for node in _in_order((root / nodes).glob("*")):
        facts = _properties(node / "properties")
        minor = facts.get("drm_render_minor")
        # A container sees every GPU in the topology, but has the render nodes of its own only.
        hidden = (
            minor
            and (root / "dev/dri").exists()
            and not (root / f"dev/dri/renderD{minor}").exists()
        )
        if facts.get("simd_count") and not hidden:
            banks = [_properties(path) for path in node.glob("mem_banks/*/properties")]
            memory = max((bank.get("size_in_bytes", 0) for bank in banks), default=0)
            devices.append(
                Device(f"kfd{node.name}", _gfx(facts.get("gfx_target_version", 0)), memory)
            )
    return ProbeResult(
        devices, f"/{nodes} has no node with simd_count > 0 and a render node in /dev/dri"
    )


def nvidia(root: Path) -> ProbeResult:
    if not (root / "dev/nvidiactl").exists():
        has_driver = (root / _WSL_LIBRARIES / "libcuda.so.1").exists()
        return _wsl(root, obvious=has_driver) or ProbeResult(
            lacking="/dev/nvidiactl does not exist"
        )
    devices = [Device(node.name) for node in _in_order(root.glob("dev/nvidia[0-9]*"))]
    # Some sandboxes pass on the control device alone.
    return ProbeResult(devices) if devices else ProbeResult([Device("nvidia")], counted=False)


def tpu(root: Path) -> ProbeResult:
    devices = [
        Device(f"tpu{card.name}", f"TPU {_TPU_CHIPS[_read(card / 'device')]}")
        for card in sorted(root.glob("sys/bus/pci/devices/*.0"))
        if _read(card / "vendor") == _GOOGLE and _read(card / "device") in _TPU_CHIPS
    ]
    return ProbeResult(devices, f"/sys/bus/pci/devices has no TPU chip (vendor {_GOOGLE})")


def intel(root: Path) -> ProbeResult:
    cards = [
        (node / "device").resolve()
        for node in _in_order(root.glob("sys/class/drm/renderD*"))
        if _read(node / "device/vendor") == _INTEL and (root / "dev/dri" / node.name).exists()
    ]
    discrete = [card for card in cards if card.name != _INTEGRATED_GRAPHICS]
    devices = [
        Device(f"intel{number}-{card.name}") for number, card in enumerate(discrete or cards)
    ]
    lacking = f"/dev/dri has no render node of vendor {_INTEL}"
    # Nearly every laptop has Intel graphics, and its owner means the CPU.
    return ProbeResult(devices, lacking, obvious=bool(discrete))


def by_files(root: Path, patterns: Sequence[str]) -> ProbeResult:
    paths = _in_order(path for pattern in patterns for path in root.glob(pattern.lstrip("/")))
    devices = [Device("-".join(path.relative_to(root).parts)) for path in paths]
    return ProbeResult(devices, f"nothing matches {' or '.join(patterns)}")


def _wsl(root: Path, *, obvious: bool) -> ProbeResult | None:
    """Windows lends every vendor's GPUs through the same file."""
    has_gpu = (root / "dev/dxg").exists()
    return ProbeResult([Device("dxg")], counted=False, obvious=obvious) if has_gpu else None


def _gfx(version: int) -> str:
    return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}" if version else ""


def _in_order(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: ([*map(int, re.findall(r"\d+", path.name))], path))


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").strip()
    return ""


def _properties(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(?m)^(\w+) (\d+)$", _read(path))}
