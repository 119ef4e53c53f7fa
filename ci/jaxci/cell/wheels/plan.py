"""Decides how a cell gets each wheel that does not come from an index."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from jaxci.cell.dependencies.jax_set import JaxPackage
from jaxci.config.projects.project import WheelSource


@dataclass(frozen=True)
class WheelPlan:
    of_jax_set: Sequence[JaxPackage]
    """Each is built or prebuilt. jax is last, since its release can depend on the others."""
    to_build: Sequence[WheelSource]
    """The project's own."""
    to_pick: Sequence[str]
    """The project's own that are in the output folder."""


def of_cell(
    members: Sequence[JaxPackage],
    sources: Sequence[WheelSource],
    names: Mapping[str, str],
    in_output: Collection[str] | None,
) -> WheelPlan:
    """`names` has the package in each folder of the project's `wheels`, where a file states it.

    `in_output` has the packages in the output folder, or is None if the project is to be built.
    """
    of_jax_set = []
    for member in [*members[1:], members[0]]:
        is_own = member.name != "jax" and member.name in names.values()
        if member.origin == "prebuilt" or (member.origin == "source" and not is_own):
            of_jax_set.append(member)
    taken = {member.name for member in of_jax_set}
    stated = [names[source.path] if source.is_pep517 else "" for source in sources]
    if in_output is None:
        to_build = [each for each, name in zip(sources, stated, strict=True) if name not in taken]
        return WheelPlan(of_jax_set, to_build, ())
    if not all(stated):
        # Only a build would tell a name, so every other wheel there is taken.
        stated = sorted({*in_output} - {member.name for member in members})
    return WheelPlan(of_jax_set, (), [name for name in stated if name not in taken])
