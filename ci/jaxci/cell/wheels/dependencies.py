"""Has uv list what a project needs, and adds the cell's JAX and jaxci's tools."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from jaxci.cell.venvs import uv_project
from jaxci.cell.venvs.request import Pin, Request, Wheel, local_path, name_in, with_extras
from jaxci.cell.venvs.resolver import Pins
from jaxci.config import declared
from jaxci.config.projects import discovery, groups, requirements
from jaxci.config.projects.requirements import TestRequirements
from jaxci.results import record
from jaxci.system import NoSolutionError, ProjectError, tables
from . import locking, metadata, oldest
from .collector import LocalWheels, WheelCollector
from .jax_solver import JaxSolver, Solution, Wanted

_COMMIT = re.compile(r"[0-9a-f]{7,64}")


class Dependencies:
    def __init__(self, collector: WheelCollector) -> None:
        self._collector, self._project = collector, collector.project
        self._settings, self._resolver = collector.settings, collector.solver.resolver
        self._uv, self._journal = self._resolver.installer.project, collector.runner.journal
        self._jax_set = {member.name for member in collector.solver.members}
        self._commits: list[Pin] = []
        # A build can need the locked JAX before any wheel has said which extras there are.
        needs = TestRequirements()
        with suppress(ProjectError):
            extras = tables.at(self._project.pyproject, "project", "optional-dependencies")
            needs = requirements.for_tests(self._project, extras)
        self._follow(needs)

    def solve(
        self, found: LocalWheels, needs: TestRequirements, tools: Sequence[str], solver: JaxSolver
    ) -> Solution:
        """The folders that uv lists are built, and are among the solution's wheels."""
        own = [wheel for wheel in found.wheels if wheel.name in found.own]
        needs = replace(needs, lines=[*needs.lines, *requirements.of_jax_extra(self._project)])
        stated = self._stated(own, needs.extras, [*needs.lines, *needs.in_groups])
        # An override loses the extras that a requirement asks of it.
        needs = replace(needs, extras=needs.extras | _extras_of(found.own, stated))
        self._follow(needs)
        wanted = Wanted(found.wheels, self._request(found, needs, stated, tools), needs.extras)
        self._prefer_lowest(wanted, solver)
        solution = self._with_folders_built(wanted, solver, stated)
        if self._locking and solution.pins:
            # The lock has these as folders, with no version to compare.
            unlocked = {wheel.name for wheel in solution.wheels} - self._jax_set
            unlocked.update(wheel.name for wheel in own)
            needed = {name_in(each.name) for each in self._stated(own, (), needs.in_groups)}
            solution = replace(solution, pins=self._locking.verified(solution, unlocked, needed))
        return replace(solution, pins=self._tools(solution, tools, needs) | solution.pins)

    def offers(self, own: Sequence[Wheel]) -> dict[str, set[str]]:
        """The packages in each group and extra, by the line of `test-requires` that installs it."""
        choices = {
            f"--group {name}": (f"--group={name}", self._stated((), (), lines))
            for name, lines in groups.readable(self._project).items()
        }
        for extra in (extra for wheel in own for extra in wheel.extras):
            choices[f".[{extra}]"] = f"--extra={extra}", self._stated(own, [extra], ())
        found = {}
        for line, (flag, stated) in choices.items():
            found[line] = {name_in(each.name) for each in stated}
            if self._locking and self._locking.is_uvs:
                found[line] |= self._locking.reader.names_with(flag)
        return found

    def _follow(self, needs: TestRequirements) -> None:
        """Has the resolver prefer the versions of the lock file, or of the replayed run."""
        resolver, settings = self._resolver, self._settings
        self._locking = None
        if self._project.root == self._uv.folder:
            self._locking = locking.of_cell(resolver, settings, needs.all_extras, needs.groups)
        if path := settings[declared.PINS_FROM]:
            run = record.read(path)
            resolver.prefer_recorded(run)
            by_url = [Pin(name, "", url) for name, url in run.direct_urls.items()]
            self._commits = [pin for pin in by_url if _COMMIT.fullmatch(pin.commit)]
        elif self._locking and self._locking.is_followed:
            members = self._collector.solver.members
            chosen = {m.name for m in members if m.origin != "release" or m.index}
            if settings[declared.JAX_VERSION] or chosen & {"jax", "jaxlib"}:
                chosen |= {"jax", *(m.name for m in members if m.follows_jaxlib)}
            pins = self._locking.locked.pins
            resolver.preferred = {name: pins[name] for name in pins if name not in chosen}

    def _request(
        self,
        found: LocalWheels,
        needs: TestRequirements,
        stated: Sequence[Requirement],
        tools: Sequence[str],
    ) -> Request:
        root, local = self._project.root, {wheel.name for wheel in found.wheels}
        sources = self._uv.sources([*needs.all_extras, *needs.groups])
        overrides = []
        for member in self._collector.solver.members:
            if member.name in sources and member.name not in found.own:
                self._journal.note(f"{member.name} comes from JAXCI_*_FROM, not from its uv source")
                overrides += [] if member.name in local else [member.requirement]
        sources = {name: sources[name] for name in sources.keys() - self._jax_set - local}
        read = [w for w in found.wheels if self._reads_folder(w, found.folders.get(w.name))]
        folders = {wheel.name: found.folders[wheel.name] for wheel in read}
        offered = {extra for wheel in read for extra in wheel.extras}
        lines = [*needs.lines]
        if self._project.is_virtual and "project" in self._project.pyproject:
            folders[self._project.name], offered = root, needs.extras
        elif self._project.is_virtual:
            lines += [f"{name} @ {path.as_uri()}" for name, path in self._uv.members.items()]
        constraints = [line for line in found.constraints if name_in(line) not in local]
        constraints += [*needs.constraints, *tools]
        constraints += self._located("constraint-dependencies", sources)
        overrides += self._located("override-dependencies", sources)
        for pin in self._commits:
            name = with_extras(pin.name, _extras_of([pin.name], stated))
            overrides.append(f"{name} @ {pin.direct}")
        if self._locking:
            by_url = {name_in(each.name) for each in stated if each.url}
            replayed = {pin.name for pin in self._commits}
            constraints += self._locking.private(but=local | self._jax_set | by_url | replayed)
        return Request(
            lines,
            constraints,
            overrides=overrides,
            folders=folders,
            extras=sorted(needs.extras & offered),
            groups=[f"{root / 'pyproject.toml'}:{name}" for name in needs.groups_for_uv],
            sources=sources,
            for_project=True,
            state=[self._uv.state, *map(uv_project.declarations, (root, *folders.values()))],
        )

    def _reads_folder(self, wheel: Wheel, folder: Path | None) -> bool:
        """Whether uv gets the wheel's folder, which alone has the sources of its requirements."""
        if folder is None or wheel.name in self._jax_set:
            return False
        table = discovery.read_pyproject(folder).get("project")
        has_paths = any("file:" in line for line in wheel.requires)
        if table is None:
            return has_paths and (folder / "pyproject.toml").is_file()
        # uv would run the backend in the checkout to learn them.
        is_dynamic = {"dependencies", "optional-dependencies"} & {*table.get("dynamic", ())}
        return not is_dynamic or has_paths or bool(self._uv.sources())

    def _located(self, key: str, sources: dict[str, list[tables.Table]]) -> list[str]:
        """`uv sync` follows the sources of constraints and overrides, and `uv pip` does not."""
        lines = [line for line in self._uv.settings.get(key, ()) if name_in(str(line)) in sources]
        if not lines:
            return []
        pins = self._resolver.resolve(Request(lines, dependencies=False, sources=sources))
        return [pin.for_install for pin in pins.values()]

    def _prefer_lowest(self, wanted: Wanted, solver: JaxSolver) -> None:
        """uv's `resolution` is for the project's packages, and not for what jaxci adds."""
        settings = self._settings
        mode = settings.environ.get("UV_RESOLUTION") or self._uv.settings.get("resolution")
        is_free = settings[declared.RESOLUTION] == "auto" and not settings[declared.PINS_FROM]
        if is_free and mode not in (None, "highest"):
            lowest = replace(wanted, request=replace(wanted.request, resolution=mode))
            with suppress(NoSolutionError):
                pins = replace(solver, members=[]).solve(lowest).pins
                self._resolver.preferred = pins | self._resolver.preferred

    def _with_folders_built(
        self, wanted: Wanted, solver: JaxSolver, stated: Sequence[Requirement]
    ) -> Solution:
        built: list[Wheel] = []
        while True:
            if oldest.is_wanted(self._settings):
                solution = oldest.solve(solver, wanted, stated)
            else:
                solution = solver.solve(wanted)
            pins, folders = self._without_folders(solution)
            latest = [self._collector.build_required(folder) for folder in folders]
            if latest == built:
                return Solution(pins, [*solution.wheels, *built])
            # Again, since a backend can take a folder's requirements from any of its files.
            built, requires = latest, {wheel.name: wheel.requires for wheel in latest}
            wanted = replace(wanted, request=replace(wanted.request, built=requires))

    def _without_folders(self, solution: Solution) -> tuple[Pins, list[Path]]:
        """The pins to install, and the folders to build. uv would build those in place."""
        pins, folders = {}, []
        local = {wheel.name for wheel in solution.wheels}
        for name, pin in solution.pins.items():
            folder = local_path(pin.direct)
            if not (folder and folder.is_dir()):
                pins[name] = pin
            elif name not in local and uv_project.is_package(folder):
                folders.append(folder)
        return pins, folders

    def _tools(self, solution: Solution, tools: Sequence[str], needs: TestRequirements) -> Pins:
        """Resolved apart, to fit all else and to change none of it."""
        local = {wheel.name: wheel for wheel in solution.wheels}
        present = solution.pins.keys() | local.keys()
        lacking = [line for line in tools if name_in(line) not in present]
        if not lacking:
            return {}
        pins = [pin for name, pin in solution.pins.items() if name not in local]
        limits = [*needs.constraints, *(pin.for_install for pin in pins)]
        wheels = [(wheel, ()) for wheel in local.values()]
        return self._resolver.resolve(Request([*lacking, *needs.index_options], limits, wheels))

    def _stated(
        self, wheels: Sequence[Wheel], extras: Collection[str], lines: Sequence[str]
    ) -> list[Requirement]:
        interpreter = self._resolver.installer.interpreter
        return metadata.requirements_of(wheels, extras, lines, interpreter)


def _extras_of(names: Collection[str], stated: Sequence[Requirement]) -> set[str]:
    return {extra for each in stated if name_in(each.name) in names for extra in each.extras}
