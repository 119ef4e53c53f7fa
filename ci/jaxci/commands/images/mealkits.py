"""What a link's mealkit holds: its wheels and sources, and the lists of what is to be installed."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from jaxci.cell.dependencies.jax_set import JaxPackage
from jaxci.cell.sources import repositories
from jaxci.cell.sources.packages import PINNED, PinnedSources, Source
from jaxci.cell.venvs.request import Wheel, as_lines, name_in, with_extras
from jaxci.results.record import SourceRecord
from jaxci.system import Cache, ProjectError, Runner
from .chain import Link

OPT = PurePosixPath("/opt")
# JAX-Toolbox's place, so that a Dockerfile written for its mealkits finds the lists.
LISTS, WHEELS = "pip-tools.d", "jaxci-wheels"
_OPEN_URL = re.compile(r"https?://[^/@]+/")
_TAKEN = (LISTS, WHEELS, "venv", "python")


@dataclass(frozen=True)
class BuiltWheels:
    """What a `build` cell has come to."""

    wheels: Sequence[Wheel]
    members: Sequence[JaxPackage]
    """The JAX set, at exact versions."""
    sources: Sequence[SourceRecord]


@dataclass
class Mealkit:
    wheels: Sequence[Wheel] = ()
    sources: list[Source] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    # These hold its ancestors' as well. Whatever asks for one of their names gets that line.
    overrides: dict[str, str] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)
    """The overrides for wheels and sources, which nothing else replaces."""
    constraints: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    released: frozenset[str] = frozenset()
    """Those of `held` whose versions other packages' bounds can be applied to."""
    as_of: str = ""

    def lists(self, link: str) -> dict[str, str]:
        always, only_for_urls = [], []
        for name, line in (self.overrides | self.held).items():
            is_bare_name = canonicalize_name(line) == name
            if is_bare_name or name in self.released:
                only_for_urls.append(line)
            else:
                always.append(line)
        return {
            f"requirements-{link}.in": as_lines(self.requirements),
            "overrides.txt": as_lines(always),
            "overrides-for-urls.txt": as_lines(only_for_urls),
            "as-of.txt": self.as_of,
            "constraints.txt": as_lines(self.constraints.values()),
        }


@dataclass
class Packer:
    packages: PinnedSources
    built: BuiltWheels | None
    cache: Cache
    runner: Runner
    obtained: dict[str, Source] = field(default_factory=dict)

    def pack(self, link: Link, parent: Mealkit) -> Mealkit:
        kit = deepcopy(replace(parent, wheels=(), sources=[], requirements=link.requirements))
        kit.overrides |= {name_in(line): line for line in link.overrides}
        # Only here, so that bumping a pin does not rebuild the links that cannot use it.
        if link.sources or link.requirements:
            self._add_pins(kit)
        if link.wheels and self.built:
            _add_wheels(kit, self.built)
        for spelt in link.sources:
            name, bracket, extras = spelt.partition("[")
            place = self._add_source(kit, self.packages.name(name))
            kit.held[canonicalize_name(name)] = f"-e {name}{bracket}{extras} @ {place}"
            kit.released -= {canonicalize_name(name)}
            kit.requirements.append(f"-e {place}{bracket}{extras}")
        return kit

    def _add_source(self, kit: Mealkit, name: str) -> str:
        if name in _TAKEN:
            raise ProjectError(f"the package {name} would take the place of {OPT / name}")
        if name not in self.obtained:
            self.obtained[name] = self.packages.obtain(name, self.cache, self.runner)
        kit.sources.append(self.obtained[name])
        kit.labels |= _labels(self.obtained[name].record)
        return (OPT / name).as_uri()

    def _add_pins(self, kit: Mealkit) -> None:
        for name, package in self.packages.listed.items():
            key = canonicalize_name(name)
            if package.mode == "pip-vcs":
                wanted = self.packages.wanted(name)
                url = wanted.url
                # The build has no patches, keys or local folders, and a login must stay out.
                if package.patches or not _OPEN_URL.match(url):
                    kit.overrides[key] = f"{name} @ {self._add_source(kit, name)}"
                else:
                    commit = repositories.resolve(wanted, self.cache, self.runner)
                    kit.overrides[key] = f"{name} @ git+{url}@{commit}"
            elif package.mode == "pip-constraint":
                try:
                    kit.constraints[key] = f"{name}=={Version(package.version)}"
                except InvalidVersion:
                    note = f"{name} is not constrained, since {package.version} is no version"
                    self.runner.journal.note(note)


def _add_wheels(kit: Mealkit, built: BuiltWheels) -> None:
    lines = {member.name: member.requirement for member in built.members}
    extras = {member.name: member.extras for member in built.members}
    for wheel in built.wheels:
        place = (OPT / WHEELS / wheel.path.name).as_uri()
        lines[wheel.name] = f"{with_extras(wheel.name, extras.get(wheel.name, ()))} @ {place}"
        kit.labels[f"jaxci.wheel.{wheel.name}.version"] = wheel.version
        kit.labels[f"jaxci.wheel.{wheel.name}.sha256"] = wheel.sha256
    for source in built.sources:
        kit.labels |= _labels(source)
    kit.wheels = built.wheels
    kit.held |= lines
    # `jaxlib>=0.11` excludes the 0.11.dev that was built to be tested.
    unreleased = {wheel.name for wheel in built.wheels if Version(wheel.version).is_prerelease}
    kit.released = frozenset(lines) - unreleased
    kit.requirements += lines.values()


def _labels(source: SourceRecord) -> Mapping[str, str]:
    is_patched = source.kind == PINNED and source.digest != source.commit
    facts = {"url": source.url, "commit": source.commit, "dirty": "true" if source.dirty else ""}
    facts["patched"] = source.digest if is_patched else ""
    return {f"jaxci.source.{source.name}.{key}": value for key, value in facts.items() if value}
