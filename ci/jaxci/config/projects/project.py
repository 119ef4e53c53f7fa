"""What `[tool.jaxci]` declares, and the project that it belongs to. See docs/configuration.md."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, structs
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jaxci.config.backends import registry
from jaxci.config.backends.schema import Backend, BazelConfig, Variables
from jaxci.config.settings import kinds
from jaxci.config.settings.envfile import Assignment
from jaxci.config.settings.values import Settings
from jaxci.system import SettingsError, did_you_mean, tables
from jaxci.system.tables import Declaration, Table
from .profiles import Profile

PythonName = Annotated[str, Meta(pattern=r"^3\.[1-9]\dt?$")]
BackendName = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]*$")]
SuiteName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]
Words = Annotated[str, Meta(pattern=r"\S")]
NO_SUITE = "default"
"""Stands for the project's usual tests, among the names of suites."""


class Suite(Declaration, frozen=True):
    """`[tool.jaxci.suite.NAME]`, less its settings. See docs/configuration.md."""

    tests: list[str] | None = None
    test_requires: list[str] | None = None
    pytest_args: list[str] = []
    env: Variables = {}
    command: Words | list[str] = []


class WheelSource(Declaration, frozen=True):
    path: str = "."
    """The folder with the `pyproject.toml` or `setup.py`."""
    inputs: list[str] = []
    """The files and folders of the project that the build reads. Default: all of them."""
    bazel: str = ""
    """A target that makes the wheels, in the workspace at `path`."""
    command: list[str] = []
    """Or a command that leaves them in `{output}`."""

    @property
    def is_pep517(self) -> bool:
        return not (self.bazel or self.command)


class AuditPolicy(Declaration, frozen=True):
    ceiling: Annotated[str, Meta(pattern=r"^((many|musl)linux_\d+_\d+)?$")] = ""
    external: list[str] = []
    bundle: list[str] = []


class ProjectPin(Declaration, frozen=True):
    """A bound that keeps a release out of the cells, and where the nightly tries without it."""

    requirement: Annotated[str, Meta(pattern=r"^[\w.-]+ *([<>=!~]=? *[\w.*+!]+[, ]*)+$")]
    python: PythonName | None = None
    suite: str = ""
    nightly: bool = True

    def __post_init__(self) -> None:
        kinds.REQUIREMENT.parse(self.requirement)


class KnownFailure(Declaration, frozen=True):
    """`[[tool.jaxci.known-failure]]`. See docs/backends.md."""

    tests: Words | Annotated[list[Words], Meta(min_length=1)]
    reason: Words
    until: date
    backend: str | list[str] = []
    device: str = ""
    jax: str = ""
    link: str = ""
    skip: bool = False

    def __post_init__(self) -> None:
        try:
            SpecifierSet(self.jax)
        except InvalidSpecifier:
            raise ValueError(f'jax is a range such as ">=0.11,<0.12", not {self.jax!r}') from None

    @property
    def patterns(self) -> list[str]:
        """As pytest writes an id, however a path was typed."""
        given = [self.tests] if isinstance(self.tests, str) else self.tests
        return [each.strip().removeprefix("./").removesuffix("/") for each in given]

    @property
    def backends(self) -> list[str]:
        return [self.backend] if isinstance(self.backend, str) else self.backend


class ProjectConfig(Declaration, frozen=True):
    pythons: Annotated[list[PythonName], Meta(min_length=1)] | None = None
    backends: Annotated[list[BackendName], Meta(min_length=1)] | None = None
    wheels: tuple[str | WheelSource, ...] = (".",)
    build_inputs_env: list[str] = []
    tests: list[str] = []
    test_requires: list[str] | None = None
    pytest_args: list[str] = []
    uncached: list[str] = []
    documents: list[str] = []
    allow_unportable: list[Annotated[str, Meta(pattern=r"^\S+ in [\w.]+$")]] = []
    env: Variables = {}
    pin: list[ProjectPin] = []
    known_failure: list[KnownFailure] = []
    audit: AuditPolicy = AuditPolicy()
    bazel: dict[str, Any] = {}
    backend: dict[BackendName, dict[str, Any]] = {}
    suite: dict[SuiteName, dict[str, Any]] = {}
    # Each of these is checked by the session of its name.
    matrix: dict[str, Any] = {}
    images: dict[str, Any] = {}
    perf: dict[str, Any] = {}

    @property
    def known_backends(self) -> tuple[str, ...]:
        """The bundled ones and the project's own, whether or not it is tested on them."""
        return tuple(dict.fromkeys([*registry.BUNDLED, *self.backend]))

    def variable_tables(self) -> Iterator[dict[str, str]]:
        """`env`, and each table of a backend, an image or a workload that could set variables."""
        waiting: list[object] = [self.env, self.suite, self.backend, self.images, self.perf]
        while waiting:
            if isinstance(table := waiting.pop(), dict):
                yield {name: value for name, value in table.items() if isinstance(value, str)}
                waiting += table.values()


