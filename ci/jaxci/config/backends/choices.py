"""What the settings choose in a backend's table: its variants, and the values of its `{blanks}`."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.config.settings import declared
from jaxci.config.settings.values import Settings
from jaxci.system import SettingsError
from jaxci.system.tables import Table

# The last date that JAX's scripts gave for their oldest supported libtpu.
_OLDEST_LIBTPU = "20250228"
# Cloud TPU's name for each generation, and how many of the things that it counts a chip has.
_ACCELERATOR_TYPES = {"v5e": ("v5litepod", 1), "v6e": ("v6e", 1)}


@dataclass(frozen=True)
class Choice:
    values: Mapping[str, str] = field(default_factory=dict)
    variants: Sequence[str] = ()
    changes: Table = field(default_factory=dict)


def tpu(settings: Settings, job: str) -> Choice:
    channel, index = settings[declared.LIBTPU_VERSION], settings[declared.LIBTPU_INDEX]
    variants = {
        "pinned": ["pinned"],
        "pypi_latest": ["pinned"],
        "nightly": ["nightly"],
        "oldest_supported_libtpu": ["exact", "oldest"],
    }.get(channel, ["exact"])
    if "oldest" in variants:
        channel = f"0.1.dev{settings.environ.get('LIBTPU_OLDEST_VERSION_DATE') or _OLDEST_LIBTPU}"
    # Until 2025, nightlies were a package of their own.
    package = "libtpu-nightly" if channel.startswith("0.1.dev") else "libtpu"
    if not index and (channel == "nightly" or package != "libtpu"):
        raise SettingsError(
            f"{settings.describe(declared.LIBTPU_VERSION)} needs JAXCI_LIBTPU_INDEX",
            hint="Set it to the page of libtpu releases that JAX's installation guide gives.",
        )
    variants.append("full" if settings[declared.RUN_FULL_TPU_TEST_SUITE] else "short")
    topology = settings[declared.TPU_TOPOLOGY]
    generation, _, shape = topology.partition(":")
    family, per_chip = _ACCELERATOR_TYPES.get(generation, (generation, 2))
    accelerator = f"{family}-{per_chip * math.prod(map(int, shape.split('x')))}"
    values = {"package": package, "version": channel, "index": index, "topology": topology}
    cores = settings[declared.TPU_CORES]
    changes = {"min-devices": cores, "workers": {"count": cores}} if cores else {}
    return Choice(values | {"accelerator": accelerator}, variants, changes)


def cuda(settings: Settings, job: str) -> Choice:
    major = settings[declared.CUDA_VERSION].partition(".")[0]
    from_pip = settings[declared.CUDA_LIBRARIES] == "pip" and job != "check"
    compiler = "nvidia-cuda-nvcc-cu12" if major == "12" else f"nvidia-cuda-nvcc=={major}.*"
    origins = (settings[s] for s in (declared.PLUGIN_FROM, declared.JAXLIB_FROM, declared.JAX_FROM))
    # An installed plugin has a compiler of its own version with it.
    is_installed = next((origin for origin in origins if origin != "auto"), "") == "installed"
    return Choice(
        {
            "major": major,
            "extra": "[with-cuda]" if from_pip else "",
            "compiler": "" if is_installed else compiler,
            "target": settings[declared.CUDA_TARGET],
            "index": settings[declared.PLUGIN_INDEX],
        }
    )


def rocm(settings: Settings, job: str) -> Choice:
    version = settings[declared.ROCM_VERSION]
    if not settings.is_set(declared.ROCM_VERSION):
        home = settings.environ.get("ROCM_PATH") or settings[declared.DEVICE_ROOT] / "opt/rocm"
        with suppress(OSError):
            installed = re.match(r"\d+", Path(home, ".info/version").read_text(errors="replace"))
            version = installed[0] if installed else version
    major = version.partition(".")[0]
    return Choice(
        {
            # Every ROCm 6 uses the wheels that were named for 6.0.
            "major": "60" if major == "6" else major,
            "target": settings[declared.ROCM_TARGET],
            "index": settings[declared.PLUGIN_INDEX],
        }
    )


def xpu(settings: Settings, job: str) -> Choice:
    return Choice(
        {
            "extra": "[with-oneapi]" if settings[declared.ONEAPI_LIBRARIES] == "pip" else "",
            "target": settings[declared.XPU_TARGET],
            "index": settings[declared.PLUGIN_INDEX],
        }
    )
