"""Has uv list what a project needs, and adds the cell's JAX and jaxci's tools."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from jaxci.cell.installation import LocalWheels
from jaxci.cell.venvs import metadata, uv_project
from jaxci.cell.venvs.request import Pin, Request, Wheel, local_path, name_in, with_extras
from jaxci.cell.venvs.resolver import Pins
from jaxci.cell.venvs.uv_project import UvProject
from jaxci.config import Project, Settings, declared
from jaxci.config.projects import discovery, groups
from jaxci.config.projects.requirements import TestRequirements
from jaxci.system import NoSolutionError
from jaxci.system.tables import Table
from . import oldest
from .jax_set import JaxPackage
from .jax_solver import JaxSolver, Solution, Wanted
from .locking import Locking

_Sources = dict[str, list[Table]]


@dataclass(frozen=True)
class Dependencies:
    project: Project
    settings: Settings
    solver: JaxSolver
    jax_set: Sequence[JaxPackage]
    """The cell's. The solver's own members can be fewer."""
    found: LocalWheels
    needs: TestRequirements
    tools: Sequence[str]
    lock: Locking | None
    commits: Sequence[Pin]
    """Of a replay's packages from git."""

    def solve(self, built: Sequence[Wheel]) -> tuple[Solution, list[Path]]:
        """The solution, and the folders that it needs wheels of. uv would build those in place.

        `built` are the wheels of the folders that an earlier answer has listed.
        """
        found, needs = self.found, self.needs
        stated = self._stated(found.own_wheels, needs.extras, [*needs.lines, *needs.in_groups])
        request = self._request(stated)
        solver = self._preferring_lowest(Wanted(found.wheels, request, needs.extras))
        request = replace(request, built={wheel.name: wheel.requires for wheel in built})
        wanted = Wanted(found.wheels, request, needs.extras)
        solution = oldest.solve_if_wanted(self.settings, solver, wanted, stated)

        pins, folders = {}, []
        local = {wheel.name for wheel in solution.wheels}
        for name, pin in solution.pins.items():
            folder = local_path(pin.direct)
            if not (folder and folder.is_dir()):
                pins[name] = pin
            elif name not in local and uv_project.is_package(folder):
                folders.append(folder)
        return Solution(pins, [*solution.wheels, *built]), folders

    def completed(self, solution: Solution) -> Solution:
        """The solution, once it is checked against the lock, with the tools that it lacks."""
        if self.lock and solution.pins:
            own = self.found.own_wheels
            # The lock has these as folders, with no version to compare.
            unlocked = {wheel.name for wheel in solution.wheels} - self._jax_names
            unlocked.update(wheel.name for wheel in own)
            needed = {name_in(each.name) for each in self._stated(own, (), self.needs.in_groups)}
            solution = replace(solution, pins=self.lock.verified(solution, unlocked, needed))
        return replace(solution, pins=self._tools(solution) | solution.pins)

    def offers(self) -> dict[str, set[str]]:
        """The packages in each group and extra, by the line of `test-requires` that installs it."""

        def packages(flag: str, stated: Sequence[Requirement]) -> set[str]:
            names = {name_in(each.name) for each in stated}
            if self.lock and self.lock.is_uvs:
                names |= self.lock.reader.names_with(flag)
            return names

        found = {}
        for name, lines in groups.readable(self.project).items():
            found[f"--group {name}"] = packages(f"--group={name}", self._stated((), (), lines))
        own = self.found.own_wheels
        for extra in (extra for wheel in own for extra in wheel.extras):
            found[f".[{extra}]"] = packages(f"--extra={extra}", self._stated(own, [extra], ()))
        return found

    @property
    def _uv(self) -> UvProject:
        return self.solver.resolver.installer.project

    @property
    def _jax_names(self) -> set[str]:
        return {member.name for member in self.jax_set}

    def _request(self, stated: Sequence[Requirement]) -> Request:
        project, needs, found = self.project, self.needs, self.found
        all_sources = self._uv.sources([*needs.all_extras, *needs.groups])
        sources = {
            name: all_sources[name] for name in all_sources.keys() - self._jax_names - found.names
        }

        read = [wheel for wheel in found.wheels if self._reads_folder(wheel)]
        folders = {wheel.name: found.folders[wheel.name] for wheel in read}
        offered = {extra for wheel in read for extra in wheel.extras}
        lines = [*needs.lines]
        if project.is_virtual and "project" in project.pyproject:
            folders[project.name] = project.root
            offered = needs.extras
        elif project.is_virtual:
            lines += [f"{name} @ {path.as_uri()}" for name, path in self._uv.members.items()]

        constraints = [line for line in found.constraints if name_in(line) not in found.names]
        constraints += [*needs.constraints, *self.tools]
        constraints += self._located("constraint-dependencies", sources)
        constraints += self._private(stated)
        overrides = self._against_sources(all_sources)
        overrides += self._located("override-dependencies", sources)
        for pin in self.commits:
            name = with_extras(pin.name, metadata.extras_of([pin.name], stated))
            overrides.append(f"{name} @ {pin.direct}")
        declarations = map(uv_project.declarations, (project.root, *folders.values()))
        return Request(
            lines,
            constraints,
            overrides=overrides,
            folders=folders,
            extras=sorted(needs.extras & offered),
            groups=[f"{project.root / 'pyproject.toml'}:{name}" for name in needs.groups_for_uv],
            sources=sources,
            for_project=True,
            state=[self._uv.state, *declarations],
        )

    def _against_sources(self, sources: _Sources) -> list[str]:
        """Overrides that keep the JAX set from following `[tool.uv.sources]`."""
        overrides = []
        for member in self.jax_set:
            if member.name in sources and member.name not in self.found.own:
                note = f"{member.name} comes from JAXCI_*_FROM, not from its uv source"
                self.solver.resolver.runner.journal.note(note)
                if member.name not in self.found.names:
                    overrides.append(member.requirement)
        return overrides

    def _private(self, stated: Sequence[Requirement]) -> list[str]:
        if not self.lock:
            return []
        by_url = {name_in(each.name) for each in stated if each.url}
        replayed = {pin.name for pin in self.commits}
        return self.lock.private(but=self.found.names | self._jax_names | by_url | replayed)

    def _reads_folder(self, wheel: Wheel) -> bool:
        """Whether uv gets the wheel's folder, which alone has the sources of its requirements."""
        folder = self.found.folders.get(wheel.name)
        if folder is None or wheel.name in self._jax_names:
            return False
        table = discovery.read_pyproject(folder).get("project")
        has_paths = any("file:" in line for line in wheel.requires)
        if table is None:
            return has_paths and (folder / "pyproject.toml").is_file()
        # uv would run the backend in the checkout to learn them.
        is_dynamic = {"dependencies", "optional-dependencies"} & {*table.get("dynamic", ())}
        return not is_dynamic or has_paths or bool(self._uv.sources())

    def _located(self, key: str, sources: _Sources) -> list[str]:
        """`uv sync` follows the sources of constraints and overrides, and `uv pip` does not."""
        lines = [line for line in self._uv.settings.get(key, ()) if name_in(str(line)) in sources]
        if not lines:
            return []
        pins = self.solver.resolve(Request(lines, dependencies=False, sources=sources))
        return [pin.for_install for pin in pins.values()]

    def _preferring_lowest(self, wanted: Wanted) -> JaxSolver:
        """uv's `resolution` is for the project's packages, and not for what jaxci adds."""
        settings, solver = self.settings, self.solver
        mode = settings.environ.get("UV_RESOLUTION") or self._uv.settings.get("resolution")
        is_free = settings[declared.RESOLUTION] == "auto" and not settings[declared.PINS_FROM]
        if is_free and mode not in (None, "highest"):
            lowest = replace(wanted, request=replace(wanted.request, resolution=mode))
            with suppress(NoSolutionError):
                pins = replace(solver, members=[]).solve(lowest).pins
                return replace(solver, preferred=pins | solver.preferred)
        return solver

    def _tools(self, solution: Solution) -> Pins:
        """Resolved apart, to fit all else and to change none of it."""
        present = solution.versions
        lacking = [line for line in self.tools if name_in(line) not in present]
        if not lacking:
            return {}
        limits = [*self.needs.constraints, *solution.exact_requirements]
        wheels = [(wheel, ()) for wheel in solution.wheels]
        request = Request([*lacking, *self.needs.index_options], limits, wheels)
        return self.solver.without_preferences(present).resolve(request)

    def _stated(
        self, wheels: Sequence[Wheel], extras: Collection[str], lines: Sequence[str]
    ) -> list[Requirement]:
        interpreter = self.solver.resolver.installer.interpreter
        return metadata.requirements_of(wheels, extras, lines, interpreter)
