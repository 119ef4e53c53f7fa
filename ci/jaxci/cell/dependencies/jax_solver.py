"""Finds the newest complete JAX set for a cell, together with whatever else the cell needs.

A resolver alone does not: most plugins state no requirement on jaxlib, and asking jax for an extra
that it lacks is only a warning.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from packaging.version import Version

from jaxci.cell.sources import version_stamp
from jaxci.cell.venvs import metadata
from jaxci.cell.venvs.request import Pin, Request, Wheel, with_extras
from jaxci.cell.venvs.resolver import Pins, Resolver, sha256_of
from jaxci.results.record import WheelRecord
from jaxci.system import InstallError, NoSolutionError
from . import consistency
from .jax_set import JaxPackage

# Each round steps back by one release or more.
_ROUNDS = 20


@dataclass(frozen=True)
class Wanted:
    """What a cell needs besides its JAX set."""

    wheels: Sequence[Wheel] = ()
    request: Request = field(default_factory=lambda: Request((), for_project=True))
    extras: Collection[str] = ()
    """Each of the wheels gets those that it offers."""

    def within(self, constraints: Sequence[str]) -> "Wanted":
        limits = [*self.request.constraints, *constraints]
        return replace(self, request=replace(self.request, constraints=limits))


@dataclass(frozen=True)
class Solution:
    pins: Pins
    wheels: Sequence[Wheel]
    """The local wheels that were given, and those fetched apart from the user's index."""

    @property
    def versions(self) -> dict[str, str]:
        local = {wheel.name: wheel.version for wheel in self.wheels}
        return {name: pin.version for name, pin in self.pins.items()} | local

    @property
    def remote_pins(self) -> list[Pin]:
        local = {wheel.name for wheel in self.wheels}
        return [pin for name, pin in self.pins.items() if name not in local]

    @property
    def exact_requirements(self) -> list[str]:
        return [pin.for_install for pin in self.remote_pins]


