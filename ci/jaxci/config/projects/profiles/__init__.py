"""The kinds of project, and all that differs between them."""

from dataclasses import dataclass
from pathlib import Path

from jaxci.system import tables

_KNOWN_FAILURES = "known-failure"


@dataclass(frozen=True)
class JaxPin:
    """Where a repository says which JAX it is for."""

    file: str
    """It has the repository's `remote` and its `JAX_COMMIT`."""
    patches: str
    """A pattern for the patches that are applied to it, in the order of their names."""


@dataclass(frozen=True)
class Profile:
    kind: str
    """Its name in a record."""
    description: str
    files: tuple[str, ...] = ()
    """The TOML files in this folder that the project's `[tool.jaxci]` is laid over."""
    jax_from: str = "source"
    """What `auto` means for JAXCI_JAX_FROM."""
    has_jax_sources: bool = False
    """Its wheels are jax, jaxlib and the plugins themselves."""
    uses_bundled_suite: bool = False
    """It has no tests, so jaxci's example project is built and tested in its place."""
    jax_pin: JaxPin | None = None
    """Its tests are JAX's own, from this pin."""
    is_parallel_safe: bool = True
    """Its tests are known to be fit to run in several processes."""
    skips_missing_tests: bool = False
    """Its default test paths are for checkouts of many ages, which do not all have every file."""

    def over(self, table: tables.Table) -> tables.Table:
        """The project's own `table`, laid over this profile's files. Known failures add up."""
        for name in self.files:
            below = tables.read(Path(__file__).with_name(name))
            own = table.get(_KNOWN_FAILURES)
            table = tables.overlay(below, table)
            if isinstance(own, list):
                table[_KNOWN_FAILURES] = [*below.get(_KNOWN_FAILURES, ()), *own]
        return table


LIBRARY = Profile("library", "a Python project", jax_from="release", is_parallel_safe=False)
JAX = Profile(
    "jax",
    "a JAX checkout",
    ("jax-matrix.toml", "jax-bazel.toml", "jax.toml"),
    has_jax_sources=True,
    skips_missing_tests=True,
)
BUNDLED = Profile("bundled", "the bundled suite", uses_bundled_suite=True)
ROCM_JAX = Profile(
    "rocm-jax",
    "AMD's plugin repository",
    ("rocm-jax.toml", "jax.toml"),
    jax_pin=JaxPin("jax_rocm_plugin/third_party/jax/workspace.bzl", "ci/patches/jax/*.patch"),
    skips_missing_tests=True,
)
