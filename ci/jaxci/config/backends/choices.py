"""What the settings choose in a backend's table: its variants, and the values of its `{blanks}`."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.config.settings import declared
from jaxci.config.settings.values import Settings
from jaxci.system import files
from jaxci.system.tables import Table
from . import probes

# The last date that JAX's scripts gave for their oldest supported libtpu.
_OLDEST_LIBTPU = "20250228"
_LIBTPU_PAGE = "https://storage.googleapis.com/jax-releases/libtpu_releases.html"
# For each major, the ROCm of the image that is taken when no release is named.
_IMAGE_ROCM = {"6": "6.4", "7": "7.2"}
# From this release on, AMD builds ROCm with TheRock, and its libraries bring their dependencies.
_THE_ROCK = (7, 9)
# Cloud TPU's name for each generation, and how many of the things that it counts a chip has.
_ACCELERATOR_TYPES = {"v5e": ("v5litepod", 1), "v6e": ("v6e", 1)}


@dataclass(frozen=True)
class Choice:
    values: Mapping[str, str] = field(default_factory=dict)
    variants: Sequence[str] = ()
    changes: Table = field(default_factory=dict)


def tpu(settings: Settings, job: str) -> Choice:
    version = settings[declared.LIBTPU_VERSION]
    if version in ("pinned", "pypi_latest"):
        variants = ["pinned"]
    elif version == "nightly":
        variants = ["nightly"]
    elif version == "oldest_supported_libtpu":
        variants = ["exact", "oldest"]
        version = f"0.1.dev{settings.environ.get('LIBTPU_OLDEST_VERSION_DATE') or _OLDEST_LIBTPU}"
    else:
        variants = ["exact"]
    variants.append("full" if settings[declared.RUN_FULL_TPU_TEST_SUITE] else "short")
    # Until 2025, nightlies were a package of their own.
    package = "libtpu-nightly" if version.startswith("0.1.dev") else "libtpu"
    index = settings[declared.LIBTPU_INDEX]
    if version == "nightly" or package != "libtpu":
        index = index or _LIBTPU_PAGE
    topology = settings[declared.TPU_TOPOLOGY]
    generation, _, shape = topology.partition(":")
    family, per_chip = _ACCELERATOR_TYPES.get(generation, (generation, 2))
    accelerator = f"{family}-{per_chip * math.prod(map(int, shape.split('x')))}"
    values = {"package": package, "version": version, "index": index, "topology": topology}
    cores = settings[declared.TPU_CORES]
    changes = {"min-devices": cores, "workers": {"count": cores}} if cores else {}
    return Choice(values | {"accelerator": accelerator}, variants, changes)


def cuda(settings: Settings, job: str) -> Choice:
    major = settings[declared.CUDA_VERSION].partition(".")[0]
    from_pip = settings[declared.CUDA_LIBRARIES] == "pip"
    compiler = "nvidia-cuda-nvcc-cu12" if major == "12" else f"nvidia-cuda-nvcc=={major}.*"
    origins = (settings[s] for s in (declared.PLUGIN_FROM, declared.JAXLIB_FROM, declared.JAX_FROM))
    # An installed plugin has a compiler of its own version with it.
    is_installed = next((origin for origin in origins if origin != "auto"), "") == "installed"
    return Choice(
        {
            "major": major,
            "extra": "[with-cuda]" if from_pip and job != "check" else "",
            "local": "" if from_pip else "-local",
            "compiler": "" if is_installed else compiler,
            "target": settings[declared.CUDA_TARGET],
            "index": settings[declared.PLUGIN_INDEX],
        }
    )


def rocm(settings: Settings, job: str) -> Choice:
    version = settings[declared.ROCM_VERSION]
    values = {
        "runtime": "",
        "sysdeps": "rocm_sysdeps_*",
        "target": settings[declared.ROCM_TARGET],
        "index": settings[declared.PLUGIN_INDEX],
    }
    variants = []
    if settings[declared.ROCM_LIBRARIES] == "pip":
        variants.append("present")
        extra = _rocm_extras(settings, job)
        values |= {"extra": extra, "libraries": "", "image": "python:{python}-bookworm"}
    else:
        of_image = _IMAGE_ROCM.get(version, version)
        values |= {"extra": "", "libraries": "lib", "image": _rocm_image(of_image)}
        if installed := _installed_rocm(settings):
            variants.append("present")
            version = installed
        if job == "images":
            version = of_image
        # A major alone does not say which release the plugin must fit.
        if "." in version:
            values["runtime"] = f"ROCm {version}"
            if _release(version) < _THE_ROCK:
                values["sysdeps"] = ""
    if settings[declared.RBE]:
        variants.append("rbe")
    major = version.partition(".")[0]
    # Every ROCm 6 uses the wheels that were named for 6.0.
    values["major"] = "60" if major == "6" else major
    return Choice(values, variants)


def _installed_rocm(settings: Settings) -> str:
    """Its version, unless the settings ask for another."""
    home = settings.environ.get("ROCM_PATH") or settings[declared.DEVICE_ROOT] / "opt/rocm"
    found = re.match(r"\d+(\.\d+)*", files.read_or_empty(Path(home, ".info/version")))
    if not found:
        return ""
    is_asked_for = f"{found[0]}.".startswith(f"{settings[declared.ROCM_VERSION]}.")
    return found[0] if is_asked_for or not settings.is_set(declared.ROCM_VERSION) else ""


def _rocm_extras(settings: Settings, job: str) -> str:
    """ROCm's libraries, with the kernels for the GPUs that the cell uses or compiles for."""
    kinds = {device.kind for device in probes.amd(settings[declared.DEVICE_ROOT]).devices}
    if job == "check":
        kinds = {settings[declared.ROCM_TARGET]}
    if job == "images" or not kinds or not all(re.fullmatch(r"gfx\w+", kind) for kind in kinds):
        kinds = {"all"}
    return f"[with-rocm,{','.join(f'device-{kind}' for kind in sorted(kinds))}]>=0.12.1"


def _rocm_image(version: str) -> str:
    release = _release(version)
    if release < _THE_ROCK:
        tag = version.removesuffix(".0") if len(release) > 2 else version
        return f"rocm/dev-ubuntu-24.04:{tag}-complete"
    tag = "{}.{}".format(*release) if release[0] == _THE_ROCK[0] else "latest"
    return f"ghcr.io/rocm/jax-base-ubu24.therock-{tag}:latest"


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def xpu(settings: Settings, job: str) -> Choice:
    is_composite = settings.environ.get("ZE_FLAT_DEVICE_HIERARCHY") == "COMPOSITE"
    return Choice(
        {
            "extra": "[with-oneapi]" if settings[declared.ONEAPI_LIBRARIES] == "pip" else "",
            "target": settings[declared.XPU_TARGET],
            "index": settings[declared.PLUGIN_INDEX],
        },
        ["composite"] if is_composite else [],
    )