@dataclass(frozen=True)
class Project:
    profile: Profile
    home: Path
    """The user's folder: env files, `dist/` and `test-artifacts/` are here."""
    root: Path
    """The sources and tests. Not `home` where they are the bundled suite, or JAX's at a pin."""
    pyproject: Table
    config: ProjectConfig
    settings: Mapping[str, Assignment]
    pythons: tuple[str, ...]
    backends: tuple[str, ...]
    suites: Mapping[str, tuple[Suite, Mapping[str, Assignment]]] = field(default_factory=dict)
    """Each with its settings."""
    suite_name: str = ""
    """The one that `config` and `settings` have been changed for."""

    @property
    def suite(self) -> Suite:
        return self.suites[self.suite_name][0] if self.suite_name else Suite()

    def with_suite(self, name: str) -> "Project":
        if name in ("", NO_SUITE):
            return self
        if name not in self.suites:
            hint = f"There are {', '.join(self.suites)}." if self.suites else ""
            raise SettingsError(
                f"the project has no suite {name}",
                hint=did_you_mean(name, self.suites) or hint or f"Add [tool.jaxci.suite.{name}].",
            )
        suite, settings = self.suites[name]
        config = structs.replace(
            self.config,
            pytest_args=[*self.config.pytest_args, *suite.pytest_args],
            env=self.config.env | suite.env,
        )
        if suite.tests is not None:
            config = structs.replace(config, tests=suite.tests)
        if suite.test_requires is not None:
            config = structs.replace(config, test_requires=suite.test_requires)
        return replace(self, config=config, settings={**self.settings, **settings}, suite_name=name)

    @property
    def name(self) -> str:
        if self.profile.has_jax_sources or self.profile.jax_pin:
            return self.profile.kind
        return static_name(self.pyproject) or self.root.name

    @property
    def default_backend(self) -> str:
        return "cpu" if "cpu" in self.backends else self.backends[0]

    @property
    def wheel_sources(self) -> list[WheelSource]:
        return [WheelSource(w) if isinstance(w, str) else w for w in self.config.wheels]

    @property
    def is_virtual(self) -> bool:
        """Whether the tests are about its workspace's members, and it has no wheel of its own."""
        return not self.config.wheels and is_virtual(self.pyproject)

    @property
    def own_wheel_sources(self) -> list[WheelSource]:
        """The sources of its wheels, other than those of a JAX checkout."""
        return [] if self.profile.has_jax_sources else self.wheel_sources

    def bazel(self, changes: Table) -> BazelConfig:
        return tables.convert(
            tables.overlay(self.config.bazel, changes), BazelConfig, "tool.jaxci.bazel"
        )

    def known_backend(self, name: str, problem: str = "") -> str:
        """Returns `name`, or raises SettingsError if it is no backend."""
        known = self.config.known_backends
        if name not in known:
            hint = did_you_mean(name, known) or f"There are {', '.join(known)}."
            raise SettingsError(problem or f"there is no backend {name}", hint=hint)
        return name

    def backend(self, name: str, settings: Settings, job: str) -> Backend:
        return registry.load(name, self.config.backend.get(name, {}), settings, job)


@dataclass(frozen=True)
class CellName:
    """The parts of a cell's name, as in `test-3.12-rocm`. Its record also has the suite's."""

    job: str
    python: str
    backend: str
    suite: str = ""

    @property
    def session(self) -> str:
        return f"{self.job}-{self.python}-{self.backend}"

    def __str__(self) -> str:
        return f"{self.session}-{self.suite}" if self.suite else self.session


def is_virtual(pyproject: Table) -> bool:
    """Whether uv would install no package for it."""
    of_uv = tables.at(pyproject, "tool", "uv")
    return of_uv.get("package") is False or ("workspace" in of_uv and "project" not in pyproject)


def static_name(pyproject: Table) -> str:
    return str(pyproject.get("project", {}).get("name", ""))
