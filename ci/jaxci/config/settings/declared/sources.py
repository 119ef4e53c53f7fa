"""Pinned sources, and what overrides them."""

from jaxci.config.settings import kinds, urlref
from jaxci.config.settings.kinds import Kind, optional
from jaxci.config.settings.setting import declare

MANIFEST = declare(
    "JAXCI_MANIFEST",
    optional(kinds.PATH),
    "",
    "The [manifest](sources.md) that pins each repository, and lists its patches.",
)
SRC_REFS = {
    package: declare(
        f"{package.upper()}_SRC_REF",
        optional(Kind("URL#REF, URL or #REF", urlref.parse)),
        "",
        f"Where to take `{package}` from, in place of its pin.",
    )
    for package in ("jax", "xla", "t5x", "paxml", "praxis")
}
SOURCE_OVERRIDES = declare(
    "SOURCE_OVERRIDES",
    Kind("PACKAGE=URL#REF for each package once, comma-separated", urlref.parse_overrides),
    "",
    "The same for any package. One of the five above wins over it.",
)
