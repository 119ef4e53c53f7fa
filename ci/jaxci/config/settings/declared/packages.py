"""Pythons, packages, and where each wheel comes from."""

from jaxci.config.settings import kinds
from jaxci.config.settings.kinds import choice, optional
from jaxci.config.settings.setting import declare

PYTHON = declare(
    "JAXCI_PYTHON",
    kinds.TEXT,
    "",
    "An interpreter to try first, by name or path. It sets the version of the `test` session only.",
)
HERMETIC_PYTHON_VERSION = declare(
    "JAXCI_HERMETIC_PYTHON_VERSION",
    optional(kinds.matching("a version such as 3.12 or 3.14t", r"3\.\d+(t|-ft|-nogil)?")),
    "",
    "The Python version of the `test` session. Other sessions have theirs in their name.",
)
INSTALLER = declare(
    "JAXCI_INSTALLER",
    choice("auto", "uv", "virtualenv"),
    "auto",
    "What makes venvs. `auto` is uv, or virtualenv and pip where uv is missing.",
)
JAX_VERSION = declare(
    "JAXCI_JAX_VERSION",
    optional(kinds.VERSION),
    "",
    "The JAX release, where JAX is not the project. Default: the newest with a complete set.",
)
JAX_PYPI_EXTRAS = declare(
    "JAXCI_JAX_PYPI_EXTRAS", kinds.LIST, "", "More extras to install with `jax`, such as `k8s`."
)


_ORIGIN = choice("auto", "source", "release", "nightly", "prebuilt", "installed")
JAX_FROM = declare(
    "JAXCI_JAX_FROM",
    _ORIGIN,
    "auto",
    "Where `jax` comes from. `auto` builds a JAX checkout, builds the published sdist for the "
    "bundled suite, and takes the release for other projects.",
)
JAXLIB_FROM = declare(
    "JAXCI_JAXLIB_FROM",
    _ORIGIN,
    "auto",
    "Where `jaxlib` comes from. See [`auto`](bazel.md#when-jaxlib-is-built).",
)
PLUGIN_FROM = declare(
    "JAXCI_PLUGIN_FROM",
    _ORIGIN,
    "auto",
    "Where the backend's plugin wheels come from. `auto` follows jaxlib.",
)
WHEELS_FROM = declare(
    "JAXCI_WHEELS_FROM",
    choice("source", "prebuilt"),
    "source",
    "Where the project's own wheels come from, where the project is not JAX.",
)
NIGHTLY_INDEX = declare(
    "JAXCI_NIGHTLY_INDEX",
    kinds.TEXT,
    "",
    "The index of JAX's nightly wheels. Only the packages set to `nightly` come from it.",
)
ARTIFACT_TYPE = declare(
    "JAXCI_ARTIFACT_TYPE",
    choice("default", "nightly", "release"),
    "default",
    "How a JAX checkout's wheels are versioned: `X.devDATE+COMMIT`, `X.devTODAY` or `X`.",
)
WHEEL_RC_VERSION = declare(
    "JAXCI_WHEEL_RC_VERSION",
    optional(kinds.matching("a suffix such as rc0", r"rc\d+")),
    "",
    "Makes a release a release candidate.",
)
PINS_FROM = declare(
    "JAXCI_PINS_FROM",
    optional(kinds.PATH),
    "",
    "A record whose package versions are taken, as far as they can be had. `reproduce` sets it.",
)
