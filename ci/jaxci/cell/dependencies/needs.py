"""What a cell asks for besides its wheels and JAX: the tests' requirements, and the backend's."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from packaging.utils import canonicalize_name

from jaxci.cell.installation import LocalWheels
from jaxci.cell.venvs import metadata
from jaxci.cell.venvs.interpreters import Interpreter
from jaxci.cell.venvs.request import Wheel
from jaxci.config import Backend, Project, Settings, declared
from jaxci.config.projects import requirements
from jaxci.config.projects.requirements import TestRequirements
from jaxci.system import BuildError, ProjectError, did_you_mean, tables

_VENDOR_RELEASE = re.compile(r"(?:cuda|rocm)\d+")


class BackendExtra(NamedTuple):
    """What the project's own extra for a backend, such as `cuda`, adds to a cell."""

    name: str = ""
    requirements: Sequence[str] = ()
    note: str = ""


def backend_extra(
    own: Sequence[Wheel], backend: Backend, jax_set: Collection[str], interpreter: Interpreter
) -> BackendExtra:
    """Its requirements are without jax's own extras: the cell has chosen the plugin."""
    own = [wheel for wheel in own if wheel.name != "jax"]
    offered = {extra for wheel in own for extra in wheel.extras}
    extra = next((name for name in backend.project_extras or [backend.name] if name in offered), "")
    if not extra:
        return BackendExtra()
    always = metadata.requirements_of(own, (), (), interpreter)
    with_extra = metadata.requirements_of(own, [extra], (), interpreter)
    added = [each for each in with_extra if each not in always]
    of_jax = " ".join(f"{each.name}{each.extras}" for each in added if each.name.startswith("jax"))
    if other := {*_VENDOR_RELEASE.findall(of_jax)} - {*_VENDOR_RELEASE.findall(" ".join(jax_set))}:
        return BackendExtra(
            note=f"the project's extra {extra} is left out, since it is for {min(other)}"
        )
    local = {wheel.name for wheel in own}
    lines = []
    for requirement in added:
        name = canonicalize_name(requirement.name)
        requirement.marker = None
        if name in jax_set:
            requirement.extras = set()
        if name not in local:
            lines.append(str(requirement))
    return BackendExtra(extra, lines, f"the project's extra {extra} is installed too")


def before_building(project: Project) -> TestRequirements:
    """A build can need the locked JAX before any wheel has said which extras there are."""
    with suppress(ProjectError):
        return requirements.for_tests(project, _declared_extras(project))
    return TestRequirements()


def of_tests(
    project: Project,
    found: LocalWheels,
    backend: Backend,
    extra: BackendExtra,
    stated: list[str] | None,
    settings: Settings,
) -> TestRequirements:
    """The `stated` requirements or else the tests', and those of the backend."""
    offered = {name for wheel in found.own_wheels if wheel.name != "jax" for name in wheel.extras}
    if project.is_virtual:
        offered = _declared_extras(project)
    more = [*backend.requirements, *extra.requirements]
    if stated is None:
        more += settings[declared.WITH]
        more += [f".[{name}]" for name in settings[declared.EXTRAS]]
        more += [f"--group {name}" for name in settings[declared.GROUPS]]
    needs = requirements.for_tests(project, offered, more, stated)
    missing = needs.extras.difference(offered, *(wheel.extras for wheel in found.wheels))
    # A dry run has not built the wheels, so it cannot know which extras they have.
    if missing and all(wheel.sha256 for wheel in found.wheels):
        hint = did_you_mean(min(missing), offered)
        raise BuildError(
            f"the tests require the extra {min(missing)}, which no wheel has", hint=hint
        )
    return replace(needs, backend_extra=extra.name)


def with_implied(
    needs: TestRequirements, project: Project, found: LocalWheels, interpreter: Interpreter
) -> TestRequirements:
    """Adds the project's bounds on JAX, and the extras that requirements ask of its own wheels.

    Those wheels are overrides, and uv drops what a requirement asks of an override.
    """
    lines = [*needs.lines, *requirements.of_jax_extra(project)]
    all_lines = [*lines, *needs.in_groups]
    stated = metadata.requirements_of(found.own_wheels, needs.extras, all_lines, interpreter)
    return replace(needs, lines=lines, extras=needs.extras | metadata.extras_of(found.own, stated))


def _declared_extras(project: Project) -> set[str]:
    return {*tables.at(project.pyproject, "project", "optional-dependencies")}
