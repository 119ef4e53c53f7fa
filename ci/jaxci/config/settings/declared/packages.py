"""Pythons, packages, and where each wheel comes from."""

from jaxci.config.settings import kinds, urlref
from jaxci.config.settings.kinds import Kind, choice, optional
from jaxci.config.settings.setting import declare

PYTHON = declare(
    "JAXCI_PYTHON",
    kinds.TEXT,
    "An interpreter to try first, by name or path. It sets the version of the `test` session only.",
)
HERMETIC_PYTHON_VERSION = declare(
    "JAXCI_HERMETIC_PYTHON_VERSION",
    optional(kinds.matching("a version such as 3.12 or 3.14t", r"3\.\d+(t|-ft|-nogil)?")),
    "The Python version of the `test` session. Other sessions have theirs in their name.",
)
INSTALLER = declare(
    "JAXCI_INSTALLER",
    choice("auto", "uv", "virtualenv"),
    "What makes and fills venvs. `auto` is uv, and `virtualenv` goes with pip. uv always resolves.",
)
RESOLUTION = declare(
    "JAXCI_RESOLUTION",
    choice("auto", "highest", "oldest", "locked"),
    "[Which versions](wheels.md#which-versions) are installed. `auto` follows a lock file, "
    "or else takes the newest.",
)
AS_OF = declare(
    "JAXCI_AS_OF", optional(kinds.MOMENT), "Takes no package that was published after that day."
)
JAX_VERSION = declare(
    "JAXCI_JAX_VERSION",
    optional(kinds.VERSION),
    "The JAX release, where JAX is not the project. Default: the newest with a complete set.",
)
JAX_PYPI_EXTRAS = declare(
    "JAXCI_JAX_PYPI_EXTRAS", kinds.LIST, "More extras to install with `jax`, such as `k8s`."
)


_ORIGIN = choice("auto", "source", "release", "nightly", "prebuilt", "installed")
JAX_FROM = declare(
    "JAXCI_JAX_FROM",
    _ORIGIN,
    "Where `jax` comes from. `auto` builds a JAX checkout, builds the published sdist for the "
    "bundled suite, and takes the release for other projects.",
)
JAXLIB_FROM = declare(
    "JAXCI_JAXLIB_FROM",
    _ORIGIN,
    "Where `jaxlib` comes from. See [`auto`](jax.md#when-jaxlib-is-built).",
)
PLUGIN_FROM = declare(
    "JAXCI_PLUGIN_FROM",
    _ORIGIN,
    "Where the backend's plugin wheels come from. `auto` follows jaxlib.",
)
WHEELS_FROM = declare(
    "JAXCI_WHEELS_FROM",
    choice("source", "prebuilt"),
    "Where the project's own wheels come from, where the project is not JAX.",
)
NIGHTLY_INDEX = declare(
    "JAXCI_NIGHTLY_INDEX",
    kinds.TEXT,
    "The index of JAX's nightly wheels. Only the packages set to `nightly` come from it. "
    "Default: JAX's public one.",
)
ARTIFACT_TYPE = declare(
    "JAXCI_ARTIFACT_TYPE",
    choice("default", "nightly", "release"),
    "How a JAX checkout's wheels are versioned: `X.devDATE+COMMIT`, `X.devTODAY` or `X`.",
)
SDIST = declare(
    "JAXCI_SDIST",
    kinds.SWITCH,
    "Has `build` make each sdist too, and the wheel from that. JAX's profile switches it on.",
)
PACKAGING = declare(
    "JAXCI_PACKAGING",
    kinds.SWITCH,
    "Builds each wheel from its sdist, and imports it with its own dependencies alone. Always on "
    "in a release.",
)
WHEEL_RC_VERSION = declare(
    "JAXCI_WHEEL_RC_VERSION",
    optional(kinds.matching("a suffix such as rc0", r"rc\d+")),
    "Makes a release a release candidate.",
)
PINS_FROM = declare(
    "JAXCI_PINS_FROM",
    optional(kinds.PATH),
    "A record whose package versions are taken, as far as they can be had. `reproduce` sets it.",
)

MANIFEST = declare(
    "JAXCI_MANIFEST",
    optional(kinds.PATH),
    "The [manifest](releases.md#pin-sources) that pins each repository, and lists its patches.",
)
SRC_REFS = {
    package: declare(
        f"{package.upper()}_SRC_REF",
        optional(Kind("URL#REF, URL or #REF", urlref.parse)),
        f"Where to take `{package}` from, in place of its pin.",
    )
    for package in ("jax", "xla", "t5x", "paxml", "praxis")
}
SOURCE_OVERRIDES = declare(
    "SOURCE_OVERRIDES",
    Kind("PACKAGE=URL#REF for each package once, comma-separated", urlref.parse_overrides),
    "The same for any package. One of the five above wins over it.",
)
