"""Finds the newest complete JAX set for a cell, together with whatever else the cell needs.

A resolver alone does not: most plugins state no requirement on jaxlib, and asking jax for an extra
that it lacks is only a warning.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.version import Version

from jaxci.cell.sources import version_stamp
from jaxci.cell.venvs.request import Pin, Request, Wheel, with_extras
from jaxci.cell.venvs.resolver import Pins, Resolver
from jaxci.system import InstallError, NoSolutionError
from . import consistency, metadata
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


@dataclass
class JaxSolver:
    cell: str
    members: Sequence[JaxPackage]
    resolver: Resolver

    def solve(self, wanted: Wanted) -> Solution:
        try:
            return self._despite_preferences(wanted)
        except NoSolutionError as error:
            names = {member.name for member in self.members}
            of_set = [wheel for wheel in wanted.wheels if wheel.name in names]
            if wanted.request != Wanted().request or len(of_set) < len(wanted.wheels):
                pins = self.solve(Wanted(of_set)).pins
                is_released = "jaxlib" in pins and "jaxlib" not in self.resolver.installed
                newest = f" Its newest complete set has {pins['jaxlib']}." if is_released else ""
                raise NoSolutionError(
                    f"the project's requirements cannot be met together with JAX for {self.cell}",
                    hint=f"See the conflict above.{newest} {self._how_to_choose()}",
                    output=error.output,
                ) from None
            if self.resolver.installed:
                raise NoSolutionError(
                    f"the installed JAX does not suit {self.cell}",
                    hint=self._how_to_choose(),
                    output=error.output or error.message,
                ) from None
            needed = [m.requirement for m in self.members if m.name not in {w.name for w in of_set}]
            beside = "".join(f" for {wheel.name} {wheel.version}" for wheel in of_set)
            if as_of := self.resolver.installer.as_of:
                beside += f", as of {as_of[:10]}"
            raise NoSolutionError(
                f"{self.cell} has no complete set of wheels: {', '.join(needed)}{beside}",
                hint="They may not be published for this Python, platform or JAX release. Try "
                "another cell or JAXCI_JAX_VERSION, or bring the wheels as `prebuilt`.",
                output=error.output or error.message,
            ) from None

    def require_wheels(self, limits: Sequence[str]) -> None:
        """Fails at once if the JAX that the project allows is not published for this Python."""
        request = Request(["jaxlib", "jax", *limits], only_binary=["jaxlib"], for_project=True)
        try:
            self.resolver.resolve(request)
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

    def _despite_preferences(self, wanted: Wanted) -> Solution:
        """A locked JAX gives way where the backend has no plugin for it."""
        try:
            return self._fitting(wanted)
        except NoSolutionError:
            given_up = [self.resolver.preferred.pop(member.name, None) for member in self.members]
            if not any(given_up):
                raise
        return self._fitting(wanted)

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
        limits: dict[str, str] = {}
        # A local wheel of the set decides the release of the others.
        if anchor := next((given[name] for name in followers if name in given), None):
            base = Version(anchor.version).base_version
            limits = dict.fromkeys(tied if anchor.sha256 else (), f"=={base}.*")
        plugins = [name for name in tied if name not in ("jax", "jaxlib")] if unfit else []
        for _ in range(_ROUNDS):
            for name in plugins:
                parts = [limits.get(name), *(f"!={version}" for version in unfit)]
                limits[name] = ",".join(filter(None, parts))
            apart = [m for m in self.members if (m.index or m.prerelease) and m.name not in given]
            local = given | {m.name: self._fetch(m, limits.get(m.name, "")) for m in apart}
            bounds = [name + limit for name, limit in limits.items() if name not in local]
            pins = self.resolver.resolve(self._request(local, wanted, bounds))
            versions = {name: pin.version for name, pin in pins.items()}
            versions |= {name: wheel.version for name, wheel in local.items()}
            releases = {name: Version(versions[name]).release for name in followers if pins}
            oldest = min(releases.values(), default=())
            ahead = [name for name in releases if releases[name] > oldest and name not in given]
            if not ahead:
                return Solution(pins, list(local.values()))
            # Just above the release and its post-releases: 0.12.0.1 is another release.
            ceiling = "<" + ".".join(map(str, (*oldest, 1)))
            limits = dict.fromkeys(tied, ceiling)
        raise NoSolutionError(f"none of the last {_ROUNDS} releases has all of them")

    def _request(self, local: Mapping[str, Wheel], wanted: Wanted, bounds: list[str]) -> Request:
        extras = {*wanted.extras}
        members = {member.name: member for member in self.members}
        wheels = [
            (wheel, members[name].extras if name in members else extras & {*wheel.extras})
            for name, wheel in local.items()
        ]
        remote = [member for name, member in members.items() if name not in local]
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
        pin = self.resolver.resolve(request).get(member.name)
        if pin is None:
            return metadata.placeholder(self.resolver.cache.root, member.name, member.origin)
        return self._download(member, pin)

    def _download(self, member: JaxPackage, pin: Pin) -> Wheel:
        path, sha256 = self.resolver.fetch(pin.wheel, f"wheel of {pin}", index=member.index)
        if not path.exists():
            return metadata.placeholder(path.parent, member.name, member.origin)
        return metadata.read(path, member.origin, sha256)
