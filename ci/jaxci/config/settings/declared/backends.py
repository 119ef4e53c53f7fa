"""Devices, and each vendor's versions."""

from jaxci.config.settings import kinds
from jaxci.config.settings.kinds import choice
from jaxci.config.settings.setting import declare

ACCELERATOR_COUNT = declare(
    "JAXCI_ACCELERATOR_COUNT",
    kinds.COUNT,
    "How many GPUs or TPU chips the machine should have. With fewer, the run fails.",
)
TESTS_PER_ACCELERATOR = declare(
    "JAXCI_TESTS_PER_ACCELERATOR",
    kinds.COUNT,
    "Workers for each device. 0 works it out from the device's memory.",
)
PLUGIN_INDEX = declare(
    "JAXCI_PLUGIN_INDEX",
    kinds.TEXT,
    "A vendor's index for the GPU plugin wheels. They come from it alone, and nothing else does.",
)
LIBTPU_VERSION = declare(
    "JAXCI_LIBTPU_VERSION",
    kinds.matching(
        "pinned, nightly or a version",
        rf"pinned|nightly|pypi_latest|oldest_supported_libtpu|{kinds.VERSION_PATTERN}",
    ),
    "`pinned` is what jax's `tpu` extra asks for. The older names `pypi_latest` and "
    "`oldest_supported_libtpu` work too.",
    default="pinned",
)
LIBTPU_INDEX = declare(
    "JAXCI_LIBTPU_INDEX",
    kinds.TEXT,
    "The index or page of links for a nightly or exact libtpu. Nothing else comes from it. "
    "Default: Google's page for a nightly, and your usual index for a release.",
)
TPU_CORES = declare(
    "JAXCI_TPU_CORES",
    kinds.COUNT,
    "Workers on a TPU, each with a chip. With fewer chips, the run fails. 0 uses every chip.",
)
RUN_FULL_TPU_TEST_SUITE = declare(
    "JAXCI_RUN_FULL_TPU_TEST_SUITE",
    kinds.SWITCH,
    "Runs all of a JAX checkout's tests on a TPU, not the short selection.",
)
TPU_TOPOLOGY = declare(
    "JAXCI_TPU_TOPOLOGY",
    kinds.matching("a topology such as v5e:2x4 or v5p:2x2x1", r"\w+:\d+(x\d+){1,2}"),
    "What `check` compiles for on TPU.",
    default="v5e:2x4",
)
CUDA_VERSION = declare(
    "JAXCI_CUDA_VERSION",
    kinds.matching("a version such as 12 or 13.0", r"1[2-9](\.\d+)*"),
    "Its major chooses the CUDA plugin.",
    default="12",
)
CUDA_LIBRARIES = declare(
    "JAXCI_CUDA_LIBRARIES", choice("pip", "system"), "Where CUDA's libraries come from."
)
CUDA_TARGET = declare(
    "JAXCI_CUDA_TARGET",
    kinds.TEXT,
    "What `check` compiles for: `a100`, `h100`, `b200`, or a file with an XLA GPU target config.",
    default="h100",
)
ROCM_VERSION = declare(
    "JAXCI_ROCM_VERSION",
    kinds.matching("a version such as 7 or 7.2.0", r"\d+(\.\d+)*"),
    "The ROCm that the plugin must fit. Unless it is set, an installed ROCm's version is used.",
    default="7",
)
ROCM_LIBRARIES = declare(
    "JAXCI_ROCM_LIBRARIES", choice("system", "pip"), "Where ROCm's libraries come from."
)
ROCM_TARGET = declare(
    "JAXCI_ROCM_TARGET",
    kinds.TEXT,
    "What `check` compiles for: `gfx942`, `gfx950`, or a file.",
    default="gfx942",
)
ONEAPI_LIBRARIES = declare(
    "JAXCI_ONEAPI_LIBRARIES", choice("pip", "system"), "Where oneAPI's libraries come from."
)
XPU_TARGET = declare(
    "JAXCI_XPU_TARGET",
    kinds.TEXT,
    "What `check` compiles for: `max1100`, or a file.",
    default="max1100",
)
DEVICE_ROOT = declare(
    "JAXCI_DEVICE_ROOT",
    kinds.PATH,
    "The folder under which `dev` and `sys` are searched.",
    default="/",
)
DEVICE_LOCK_DIR = declare(
    "JAXCI_DEVICE_LOCK_DIR",
    kinds.PATH,
    "Where cells take turns on a device. All jobs of a host must see the same folder.",
    default="/tmp/jaxci-devices",
)
