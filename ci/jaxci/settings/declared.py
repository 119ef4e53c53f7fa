"""Every setting. Parsing, `nox -s settings`, docs/settings.md and redaction all come from here."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from jaxci.settings import kinds
from jaxci.settings.kinds import Kind, choice, optional

T = TypeVar("T")


@dataclass(frozen=True)
class Setting(Generic[T]):
    name: str
    kind: Kind[T]
    default: str
    help: str
    secret: bool = False

    @property
    def key(self) -> str:
        """Its name in `[tool.jaxci]`."""
        return self.name.removeprefix("JAXCI_").lower().replace("_", "-")


SETTINGS: dict[str, Setting[Any]] = {}


def _declare(
    name: str, kind: Kind[T], default: str, help: str, *, secret: bool = False
) -> Setting[T]:
    setting = SETTINGS[name] = Setting(name, kind, default, help, secret)
    return setting


# Places

PROJECT_DIR = _declare(
    "JAXCI_PROJECT_DIR",
    kinds.PATH,
    ".",
    "The project to build and test. JAX's name for it, `JAXCI_JAX_GIT_DIR`, works too.",
)
ENV_FILES = _declare(
    "JAXCI_ENV_FILES", kinds.LIST, "", "Env files to load, by name or path, before any `--env`."
)
CACHE_DIR = _declare(
    "JAXCI_CACHE_DIR",
    kinds.PATH,
    "",
    "Where wheels, venvs and resolutions are kept. Default: `jaxci` in the user's cache folder.",
)
ARTIFACTS_DIR = _declare(
    "JAXCI_ARTIFACTS_DIR",
    kinds.PATH,
    "test-artifacts",
    "Where each run leaves its record, JUnit file and log, in a folder named for the session.",
)
OUTPUT_DIR = _declare(
    "JAXCI_OUTPUT_DIR",
    kinds.PATH,
    "dist",
    "Where `build` sessions write wheels, and where `prebuilt` looks for them.",
)

# Python and packages

PYTHON = _declare(
    "JAXCI_PYTHON",
    kinds.TEXT,
    "",
    "An interpreter to try first, by name or path. It sets the version of the `test` session only.",
)
HERMETIC_PYTHON_VERSION = _declare(
    "JAXCI_HERMETIC_PYTHON_VERSION",
    optional(kinds.matching("a version such as 3.12 or 3.14t", r"3\.\d+(t|-ft|-nogil)?")),
    "",
    "The Python version of the `test` session. Other sessions have theirs in their name.",
)
INSTALLER = _declare(
    "JAXCI_INSTALLER",
    choice("auto", "uv", "virtualenv"),
    "auto",
    "What makes venvs. `auto` is uv, or virtualenv and pip where uv is missing.",
)
JAX_VERSION = _declare(
    "JAXCI_JAX_VERSION",
    optional(kinds.VERSION),
    "",
    "The JAX release, where JAX is not the project. Default: the newest with a complete set.",
)
JAX_PYPI_EXTRAS = _declare(
    "JAXCI_JAX_PYPI_EXTRAS", kinds.LIST, "", "More extras to install with `jax`, such as `k8s`."
)

# Wheels

_ORIGIN = choice("auto", "source", "release", "nightly", "prebuilt")
JAX_FROM = _declare(
    "JAXCI_JAX_FROM",
    _ORIGIN,
    "auto",
    "Where `jax` comes from. `auto` builds a JAX checkout, builds the published sdist for the "
    "bundled suite, and takes the release for other projects.",
)
JAXLIB_FROM = _declare("JAXCI_JAXLIB_FROM", _ORIGIN, "auto", "Where `jaxlib` comes from.")
PLUGIN_FROM = _declare(
    "JAXCI_PLUGIN_FROM", _ORIGIN, "auto", "Where the backend's plugin wheels come from."
)
WHEELS_FROM = _declare(
    "JAXCI_WHEELS_FROM",
    choice("source", "prebuilt"),
    "source",
    "Where the project's own wheels come from, where the project is not JAX.",
)
NIGHTLY_INDEX = _declare(
    "JAXCI_NIGHTLY_INDEX",
    kinds.TEXT,
    "",
    "The index of JAX's nightly wheels. Only the packages set to `nightly` come from it.",
)
ARTIFACT_TYPE = _declare(
    "JAXCI_ARTIFACT_TYPE",
    choice("default", "nightly", "release"),
    "default",
    "How a JAX checkout's wheels are versioned: `X.devDATE+COMMIT`, `X.devTODAY` or `X`.",
)
WHEEL_RC_VERSION = _declare(
    "JAXCI_WHEEL_RC_VERSION",
    optional(kinds.matching("a suffix such as rc0", r"rc\d+")),
    "",
    "Makes a release a release candidate.",
)

# Backends

ACCELERATOR_COUNT = _declare(
    "JAXCI_ACCELERATOR_COUNT",
    kinds.COUNT,
    "0",
    "How many GPUs or TPU chips the machine should have. With fewer, the run fails.",
)
TESTS_PER_ACCELERATOR = _declare(
    "JAXCI_TESTS_PER_ACCELERATOR",
    kinds.COUNT,
    "0",
    "Workers for each device. 0 works it out from the device's memory.",
)
PLUGIN_INDEX = _declare(
    "JAXCI_PLUGIN_INDEX",
    kinds.TEXT,
    "",
    "A vendor's index for the GPU plugin wheels. They come from it alone, and nothing else does.",
)
LIBTPU_VERSION = _declare(
    "JAXCI_LIBTPU_VERSION",
    kinds.matching(
        "pinned, nightly or a version",
        rf"pinned|nightly|pypi_latest|oldest_supported_libtpu|{kinds.VERSION_PATTERN}",
    ),
    "pinned",
    "`pinned` is what jax's `tpu` extra asks for. The older names `pypi_latest` and "
    "`oldest_supported_libtpu` work too.",
)
LIBTPU_INDEX = _declare(
    "JAXCI_LIBTPU_INDEX",
    kinds.TEXT,
    "",
    "The index or page of links for a nightly or exact libtpu. Nothing else comes from it.",
)
TPU_CORES = _declare(
    "JAXCI_TPU_CORES",
    kinds.COUNT,
    "0",
    "Workers on a TPU, each with a chip. With fewer chips, the run fails. 0 uses every chip.",
)
RUN_FULL_TPU_TEST_SUITE = _declare(
    "JAXCI_RUN_FULL_TPU_TEST_SUITE",
    kinds.SWITCH,
    "0",
    "Runs all of a JAX checkout's tests on a TPU, not the short selection.",
)
TPU_TOPOLOGY = _declare(
    "JAXCI_TPU_TOPOLOGY",
    kinds.matching("a topology such as v5e:2x4 or v5p:2x2x1", r"\w+:\d+(x\d+){1,2}"),
    "v5e:2x4",
    "What `check` compiles for on TPU.",
)
CUDA_VERSION = _declare(
    "JAXCI_CUDA_VERSION",
    kinds.matching("a version such as 12 or 13.0", r"1[2-9](\.\d+)*"),
    "12",
    "Its major chooses the CUDA plugin.",
)
CUDA_LIBRARIES = _declare(
    "JAXCI_CUDA_LIBRARIES", choice("pip", "system"), "pip", "Where CUDA's libraries come from."
)
CUDA_TARGET = _declare(
    "JAXCI_CUDA_TARGET",
    kinds.TEXT,
    "h100",
    "What `check` compiles for: `a100`, `h100`, `b200`, or a file with an XLA GPU target config.",
)
ROCM_VERSION = _declare(
    "JAXCI_ROCM_VERSION",
    kinds.matching("a version such as 7 or 7.2.0", r"\d+(\.\d+)*"),
    "7",
    "Its major chooses the ROCm plugin. Unless it is set, an installed ROCm's version is used.",
)
ROCM_TARGET = _declare(
    "JAXCI_ROCM_TARGET",
    kinds.TEXT,
    "gfx942",
    "What `check` compiles for: `gfx942`, `gfx950`, or a file.",
)
ONEAPI_LIBRARIES = _declare(
    "JAXCI_ONEAPI_LIBRARIES", choice("pip", "system"), "pip", "Where oneAPI's libraries come from."
)
XPU_TARGET = _declare(
    "JAXCI_XPU_TARGET", kinds.TEXT, "max1100", "What `check` compiles for: `max1100`, or a file."
)
DEVICE_ROOT = _declare(
    "JAXCI_DEVICE_ROOT", kinds.PATH, "/", "The folder under which `dev` and `sys` are searched."
)
DEVICE_LOCK_DIR = _declare(
    "JAXCI_DEVICE_LOCK_DIR",
    kinds.PATH,
    "/tmp/jaxci-devices",
    "Where cells take turns on a device. All jobs of a host must see the same folder.",
)

# Tests
WORKERS = _declare(
    "JAXCI_WORKERS",
    kinds.COUNT,
    "0",
    "Pytest workers. 0 takes as many as the devices, cores and memory allow.",
)
ENABLE_X64 = _declare("JAXCI_ENABLE_X64", kinds.SWITCH, "0", "Sets `JAX_ENABLE_X64` for the tests.")
TEST_TIMEOUT = _declare(
    "JAXCI_TEST_TIMEOUT",
    kinds.SECONDS,
    "1800",
    "How long one test, or the import of one test file, may take. 0 is no limit.",
)
TEST_RETRIES = _declare(
    "JAXCI_TEST_RETRIES",
    kinds.COUNT,
    "0",
    "Further tries for a test that did not pass. One that then passes is reported as flaky.",
)
MAX_CRASHES = _declare(
    "JAXCI_MAX_CRASHES",
    kinds.COUNT,
    "50",
    "Crashes and timeouts that a phase goes on after. One more ends it.",
)

ALIASES = {"JAXCI_JAX_GIT_DIR": PROJECT_DIR}
