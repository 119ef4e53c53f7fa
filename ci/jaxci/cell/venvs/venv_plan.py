"""Decides what a venv holds, and so its key in the cache."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from .installed import InstalledPackage
from .request import Pin, Wheel


@dataclass(frozen=True)
class VenvPlan:
    owner: object
    """Runs with another one get another venv, so that they need not wait for each other."""
    pins: Sequence[Pin]
    wheels: Sequence[Wheel]
    """They alone can change in a venv, so only their names are in its key."""
    linked: Mapping[str, InstalledPackage]
    files: Mapping[str, str]
    """For its site-packages."""
    index_options: Sequence[str]

    @property
    def contents(self) -> dict[str, str]:
        """For each package but the wheels, a text that differs for two builds of it."""
        linked = {name: str(package.stub) for name, package in self.linked.items()}
        return {pin.name: pin.identity for pin in self.pins} | linked

    @property
    def key(self) -> object:
        return [self.owner, self.contents, sorted(wheel.name for wheel in self.wheels), self.files]

    @property
    def hashes(self) -> dict[str, str]:
        return {wheel.name: wheel.sha256 for wheel in self.wheels}

    @property
    def requirements(self) -> list[str]:
        return [*self.index_options, *(pin.for_install for pin in self.pins)]


def of(
    installed: Mapping[str, InstalledPackage],
    owner: object,
    pins: Iterable[Pin],
    wheels: Sequence[Wheel],
    files: Mapping[str, str] | None = None,
    index_options: Sequence[str] = (),
) -> VenvPlan:
    """A venv with the pin of one `installed` package gets links to them all."""
    local = {wheel.name for wheel in wheels}
    remote = sorted((pin for pin in pins if pin.name not in local), key=str)
    stubs = {str(package.pin) for package in installed.values()}
    linked = installed if stubs & {*map(str, remote)} else {}
    remote = [pin for pin in remote if pin.name not in linked]
    return VenvPlan(owner, remote, wheels, linked, files or {}, index_options)
