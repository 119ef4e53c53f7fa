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
CACHE_LIMIT = _declare(
    "JAXCI_CACHE_LIMIT",
    kinds.SIZE,
    "20G",
    "Past it, what was used longest ago is removed. 0 is no limit.",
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
JAXLIB_FROM = _declare(
    "JAXCI_JAXLIB_FROM",
    _ORIGIN,
    "auto",
    "Where `jaxlib` comes from. See [`auto`](bazel.md#when-jaxlib-is-built).",
)
PLUGIN_FROM = _declare(
    "JAXCI_PLUGIN_FROM",
    _ORIGIN,
    "auto",
    "Where the backend's plugin wheels come from. `auto` follows jaxlib.",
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
COMPILE_CACHE = _declare(
    "JAXCI_COMPILE_CACHE",
    kinds.SWITCH,
    "1",
    "Keeps compiled programs between runs. Never in a release.",
)
SHARD = _declare(
    "JAXCI_SHARD", optional(kinds.SHARD), "", "Runs one part of the tests, as `--shard` does."
)
DURATIONS = _declare(
    "JAXCI_DURATIONS",
    kinds.PATH,
    ".test_durations",
    "The file of durations that shards are cut by.",
)
SAVE_DURATIONS = _declare(
    "JAXCI_SAVE_DURATIONS",
    kinds.SWITCH,
    "0",
    "Adds this run's to that file, as `--save-durations` does.",
)
MAX_CRASHES = _declare(
    "JAXCI_MAX_CRASHES",
    kinds.COUNT,
    "50",
    "Crashes and timeouts that a phase goes on after. One more ends it.",
)

# Bazel

RBE = _declare(
    "JAXCI_BUILD_ARTIFACT_WITH_RBE", kinds.SWITCH, "0", "Runs Bazel's builds and tests remotely."
)
RBE_ENDPOINT = _declare(
    "JAXCI_RBE_ENDPOINT",
    optional(kinds.matching("an address such as grpcs://host:443", r"(grpcs?|https?)://[^\s@]+")),
    "",
    "A team's own executor, in place of the checkout's configs. With RBE off, its remote cache.",
)
RBE_INSTANCE = _declare("JAXCI_RBE_INSTANCE", kinds.TEXT, "", "The instance name at that endpoint.")
RBE_CA = _declare(
    "JAXCI_RBE_CA", kinds.PEM, "", "The certificate that the endpoint's own is checked against."
)
RBE_CERT = _declare(
    "JAXCI_RBE_CERT", kinds.PEM, "", "The client certificate for mutual TLS.", secret=True
)
RBE_KEY = _declare("JAXCI_RBE_KEY", kinds.PEM, "", "Its private key.", secret=True)
WRITE_TO_REMOTE_CACHE = _declare(
    "JAXCI_WRITE_TO_BAZEL_REMOTE_CACHE",
    kinds.SWITCH,
    "0",
    "Uploads what is built on this machine. Otherwise a remote cache is only read.",
)
BAZEL = _declare(
    "JAXCI_BAZEL_PATH",
    kinds.TEXT,
    "",
    "The Bazel to run. Default: `bazelisk` or `bazel` on `PATH`.",
)
BAZEL_OPTIONS = _declare(
    "JAXCI_BAZEL_OPTIONS", kinds.WORDS, "", "More options for every Bazel build and test."
)
BAZEL_OUTPUT_BASE = _declare(
    "JAXCI_BAZEL_OUTPUT_BASE",
    optional(kinds.PATH),
    "",
    "Where Bazel keeps its state. Default: in jaxci's cache.",
)
XLA_GIT_DIR = _declare(
    "JAXCI_XLA_GIT_DIR", optional(kinds.PATH), "", "A folder to take XLA from, as it is."
)
XLA_COMMIT = _declare(
    "JAXCI_XLA_COMMIT",
    optional(kinds.matching("a commit, branch or tag", r"\w[\w./-]*")),
    "",
    "Builds with XLA at this commit, of `JAXCI_XLA_GIT_DIR` or else of `JAXCI_XLA_URL`.",
)
CLONE_MAIN_XLA = _declare("JAXCI_CLONE_MAIN_XLA", kinds.SWITCH, "0", "Builds with XLA at its head.")
XLA_TRACK = _declare(
    "JAXCI_XLA_TRACK",
    optional(choice("pinned", "head", "commit")),
    "",
    "Which XLA to use, whatever the three above would say. Default: the checkout's pin.",
)
XLA_URL = _declare(
    "JAXCI_XLA_URL", kinds.TEXT, "https://github.com/openxla/xla.git", "Where XLA is fetched from."
)
WHEEL_VERSION_SUFFIX = _declare(
    "JAXCI_WHEEL_VERSION_SUFFIX",
    optional(kinds.matching("a suffix such as .post1 or +rocm7.2.0", r"[.+\w-]+")),
    "",
    "Added to the version of the plugin wheels that are built.",
)
ONEAPI_VERSION = _declare(
    "JAXCI_ONEAPI_VERSION", kinds.VERSION, "2025.1", "The oneAPI that its plugin is built with."
)
BAZEL_TARGETS = _declare(
    "JAXCI_BAZEL_TARGETS",
    kinds.WORDS,
    "",
    "The targets of a `bazel` session, in place of the project's.",
)
BAZEL_MODE = _declare(
    "JAXCI_BAZEL_CPU_RBE_MODE",
    choice("test", "build"),
    "test",
    "`build` makes `bazel-PY-cpu` build its targets without running them.",
)
# JAX's files of 2024 set these two to 0 or 1, with a meaning that JAXCI_*_FROM has here.
_TEST_INPUT = choice("true", "false", "wheel", "0", "1")
BUILD_JAXLIB = _declare(
    "JAXCI_BUILD_JAXLIB",
    _TEST_INPUT,
    "true",
    "What JAX's Bazel tests use for jaxlib: its sources, the wheels in `dist/`, or wheel targets.",
)
BUILD_JAX = _declare("JAXCI_BUILD_JAX", _TEST_INPUT, "true", "The same for jax.")
TEST_TAG_FILTERS = _declare(
    "JAXCI_TEST_TAG_FILTERS", kinds.TEXT, "", "Bazel's `--test_tag_filters`."
)
LOCAL_TEST_JOBS = _declare(
    "JAXCI_LOCAL_TEST_JOBS",
    kinds.COUNT,
    "0",
    "Bazel's `--local_test_jobs`. 0 follows the hardware.",
)
EXCLUDE_TEST_TARGETS = _declare(
    "JAXCI_EXCLUDE_TEST_TARGETS",
    kinds.TEXT,
    "",
    "Sets `JAX_EXCLUDE_TEST_TARGETS` for Bazel's tests.",
)
GATE_TARGETS_FILE = _declare(
    "JAXCI_GATE_TARGETS_FILE", optional(kinds.PATH), "", "A file with Bazel targets, one a line."
)
ENABLE_BZLMOD = _declare("JAXCI_ENABLE_BZLMOD", kinds.SWITCH, "0", "Adds `--config=bzlmod`.")

# Containers

RUN_DOCKER_CONTAINER = _declare(
    "JAXCI_RUN_DOCKER_CONTAINER",
    kinds.SWITCH,
    "0",
    "Runs the whole cell in a container, unless this already is one.",
)
DOCKER_IMAGE = _declare("JAXCI_DOCKER_IMAGE", kinds.TEXT, "", "The image. Default: the backend's.")
DOCKER_WORK_DIR = _declare(
    "JAXCI_DOCKER_WORK_DIR",
    kinds.matching("an absolute path", r"/.+"),
    "/jax",
    "Where the project is in the container.",
)
DOCKER_ARGS = _declare("JAXCI_DOCKER_ARGS", kinds.WORDS, "", "More arguments for `docker run`.")
DOCKER_ENV = _declare(
    "JAXCI_DOCKER_ENV", kinds.LIST, "", "More variables to forward, by name; `*` is a wildcard."
)
DOCKER_ENGINE = _declare(
    "JAXCI_DOCKER_ENGINE", kinds.TEXT, "", "The engine to run. Default: `docker`, or else `podman`."
)
DOCKER_PULL = _declare(
    "JAXCI_DOCKER_PULL", choice("missing", "always", "never"), "missing", "When to pull the image."
)

ALIASES = {"JAXCI_JAX_GIT_DIR": PROJECT_DIR}
