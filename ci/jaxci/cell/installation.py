"""What the stages hand on: a cell's local wheels, and then the venv that has them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.results.record import WheelRecord
from .sources.tree import Tree
from .venvs.environments import Venv
from .venvs.request import Wheel


@dataclass(frozen=True)
class LocalWheels:
    """The wheels of a cell that are files on this machine, and the tree that they are for."""

    tree: Tree
    wheels: Sequence[Wheel] = ()
    own: Sequence[str] = ()
    """The names of those that the project's tests are about."""
    constraints: Sequence[str] = ()
    """The JAX that a wheel was built from or against, which the tests must then get."""
    folders: Mapping[str, Path] = field(default_factory=dict)
    """The folder of each of the project's own that a build backend makes."""

    @property
    def names(self) -> set[str]:
        return {wheel.name for wheel in self.wheels}

    @property
    def own_wheels(self) -> list[Wheel]:
        return [wheel for wheel in self.wheels if wheel.name in self.own]


@dataclass(frozen=True)
class Provenance:
    """What a venv is made of. All but `publishers` are fields of the record."""

    wheels: list[WheelRecord] = field(default_factory=list)
    packages: dict[str, str] = field(default_factory=dict)
    direct_urls: dict[str, str] = field(default_factory=dict)
    installed: dict[str, str] = field(default_factory=dict)
    publishers: dict[str, str] = field(default_factory=dict)
    """For each package that is a final release, the host of its index."""


@dataclass(frozen=True)
class Installation:
    """A venv with the wheels in it."""

    venv: Venv
    env: Mapping[str, str | None]
    """The variables that make a command use it."""
    own: Sequence[str]
    """The wheels that the project's tests are about."""
    provenance: Provenance
    stated: Sequence[str]
    """The test requirements, as `test-requires` would have them."""
    offers: Callable[[], Mapping[str, set[str]]]
    """Gives the packages in each group and extra, by the line that would install it."""
    tree: Tree
    python: str
    """Its exact version and kind."""
