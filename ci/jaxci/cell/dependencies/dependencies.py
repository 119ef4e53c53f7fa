"""Has uv list what a project needs, and adds the cell's JAX and jaxci's tools."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement

from jaxci.cell.installation import LocalWheels
from jaxci.cell.venvs import metadata, uv_project
from jaxci.cell.venvs.request import Request, Wheel, local_path, name_in, with_extras
from jaxci.cell.venvs.resolver import Pins
from jaxci.config import Project, Settings, declared
from jaxci.config.projects import discovery, groups
from jaxci.config.projects.requirements import TestRequirements
from jaxci.results import record
from jaxci.system import NoSolutionError
from jaxci.system.tables import Table
from . import locking, oldest, preferences
from .jax_solver import JaxSolver, Solution, Wanted
from .needs import extras_of

_Sources = dict[str, list[Table]]


class Dependencies:
    def __init__(
        self, project: Project, settings: Settings, solver: JaxSolver, needs: TestRequirements
    ) -> None:
        """Reads the lock file, or the record that is replayed."""
        self._project, self._settings, self._needs = project, settings, needs
        self._resolver = resolver = solver.resolver
        self._uv = resolver.installer.project
        self._lock = None
        if project.root == self._uv.folder:
            self._lock = locking.of_cell(resolver, settings, needs.all_extras, needs.groups)
        self.preferences = preferences.Preferences()
        if path := settings[declared.PINS_FROM]:
            self.preferences = preferences.of_record(record.read(path))
        elif self._lock and self._lock.is_followed:
            version = settings[declared.JAX_VERSION]
            self.preferences = preferences.of_lock(self._lock.locked.pins, solver.members, version)
        self.solver = replace(solver, preferred=self.preferences.pins)

    def solve(self, found: LocalWheels, tools: Sequence[str], built: Sequence[Wheel]) -> "Answer":
        """`built` are the wheels of the folders that an earlier answer has listed."""
        needs = self._needs
        stated = self._stated(found.own_wheels, needs.extras, [*needs.lines, *needs.in_groups])
        request = self._request(found, stated, tools)
        solver = self._preferring_lowest(Wanted(found.wheels, request, needs.extras))
        request = replace(request, built={wheel.name: wheel.requires for wheel in built})
        wanted = Wanted(found.wheels, request, needs.extras)
        if oldest.is_wanted(self._settings):
            return Answer.of(oldest.solve(solver, wanted, stated), built)
        return Answer.of(solver.solve(wanted), built)

    def completed(self, solution: Solution, found: LocalWheels, tools: Sequence[str]) -> Solution:
        """The solution, once it is checked against the lock, with the `tools` that it lacks."""
        if self._lock and solution.pins:
            # The lock has these as folders, with no version to compare.
            unlocked = {wheel.name for wheel in solution.wheels} - self.solver.names
            unlocked.update(wheel.name for wheel in found.own_wheels)
            stated = self._stated(found.own_wheels, (), self._needs.in_groups)
            needed = {name_in(each.name) for each in stated}
            solution = replace(solution, pins=self._lock.verified(solution, unlocked, needed))
        return replace(solution, pins=self._tools(solution, tools) | solution.pins)

    def offers(self, own: Sequence[Wheel]) -> dict[str, set[str]]:
        """The packages in each group and extra, by the line of `test-requires` that installs it."""
        choices = {}
        for name, lines in groups.readable(self._project).items():
            choices[f"--group {name}"] = f"--group={name}", self._stated((), (), lines)
        for wheel in own:
            for extra in wheel.extras:
                choices[f".[{extra}]"] = f"--extra={extra}", self._stated(own, [extra], ())
        found = {}
        for line, (flag, stated) in choices.items():
            found[line] = {name_in(each.name) for each in stated}
            if self._lock and self._lock.is_uvs:
                found[line] |= self._lock.reader.names_with(flag)
        return found

    def _request(
        self, found: LocalWheels, stated: Sequence[Requirement], tools: Sequence[str]
    ) -> Request:
        project, needs = self._project, self._needs
        local = {wheel.name for wheel in found.wheels}
        all_sources = self._uv.sources([*needs.all_extras, *needs.groups])
        sources = {
            name: all_sources[name] for name in all_sources.keys() - self.solver.names - local
        }

        read = [wheel for wheel in found.wheels if self._reads_folder(wheel, found)]
        folders = {wheel.name: found.folders[wheel.name] for wheel in read}
        offered = {extra for wheel in read for extra in wheel.extras}
        lines = [*needs.lines]
        if project.is_virtual and "project" in project.pyproject:
            folders[project.name], offered = project.root, needs.extras
        elif project.is_virtual:
            lines += [f"{name} @ {path.as_uri()}" for name, path in self._uv.members.items()]

        constraints = [line for line in found.constraints if name_in(line) not in local]
        constraints += [*needs.constraints, *tools]
        constraints += self._located("constraint-dependencies", sources)
        constraints += self._private(local, stated)
        overrides = self._against_sources(all_sources, found)
        overrides += self._located("override-dependencies", sources)
        for pin in self.preferences.commits:
            overrides.append(
                f"{with_extras(pin.name, extras_of([pin.name], stated))} @ {pin.direct}"
            )
        return Request(
            lines,
            constraints,
            overrides=overrides,
            folders=folders,
            extras=sorted(needs.extras & offered),
            groups=[f"{project.root / 'pyproject.toml'}:{name}" for name in needs.groups_for_uv],
            sources=sources,
            for_project=True,
            state=[
                self._uv.state,
                *map(uv_project.declarations, (project.root, *folders.values())),
            ],
        )

    def _against_sources(self, sources: _Sources, found: LocalWheels) -> list[str]:
        """Overrides that keep the JAX set from following `[tool.uv.sources]`."""
        local, overrides = {wheel.name for wheel in found.wheels}, []
        for member in self.solver.members:
            if member.name in sources and member.name not in found.own:
                note = f"{member.name} comes from JAXCI_*_FROM, not from its uv source"
                self._resolver.runner.journal.note(note)
                if member.name not in local:
                    overrides.append(member.requirement)
        return overrides

    def _private(self, local: set[str], stated: Sequence[Requirement]) -> list[str]:
        if not self._lock:
            return []
        by_url = {name_in(each.name) for each in stated if each.url}
        replayed = {pin.name for pin in self.preferences.commits}
        return self._lock.private(but=local | self.solver.names | by_url | replayed)

    def _reads_folder(self, wheel: Wheel, found: LocalWheels) -> bool:
        """Whether uv gets the wheel's folder, which alone has the sources of its requirements."""
        folder = found.folders.get(wheel.name)
        if folder is None or wheel.name in self.solver.names:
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
        settings, solver = self._settings, self.solver
        mode = settings.environ.get("UV_RESOLUTION") or self._uv.settings.get("resolution")
        is_free = settings[declared.RESOLUTION] == "auto" and not settings[declared.PINS_FROM]
        if is_free and mode not in (None, "highest"):
            lowest = replace(wanted, request=replace(wanted.request, resolution=mode))
            with suppress(NoSolutionError):
                pins = replace(solver, members=[]).solve(lowest).pins
                return replace(solver, preferred=pins | solver.preferred)
        return solver

    def _tools(self, solution: Solution, tools: Sequence[str]) -> Pins:
        """Resolved apart, to fit all else and to change none of it."""
        local = {wheel.name for wheel in solution.wheels}
        present = solution.pins.keys() | local
        lacking = [line for line in tools if name_in(line) not in present]
        if not lacking:
            return {}
        limits = [*self._needs.constraints, *solution.exact_requirements]
        wheels = [(wheel, ()) for wheel in solution.wheels]
        request = Request([*lacking, *self._needs.index_options], limits, wheels)
        return self.solver.without_preferences(present).resolve(request)

    def _stated(
        self, wheels: Sequence[Wheel], extras: Collection[str], lines: Sequence[str]
    ) -> list[Requirement]:
        return metadata.requirements_of(wheels, extras, lines, self._resolver.installer.interpreter)


@dataclass(frozen=True)
class Answer:
    solution: Solution
    folders: Sequence[Path]
    """The projects that it needs wheels of. uv would build those in place."""

    @classmethod
    def of(cls, solution: Solution, built: Sequence[Wheel]) -> "Answer":
        pins, folders = {}, []
        local = {wheel.name for wheel in solution.wheels}
        for name, pin in solution.pins.items():
            folder = local_path(pin.direct)
            if not (folder and folder.is_dir()):
                pins[name] = pin
            elif name not in local and uv_project.is_package(folder):
                folders.append(folder)
        return cls(Solution(pins, [*solution.wheels, *built]), folders)
