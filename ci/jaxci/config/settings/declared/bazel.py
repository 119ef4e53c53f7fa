"""Bazel, remote execution and XLA."""

from jaxci.config.settings import kinds
from jaxci.config.settings.kinds import choice, optional
from jaxci.config.settings.setting import declare

RBE = declare(
    "JAXCI_BUILD_ARTIFACT_WITH_RBE", kinds.SWITCH, "Runs Bazel's builds and tests remotely."
)
RBE_ENDPOINT = declare(
    "JAXCI_RBE_ENDPOINT",
    optional(kinds.matching("an address such as grpcs://host:443", r"(grpcs?|https?)://[^\s@]+")),
    "A team's own executor, in place of the checkout's configs. With RBE off, its remote cache.",
)
RBE_INSTANCE = declare("JAXCI_RBE_INSTANCE", kinds.TEXT, "The instance name at that endpoint.")
RBE_CA = declare(
    "JAXCI_RBE_CA", kinds.PEM, "The certificate that the endpoint's own is checked against."
)
RBE_CERT = declare(
    "JAXCI_RBE_CERT", kinds.PEM, "The client certificate for mutual TLS.", secret=True
)
RBE_KEY = declare("JAXCI_RBE_KEY", kinds.PEM, "Its private key.", secret=True)
WRITE_TO_REMOTE_CACHE = declare(
    "JAXCI_WRITE_TO_BAZEL_REMOTE_CACHE",
    kinds.SWITCH,
    "Uploads what is built on this machine. Otherwise a remote cache is only read.",
)
BAZEL = declare(
    "JAXCI_BAZEL_PATH", kinds.TEXT, "The Bazel to run. Default: `bazelisk` or `bazel` on `PATH`."
)
BAZEL_OPTIONS = declare(
    "JAXCI_BAZEL_OPTIONS", kinds.WORDS, "More options for every Bazel build and test."
)
BAZEL_OUTPUT_BASE = declare(
    "JAXCI_BAZEL_OUTPUT_BASE",
    optional(kinds.PATH),
    "Where Bazel keeps its state. Default: in jaxci's cache.",
)
XLA_GIT_DIR = declare(
    "JAXCI_XLA_GIT_DIR", optional(kinds.PATH), "A folder to take XLA from, as it is."
)
XLA_COMMIT = declare(
    "JAXCI_XLA_COMMIT",
    optional(kinds.matching("a commit, branch or tag", r"\w[\w./-]*")),
    "Builds with XLA at this commit, of `JAXCI_XLA_GIT_DIR` or else of `JAXCI_XLA_URL`.",
)
CLONE_MAIN_XLA = declare("JAXCI_CLONE_MAIN_XLA", kinds.SWITCH, "Builds with XLA at its head.")
XLA_TRACK = declare(
    "JAXCI_XLA_TRACK",
    optional(choice("pinned", "head", "commit")),
    "Which XLA to use, whatever the three above would say. Default: the checkout's pin.",
)
XLA_URL = declare(
    "JAXCI_XLA_URL",
    kinds.TEXT,
    "Where XLA is fetched from.",
    default="https://github.com/openxla/xla.git",
)
WHEEL_VERSION_SUFFIX = declare(
    "JAXCI_WHEEL_VERSION_SUFFIX",
    optional(kinds.matching("a suffix such as .post1 or +rocm7.2.0", r"[.+\w-]+")),
    "Added to the version of the plugin wheels that are built.",
)
ONEAPI_VERSION = declare(
    "JAXCI_ONEAPI_VERSION",
    kinds.VERSION,
    "The oneAPI that its plugin is built with.",
    default="2025.1",
)
BAZEL_TARGETS = declare(
    "JAXCI_BAZEL_TARGETS",
    kinds.WORDS,
    "The targets of a `bazel` session, in place of the project's.",
)
BAZEL_MODE = declare(
    "JAXCI_BAZEL_CPU_RBE_MODE",
    choice("test", "build"),
    "`build` makes `bazel-PY-cpu` build its targets without running them.",
)
# JAX's files of 2024 set these two to 0 or 1, with a meaning that JAXCI_*_FROM has here.
_TEST_INPUT = choice("true", "false", "wheel", "0", "1")
BUILD_JAXLIB = declare(
    "JAXCI_BUILD_JAXLIB",
    _TEST_INPUT,
    "What JAX's Bazel tests use for jaxlib: its sources, the wheels in `dist/`, or wheel targets.",
)
BUILD_JAX = declare("JAXCI_BUILD_JAX", _TEST_INPUT, "The same for jax.")
TEST_TAG_FILTERS = declare("JAXCI_TEST_TAG_FILTERS", kinds.TEXT, "Bazel's `--test_tag_filters`.")
LOCAL_TEST_JOBS = declare(
    "JAXCI_LOCAL_TEST_JOBS", kinds.COUNT, "Bazel's `--local_test_jobs`. 0 follows the hardware."
)
EXCLUDE_TEST_TARGETS = declare(
    "JAXCI_EXCLUDE_TEST_TARGETS", kinds.TEXT, "Sets `JAX_EXCLUDE_TEST_TARGETS` for Bazel's tests."
)
GATE_TARGETS_FILE = declare(
    "JAXCI_GATE_TARGETS_FILE", optional(kinds.PATH), "A file with Bazel targets, one a line."
)
ENABLE_BZLMOD = declare("JAXCI_ENABLE_BZLMOD", kinds.SWITCH, "Adds `--config=bzlmod`.")
