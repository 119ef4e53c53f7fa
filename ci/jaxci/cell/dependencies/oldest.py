"""Finds the lowest versions that a project's requirements allow.

They are resolved apart from all else. Together with the rest, a resolver would raise them to suit
the newest release of some other package.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxci.cell.venvs.request import Request, with_extras
from jaxci.cell.venvs.resolver import Pins
from jaxci.config import Settings, declared
from jaxci.system import NoSolutionError
from .jax_set import FIRST_TO_REQUIRE_JAXLIB
from .jax_solver import JaxSolver, Solution, Wanted

# An old JAX states no upper bound for these, and often fails with their later releases.
_UNDER_JAX = ("numpy", "scipy", "ml-dtypes")
_FLOORS = (">=", ">", "~=", "==")


def solve_if_wanted(
    settings: Settings, solver: JaxSolver, wanted: Wanted, stated: Sequence[Requirement] = ()
) -> Solution:
    """The solver's own solution, or under `oldest` one with the lowest that `stated` allows."""
    newest = solver.solve(wanted)
    # A replay has its versions from the record.
    is_wanted = settings[declared.RESOLUTION] == "oldest" and not settings[declared.PINS_FROM]
    if not (is_wanted and newest.pins):
        return newest
    free = {name for name, pin in newest.pins.items() if not pin.direct and not _is_pytest(name)}
    followers = {member.name for member in solver.members if member.follows_jaxlib}
    lowered = {"jax", *followers, *_UNDER_JAX, *map(_name, filter(_has_floor, stated))} & free
    if unbounded := sorted({*map(_name, stated)} & free - lowered):
        solver.resolver.runner.journal.note(f"no lower bound is stated for {', '.join(unbounded)}")

    def solve_with(direct: Collection[str]) -> Solution:
        request = _request(solver, wanted, newest, stated, direct)
        pins = _lowest_set(solver, request, followers & free)
        if not pins:
            return newest
        exact = lowered - followers if "jax" in lowered else lowered
        limits = [str(pins[name]) for name in sorted(exact) if name in pins]
        # The newest of these is the one that was released with that jax.
        if {"jax", "jaxlib"} <= lowered:
            limits.append(f"jaxlib<={pins['jax'].version}")
        return solver.solve(wanted.within(limits))

    try:
        return solve_with(lowered)
    except NoSolutionError:
        # No release of one of the others goes with those versions.
        return solve_with(newest.pins.keys() & {*map(_name, stated), *lowered})


def _request(
    solver: JaxSolver,
    wanted: Wanted,
    newest: Solution,
    stated: Sequence[Requirement],
    direct: Collection[str],
) -> Request:
    """For the packages in `direct`, JAX first, and with the JAX wheels that are on this machine."""
    local = {wheel.name for wheel in newest.wheels}
    lines = []
    for member in solver.members:
        if member.name in local:
            lines.append(member.name)
        elif member.name in direct:
            lines.append(member.name + member.specifier)
    lines += [line for line in wanted.request.requirements if line.startswith("-")]
    lines += [_without_marker(each) for each in stated if _name(each) in {*direct} - local]
    lines += [name for name in _UNDER_JAX if name in direct]
    # An old release with no wheel for this Python rarely builds on it.
    binary = [name for name in sorted(direct) if newest.pins[name].wheel]
    wheels = [(wheel, ()) for wheel in newest.wheels]
    without_project = replace(wanted.request, folders={}, extras=(), groups=(), built={})
    return replace(
        without_project,
        requirements=lines,
        wheels=wheels,
        only_binary=binary,
        resolution="lowest-direct",
    )


def _lowest_set(solver: JaxSolver, request: Request, followers: Collection[str]) -> Pins:
    """Steps up to the first release that jaxlib and every plugin have, and jax is not below."""
    tied = [n for n in ("jax", *sorted(followers)) if n in request.only_binary]
    floors: list[str] = []
    while True:
        pins = solver.resolver.resolve(
            replace(request, constraints=[*request.constraints, *floors])
        )
        releases = {name: Version(pins[name].version).release for name in tied if pins}
        floor = max((releases[name] for name in releases if name in followers), default=())
        # Such a jax does not say which jaxlib it needs, and surely works with its own.
        if "jaxlib" in releases and releases.get("jax", ()) < FIRST_TO_REQUIRE_JAXLIB.release:
            floor = max(releases.values())
        if all(release >= floor for release in releases.values()):
            return pins
        floors = [f"{name}>={'.'.join(map(str, floor))}" for name in tied]


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _without_marker(requirement: Requirement) -> str:
    bound = f" @ {requirement.url}" if requirement.url else str(requirement.specifier)
    return with_extras(requirement.name, requirement.extras) + bound


def _has_floor(requirement: Requirement) -> bool:
    return any(part.operator in _FLOORS for part in requirement.specifier)


def _is_pytest(name: str) -> bool:
    """jaxci's own tools, and the plugins that have to fit them."""
    return name.partition("-")[0] == "pytest"