@dataclass(frozen=True)
class JaxSolver:
    cell: str
    members: Sequence[JaxPackage]
    resolver: Resolver
    preferred: Pins = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        return {member.name for member in self.members}

    def resolve(self, request: Request) -> Pins:
        return self.resolver.resolve(replace(request, preferred=[*self.preferred.values()]))

    def without_preferences(self, names: Collection[str]) -> "JaxSolver":
        kept = {name: pin for name, pin in self.preferred.items() if name not in names}
        return replace(self, preferred=kept)

    def solve(self, wanted: Wanted) -> Solution:
        # A locked JAX gives way where the backend has no plugin for it.
        if self.names & self.preferred.keys():
            with suppress(NoSolutionError):
                return self._fitting(wanted)
            return self.without_preferences(self.names).solve(wanted)
        try:
            return self._fitting(wanted)
        except NoSolutionError as error:
            raise self._explained(error, wanted) from None

    def wheel_records(self, solution: Solution) -> list[WheelRecord]:
        """Of the local wheels, and of the rest of the JAX set."""
        records = {wheel.name: wheel.record for wheel in solution.wheels}
        for member in self.members:
            if member.name not in records and (pin := solution.pins.get(member.name)):
                origin = "installed" if pin.name in self.resolver.installed else "release"
                filename = pin.wheel.filename if pin.wheel else ""
                sha256 = sha256_of(pin.wheel)
                records[pin.name] = WheelRecord(pin.name, pin.version, origin, sha256, filename)
        return list(records.values())

    def _explained(self, error: NoSolutionError, wanted: Wanted) -> NoSolutionError:
        of_set = [wheel for wheel in wanted.wheels if wheel.name in self.names]
        if wanted.request != Wanted().request or len(of_set) < len(wanted.wheels):
            pins = self.solve(Wanted(of_set)).pins
            is_released = "jaxlib" in pins and "jaxlib" not in self.resolver.installed
            newest = f" Its newest complete set has {pins['jaxlib']}." if is_released else ""
            return NoSolutionError(
                f"the project's requirements cannot be met together with JAX for {self.cell}",
                hint=f"See the conflict above.{newest} {self._how_to_choose()}",
                output=error.output,
            )
        if self.resolver.installed:
            return NoSolutionError(
                f"the installed JAX does not suit {self.cell}",
                hint=self._how_to_choose(),
                output=error.output or error.message,
            )
        local = {wheel.name for wheel in of_set}
        needed = [member.requirement for member in self.members if member.name not in local]
        beside = "".join(f" for {wheel.name} {wheel.version}" for wheel in of_set)
        if as_of := self.resolver.installer.as_of:
            beside += f", as of {as_of[:10]}"
        return NoSolutionError(
            f"{self.cell} has no complete set of wheels: {', '.join(needed)}{beside}",
            hint="They may not be published for this Python, platform or JAX release. Try "
            "another cell or JAXCI_JAX_VERSION, or bring the wheels as `prebuilt`.",
            output=error.output or error.message,
        )

    def require_wheels(self, limits: Sequence[str]) -> None:
        """Fails at once if the JAX that the project allows is not published for this Python."""
        request = Request(["jaxlib", "jax", *limits], only_binary=["jaxlib"], for_project=True)
        try:
            self.resolve(request)
        except NoSolutionError as error:
            python, allowed = self.resolver.installer.interpreter.name, ", ".join(limits) or "jax"
            raise NoSolutionError(
                f"jaxlib has no wheel for Python {python} that goes with {allowed}",
                hint="Run a cell of another Python, or allow another JAX.",
                output=error.output,
            ) from None

    def _how_to_choose(self) -> str:
        if installed := self.resolver.installed:
            versions = ", ".join(f"{name} {package.version}" for name, package in installed.items())
            return f"These are installed, and stay as they are: {versions}."
        return "JAXCI_JAX_VERSION chooses a release."

    def _fitting(self, wanted: Wanted) -> Solution:
        """Steps back past each plugin that is built for a later runtime than the cell's."""
        solution = self._converge(wanted, [])
        unfit: list[str] = []
        while found := self._mismatch(solution):
            wheel, problem = found
            hint = (
                "Take an older JAX, which is the default where nothing asks for this one, or a "
                "plugin that is built for this machine; or upgrade the machine."
            )
            if wheel in wanted.wheels or wheel.version in unfit:
                raise InstallError(problem, hint=hint)
            unfit.append(wheel.version)
            try:
                solution = self._converge(wanted, unfit)
            except NoSolutionError as error:
                message = f"{problem}, and no other meets the requirements of {self.cell}"
                raise InstallError(message, hint=hint, output=error.output) from None
            self.resolver.runner.journal.note(f"{problem}, so it is passed over")
        return solution

    def _mismatch(self, solution: Solution) -> tuple[Wheel, str] | None:
        local = {wheel.name: wheel for wheel in solution.wheels}
        for member in (member for member in self.members if member.runtime):
            wheel, pin = local.get(member.name), solution.pins.get(member.name)
            if not wheel and pin and pin.wheel:
                wheel = self._download(member, pin)
            if wheel and (problem := consistency.runtime_mismatch(wheel, member.runtime)):
                return wheel, problem
        return None

    def _converge(self, wanted: Wanted, unfit: Sequence[str]) -> Solution:
        """`unfit` are versions that no wheel of the plugin may have."""
        given = {wheel.name: wheel for wheel in wanted.wheels}
        followers = [member.name for member in self.members if member.follows_jaxlib]
        tied = [name for name in ("jax", *followers) if name not in given]
        release = release_of([given[name] for name in followers if name in given])
        for _ in range(_ROUNDS):
            solution = self._within(wanted, limits_on(tied, release, unfit))
            # A cold dry run gets no pins.
            if not solution.pins:
                return solution
            release = step_back({name: solution.versions[name] for name in followers}, given)
            if not release:
                return solution
        raise NoSolutionError(f"none of the last {_ROUNDS} releases has all of them")

    def _within(self, wanted: Wanted, limits: Mapping[str, str]) -> Solution:
        local = {wheel.name: wheel for wheel in wanted.wheels}
        for member in self.members:
            if member.name not in local and (member.index or member.prerelease):
                local[member.name] = self._fetch(member, limits.get(member.name, ""))
        bounds = [name + limit for name, limit in limits.items() if name not in local]
        return Solution(self.resolve(self._request(local, wanted, bounds)), list(local.values()))

    def _request(self, local: Mapping[str, Wheel], wanted: Wanted, bounds: list[str]) -> Request:
        extras = {name: {*wanted.extras} & {*wheel.extras} for name, wheel in local.items()}
        extras |= {member.name: {*member.extras} for member in self.members}
        wheels = [(wheel, extras[name]) for name, wheel in local.items()]
        remote = [member for member in self.members if member.name not in local]
        base = wanted.request
        lines = [with_extras(w.name, chosen) for w, chosen in wheels if w.name not in base.folders]
        lines += [member.requirement for member in remote]
        return replace(
            base,
            requirements=[*lines, *base.requirements],
            constraints=[*base.constraints, *bounds],
            wheels=wheels,
            only_binary=[member.name for member in remote],
        )

    def _fetch(self, member: JaxPackage, limit: str) -> Wheel:
        """Resolves one package alone, so that its index and its pre-releases reach no other."""
        request = Request(
            [member.name + member.specifier],
            [member.name + limit] if limit else [],
            only_binary=[member.name],
            dependencies=False,
            index=member.index,
            prerelease=member.prerelease,
            valid_for=version_stamp.today() if member.prerelease else "",
        )
        pin = self.resolve(request).get(member.name)
        if pin is None:
            return metadata.placeholder(self.resolver.cache.root, member.name, member.origin)
        return self._download(member, pin)

    def _download(self, member: JaxPackage, pin: Pin) -> Wheel:
        path, sha256 = self.resolver.fetch(pin.wheel, f"wheel of {pin}", index=member.index)
        if not path.exists():
            return metadata.placeholder(path.parent, member.name, member.origin)
        return metadata.read(path, member.origin, sha256)


def release_of(local: Sequence[Wheel]) -> str:
    """A local wheel of jaxlib or a plugin decides the release of the others, as a specifier."""
    if local and local[0].sha256:
        return f"=={Version(local[0].version).base_version}.*"
    return ""


def limits_on(names: Sequence[str], release: str, unfit: Sequence[str]) -> dict[str, str]:
    """The specifier that keeps each to `release`, and a plugin off the `unfit` versions."""
    limits = {}
    for name in names:
        parts = [release] if release else []
        if name not in ("jax", "jaxlib"):
            parts += [f"!={version}" for version in unfit]
        if parts:
            limits[name] = ",".join(parts)
    return limits


def step_back(versions: Mapping[str, str], fixed: Collection[str]) -> str:
    """A specifier for the oldest of these releases, if one that is not `fixed` is ahead of it."""
    releases = {name: Version(version).release for name, version in versions.items()}
    oldest = min(releases.values(), default=())
    if all(releases[name] == oldest for name in releases if name not in fixed):
        return ""
    # Just above the release and its post-releases: 0.12.0.1 is another release.
    return "<" + ".".join(map(str, (*oldest, 1)))
