"""What a project needs in its venv besides its wheels and JAX, and what more it could have."""

from collections.abc import Sequence
from pathlib import Path

from jaxci.cell.venvs.interpreters import Interpreter
from jaxci.cell.venvs.request import Wheel, name_in
from jaxci.config import Backend, Project
from jaxci.config.projects import groups, package_sources, requirements
from jaxci.config.projects.requirements import TestRequirements
from jaxci.system import BuildError, InstallError
from . import backend_extra, metadata
from .collector import LocalWheels, WheelCollector


def gather(
    collector: WheelCollector, found: LocalWheels, backend: Backend, stated: list[str] | None
) -> TestRequirements:
    """The `stated` requirements, or the tests'. Those that are folders are built into `found`."""
    project, members, journal = (
        collector.project,
        collector.solver.members,
        collector.runner.journal,
    )
    installer = collector.solver.resolver.installer
    own = [wheel for wheel in found.wheels if wheel.name in found.own and wheel.name != "jax"]
    more = backend_extra.lines(own, backend, members, installer.interpreter, journal)
    extras = {extra for wheel in own for extra in wheel.extras}
    needs = requirements.for_tests(project, extras, [*backend.requirements, *more], stated)
    add_sources(collector, needs)
    # A dry run has not built the wheels, so it cannot know which extras they have.
    known = all(wheel.sha256 for wheel in found.wheels)
    if known and (missing := needs.extras.difference(*(w.extras for w in found.wheels))):
        raise BuildError(f"the tests require the extra {min(missing)}, which no wheel has")
    return needs


def add_sources(collector: WheelCollector, needs: TestRequirements) -> None:
    """Builds the folders that are required, and adds to `needs` where else packages come from."""
    project, members, journal = (
        collector.project,
        collector.solver.members,
        collector.runner.journal,
    )
    # uv reads these two itself.
    if collector.solver.resolver.installer.name != "uv":
        needs.constraints += requirements.of_uv(project, "constraint-dependencies")
        if requirements.of_uv(project, "override-dependencies"):
            raise InstallError("pip cannot follow [tool.uv]'s overrides", hint="That takes uv.")
    for name, source in package_sources.of_uv(project):
        if isinstance(source, Path):
            needs.paths.append(source)
        elif any(member.name == name for member in members):
            journal.note(f"{name} comes from where JAXCI_*_FROM says, not from [tool.uv.sources]")
        elif source:
            # As a constraint, it is fetched only if something requires it.
            needs.constraints.append(source)
        else:
            journal.note(f"{name} comes from the usual index, whatever [tool.uv.sources] says")
    collector.add_required(needs.paths)
    collector.add_required_by_url(needs.extras)


def offers(project: Project, own: Sequence[Wheel], interpreter: Interpreter) -> dict[str, set[str]]:
    """The packages in each group and extra, by the line of `test-requires` that installs it."""
    found = {
        f"--group {name}": metadata.requirements_of((), (), lines, interpreter)
        for name, lines in groups.readable(project).items()
    }
    for extra in (extra for wheel in own for extra in wheel.extras):
        found[f".[{extra}]"] = metadata.requirements_of(own, [extra], (), interpreter)
    return {line: {name_in(each.name) for each in stated} for line, stated in found.items()}
