"""The project's `[[tool.jaxci.pin]]` tables, which keep a release that breaks it out of cells."""

from collections.abc import Collection

from packaging.requirements import Requirement

from jaxci.cell.venvs.request import name_in
from jaxci.config import Project, Settings, declared
from jaxci.system import SettingsError


def in_force(project: Project, settings: Settings, chosen: Collection[str]) -> list[str]:
    """As constraints. `chosen` are the packages that are not taken as releases from the index."""
    stated = [pin.requirement for pin in project.config.pin]
    lifted = settings[declared.UNPIN]
    if lifted and Requirement(lifted) not in map(Requirement, stated):
        raise SettingsError(
            f"{settings.describe(declared.UNPIN)} is no pin of the project",
            hint=f"It has {', '.join(stated) or 'none'}.",
        )
    if settings[declared.JAX_VERSION]:
        chosen = {*chosen, "jax", "jaxlib"}
    kept = (line for line in stated if not lifted or Requirement(line) != Requirement(lifted))
    return [line for line in kept if name_in(line) not in chosen]
