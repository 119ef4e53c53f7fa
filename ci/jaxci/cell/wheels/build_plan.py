"""Decides a PEP 517 build: what its venv needs, its options, and its key in the cache."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from packaging.requirements import Requirement

from jaxci.cell.dependencies import consistency
from jaxci.cell.sources.sdist import Sdist
from jaxci.cell.sources.tree import Tree
from jaxci.cell.venvs import metadata
from jaxci.cell.venvs.interpreters import Interpreter
from jaxci.cell.venvs.request import Pin, Request, Wheel, name_in
from jaxci.cell.venvs.uv_project import UvProject
from jaxci.system import ProjectError, tables
from .buildenv import BuildEnvironment

# What PEP 517 prescribes for a project with no [build-system].
_LEGACY_REQUIRES = ["setuptools>=40.8.0"]
_JAX = ("jax", "jaxlib")


@dataclass(frozen=True)
class BuildSource:
    name: str
    files: Tree | Sdist
    path: str = "."
    """The project's folder among the files."""
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class BuildJax:
    """The cell's JAX, for a build that compiles against it."""

    pins: Sequence[Pin] = ()
    wheels: Sequence[Wheel] = ()
    installed: Mapping[str, str] = field(default_factory=dict)
    """The versions of those that an existing Python provides."""

    @property
    def constraints(self) -> list[str]:
        return [str(pin) for pin in self.pins]

    def meets(self, requirement: Requirement) -> bool:
        versions = {pin.name: pin.version for pin in self.pins if not pin.direct}
        versions |= self.installed
        versions |= {wheel.name: wheel.version for wheel in self.wheels if wheel.sha256}
        version = versions.get(requirement.name)
        return not version or consistency.allows(requirement.specifier, version)


@dataclass(frozen=True)
class BuildPlan:
    source: BuildSource
    pins: Sequence[Pin]
    wheels: Sequence[Wheel]
    """These two are what its venv has."""
    kinds: Sequence[str]
    """`wheel`, and before it `sdist` if the wheel is built from one."""
    config_settings: tables.Table
    env: Mapping[str, str]
    environment: BuildEnvironment
    is_release: bool
    platform: str

    @property
    def key(self) -> object:
        """All that the build can see, but for its Python."""
        files = self.source.files
        local = {wheel.name: wheel.sha256 for wheel in self.wheels}
        return [
            files.identity if isinstance(files, Tree) else files.digest,
            self.source.path,
            self.env,
            self.config_settings,
            self.kinds,
            self.is_release,
            sorted(local.get(pin.name) or pin.identity for pin in self.pins),
            self.platform,
            self.environment.key,
        ]

    @property
    def flags(self) -> list[str]:
        """For `python -m build`. Unless told which, it makes the sdist, and the wheel from that."""
        flags = [] if "sdist" in self.kinds else ["--wheel"]
        flags += ["--no-isolation", "--skip-dependency-check"]
        for name, given in self.config_settings.items():
            values = given if isinstance(given, list) else [given]
            flags += [f"-C{name}={value}" for value in values]
        return flags


@dataclass(frozen=True)
class BuildPlanner:
    """Has what is the same for all the builds of a cell."""

    interpreter: Interpreter
    uv: UvProject
    environment: BuildEnvironment
    with_sdists: bool = False
    is_release: bool = False

    def stated_requires(self, source: BuildSource, pyproject: str) -> list[str]:
        try:
            system = tomllib.loads(pyproject).get("build-system", {})
        except tomllib.TOMLDecodeError as error:
            message = f"the pyproject.toml of {source.name} cannot be built from: {error}"
            raise ProjectError(message, hint="Build tools need valid TOML in UTF-8.") from None
        requires = system.get("requires", _LEGACY_REQUIRES)
        if not isinstance(requires, list) or not all(isinstance(line, str) for line in requires):
            raise ProjectError(f"build-system.requires of {source.name} must be a list of strings")
        return [*requires, *_lines(self._of_uv("extra-build-dependencies", source) or ())]

    def takes_cells_jax(self, requires: Sequence[str]) -> bool:
        """An exact requirement is for a stable ABI, and must not decide which JAX the tests get."""
        stated = self._on_jax(requires)
        return bool(stated) and not any(each.url or "==" in str(each.specifier) for each in stated)

    def request(
        self, source: BuildSource, requires: Sequence[str], jax: BuildJax | None
    ) -> Request:
        """The build gets `jax`, unless its own requirement rules that out."""
        limits = _lines(self.uv.settings.get("build-constraint-dependencies", ()))
        sources = {}
        if isinstance(source.files, Tree):
            declared = replace(self.uv, folder=source.files.root / source.path).sources()
            names = {*map(name_in, requires)} - {*_JAX}
            sources = {name: declared[name] for name in names & declared.keys()}
        request = Request(["build", *requires], limits, sources=sources, for_build=True)
        if jax and all(map(jax.meets, self._on_jax(requires))):
            wheels = [(wheel, ()) for wheel in jax.wheels]
            return replace(request, constraints=[*limits, *jax.constraints], wheels=wheels)
        return replace(request, pins_jax=True)

    def plan(self, source: BuildSource, request: Request, pins: Mapping[str, Pin]) -> BuildPlan:
        """`pins` are uv's answer to the `request`."""
        makes_sdist = self.with_sdists and isinstance(source.files, Tree)
        general = tables.at(self.uv.settings, "config-settings")
        return BuildPlan(
            source,
            list(pins.values()),
            [wheel for wheel, _ in request.wheels if wheel.name in pins],
            ["sdist", "wheel"] if makes_sdist else ["wheel"],
            general | (self._of_uv("config-settings-package", source) or {}),
            {**(self._of_uv("extra-build-variables", source) or {}), **source.env},
            self.environment,
            self.is_release,
            self.interpreter.platform,
        )

    def _on_jax(self, requires: Sequence[str]) -> list[Requirement]:
        lines = [line for line in requires if name_in(line) in _JAX]
        return metadata.requirements_of((), (), lines, self.interpreter)

    def _of_uv(self, key: str, source: BuildSource) -> Any:
        """The value for this package, in one of uv's tables by package."""
        table = tables.at(self.uv.settings, key)
        return {name_in(name): value for name, value in table.items()}.get(name_in(source.name))


def _lines(entries: Sequence[str | tables.Table]) -> list[str]:
    """uv takes each requirement as a string, or as a table with further options."""
    return [entry["requirement"] if isinstance(entry, dict) else entry for entry in entries]
