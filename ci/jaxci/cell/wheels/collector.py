"""Carries out a `WheelPlan`: builds or picks each wheel, and audits it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from msgspec import structs
from packaging.utils import canonicalize_name

from jaxci.cell.context import Context
from jaxci.cell.dependencies import consistency, oldest
from jaxci.cell.dependencies.jax_solver import JaxSolver, Wanted
from jaxci.cell.installation import LocalWheels
from jaxci.cell.sources import tree, version_stamp
from jaxci.cell.sources.sdist import Sdist
from jaxci.cell.sources.tree import Tree
from jaxci.cell.venvs import metadata
from jaxci.cell.venvs.request import Pin, Request, Wheel
from jaxci.config import Project, declared
from jaxci.config.projects import discovery, requirements
from jaxci.config.projects.project import WheelSource, static_name
from jaxci.results.record import SourceRecord
from jaxci.system import AuditError, BuildError, ProjectError
from . import ccache, output_dir, plan
from .audit import Auditor
from .build_plan import BuildJax, BuildPlan, BuildPlanner, BuildSource
from .native import NativeBuilder
from .pep517 import Pep517Builder

_LONG_SECONDS = 10


@dataclass(frozen=True)
class Builders:
    planner: BuildPlanner
    pep517: Pep517Builder
    own: NativeBuilder
    jax: NativeBuilder
    """For the JAX set. It is the project's own, unless JAX's sources come from elsewhere."""
    auditor: Auditor


class WheelCollector:
    def __init__(
        self,
        project: Project,
        builders: Builders,
        solver: JaxSolver,
        preferred: Sequence[Pin],
        pinned_jax: SourceRecord | None,
        context: Context,
    ) -> None:
        """`preferred` are for the builds' own venvs."""
        self._project, self._builders, self._solver = project, builders, solver
        self._preferred, self._context = preferred, context
        self._settings, self._journal = context.settings, context.journal
        self._names = {each.path: self._name_of(each.path) for each in project.wheel_sources}
        self._wheels: list[Wheel] = []
        self._required: dict[Path, Wheel] = {}
        self._jax = BuildJax()
        self.sources = [pinned_jax] if pinned_jax else []
        """What has been built from so far."""
        self.refusals: list[AuditError] | None = None
        """If it is a list, that gets the audit's errors, and the wheels are used as they are."""
        self.build_packages: dict[str, str] = {}
        """The versions that builds have got from an index so far."""

    def collect(self) -> LocalWheels:
        members, wanted = self._solver.members, self._plan()
        self._record_tree()
        for member in wanted.of_jax_set:
            maker = self._maker_of(member.name)
            if member.origin == "source":
                self._add(self._build_member(member.name), maker)
            elif member.name in self._names.values():
                self._add(self._pick(member.name), self._builders.own)
            else:
                self._add(self._pick(member.name), maker)
        for source in wanted.to_build:
            for wheel in self._build_own(source):
                self._add(wheel, self._builders.own)
        for name in wanted.to_pick:
            self._add(self._pick(name), self._builders.own)
        consistency.check_releases(members, {w.name: w.version for w in self._wheels if w.sha256})
        own = [wheel.name for wheel in self._wheels[len(wanted.of_jax_set) :]]
        folders = {}
        for source in self._project.own_wheel_sources:
            if source.is_pep517:
                # Only a build tells some projects' names.
                name = self._names[source.path] or (own[0] if len(own) == 1 else "")
                folders[name] = (self._project.root / source.path).resolve()
        wheels = tuple(self._wheels)
        return LocalWheels(self._tree, wheels, own or ["jax"], self._jax.constraints, folders)

    def build_required(self, folder: Path) -> Wheel:
        """The wheel of a folder that the project depends on."""
        if folder not in self._required:
            name = static_name(discovery.read_pyproject(folder)) or folder.name
            wheel = self._build(BuildSource(name, self._read(folder)))
            self._required[folder] = self._audit(wheel, self._builders.own)
        return self._required[folder]

    def _plan(self) -> plan.WheelPlan:
        output, sources = self._settings[declared.OUTPUT_DIR], self._project.own_wheel_sources
        if self._settings[declared.WHEELS_FROM] == "source":
            return plan.of_cell(self._solver.members, sources, self._names, None)
        there = output_dir.names_in(output)
        is_named = all(source.is_pep517 and self._names[source.path] for source in sources)
        if not is_named and there <= self._solver.names:
            hint = "Run the `build` session first, or set JAXCI_OUTPUT_DIR."
            raise BuildError(f"{output} has no wheel of the project", hint=hint)
        return plan.of_cell(self._solver.members, sources, self._names, there)

    @cached_property
    def _tree(self) -> Tree:
        project = self._project
        if project.root == project.home or project.profile.jax_pin:
            return self._builders.own.workspace.tree
        return self._read(project.root)

    def _read(self, root: Path) -> Tree:
        # The bundled project is the same in a checkout of jaxci and in an installed copy.
        use_git = not self._project.profile.uses_bundled_suite
        runner, cache = self._context.runner, self._context.cache
        return tree.read(root, runner, cache, self._settings.outputs, use_git=use_git)

    def _record_tree(self) -> None:
        profile = self._project.profile
        # The pinned JAX has then taken the checkout's place.
        if profile.has_jax_sources and self.sources:
            return
        described = tree.describe(self._project.name, self._tree)
        if profile.uses_bundled_suite:
            described.kind = profile.kind
        self.sources.insert(0, described)

    def _add(self, wheel: Wheel, maker: NativeBuilder) -> None:
        if any(other.name == wheel.name for other in self._wheels):
            raise ProjectError(f"this cell would get two {wheel.name} wheels")
        self._wheels.append(replace(self._audit(wheel, maker), sdist=wheel.sdist))

    def _audit(self, wheel: Wheel, maker: NativeBuilder) -> Wheel:
        """By the policy of the repository that makes it. A plugin has its backend's ceiling."""
        policy = maker.workspace.project.config.audit
        is_plugin = wheel.name in self._solver.names - {"jax", "jaxlib"}
        if is_plugin and maker.backend.audit_ceiling:
            policy = structs.replace(policy, ceiling=maker.backend.audit_ceiling)
        try:
            return self._builders.auditor.audit(wheel, policy)
        except AuditError as error:
            if self.refusals is None:
                raise
            self.refusals.append(error)
            self._journal.note(f"the audit refuses {wheel.name}, and the tests run all the same")
            return wheel

    def _pick(self, name: str) -> Wheel:
        with self._journal.step(f"pick {name}") as step:
            interpreter = self._builders.planner.interpreter
            wheel = output_dir.pick(self._settings[declared.OUTPUT_DIR], name, interpreter)
            if not metadata.is_native(wheel.path):
                metadata.verify_record(wheel.path)
            step.detail = wheel.path.name
            return wheel

    def _maker_of(self, name: str) -> NativeBuilder:
        """A plugin's own repository builds it, even where JAX's sources could."""
        own = self._builders.own
        return own if own.can_build(name) else self._builders.jax

    def _build_member(self, name: str) -> Wheel:
        workspace = self._builders.jax.workspace
        if name != "jax":
            if self._project.profile.uses_bundled_suite and len(self.sources) == 1:
                self.sources.append(tree.describe(workspace.tree.root.name, workspace.tree))
            return self._maker_of(name).build_member(name)
        if not workspace.project.profile.has_jax_sources:
            return self._build(BuildSource("jax", self._jax_sdist()))
        source = workspace.project.wheel_sources[0]
        env = version_stamp.for_setuptools(self._settings, workspace.tree.checkout)
        return self._build(BuildSource("jax", workspace.tree.only(source.inputs), source.path, env))

    def _build_own(self, source: WheelSource) -> list[Wheel]:
        if not source.is_pep517:
            return self._builders.own.build_own(source, self._tree.only(source.inputs))
        self._require_buildable(source.path)
        name = self._names[source.path] or (self._project.root / source.path).resolve().name
        env = version_stamp.for_any_build(self._settings)
        return [self._build(BuildSource(name, self._tree.only(source.inputs), source.path, env))]

    def _build(self, source: BuildSource) -> Wheel:
        planner, builder = self._builders.planner, self._builders.pep517
        with self._journal.step(f"build {source.name}") as step:
            requires = planner.stated_requires(source, builder.pyproject(source))
            build = self._plan_build(source, requires)
            if further := builder.further_requires(build):
                build = self._plan_build(source, [*requires, *further])
            wheel, step.cached = builder.build(build)
            step.detail = wheel.path.name + (f", from {wheel.sdist.name}" if wheel.sdist else "")
        is_slow = step.seconds > _LONG_SECONDS and not wheel.path.name.endswith("-any.whl")
        if is_slow and not build.is_release and not ccache.find(self._settings.environ):
            self._journal.note(ccache.TIP)
        return wheel

    def _plan_build(self, source: BuildSource, requires: Sequence[str]) -> BuildPlan:
        planner = self._builders.planner
        jax = self._settled_jax() if planner.takes_cells_jax(requires) else None
        request = replace(planner.request(source, requires, jax), preferred=self._preferred)
        pins = self._solver.resolver.resolve(request)
        self.build_packages |= {name: pin.version for name, pin in pins.items() if not pin.direct}
        return planner.plan(source, request, pins)

    def _name_of(self, path: str) -> str:
        return canonicalize_name(static_name(discovery.read_pyproject(self._project.root / path)))

    def _require_buildable(self, path: str) -> None:
        place = self._project.root / path
        if not place.resolve().is_relative_to(self._project.root):
            raise ProjectError(f"[tool.jaxci] wheels names {path}, which is outside the project")
        declares = discovery.read_pyproject(place).keys() & {"project", "build-system"}
        if not declares and not any((place / name).exists() for name in ("setup.py", "setup.cfg")):
            raise ProjectError(
                f"{place} has nothing to build: no [project], [build-system] or setup.py",
                hint="Add one, or say under [tool.jaxci] where the `wheels` are. With "
                "`wheels = []` the tests run on JAX alone.",
            )

    def _jax_sdist(self) -> Sdist:
        resolver = self._solver.resolver
        with self._journal.step("get jax's sdist") as step:
            asked = resolver.asked
            pinned = [line for line in self._settled_jax().constraints if line.startswith("jax==")]
            request = Request(pinned or ["jax"], sdist_of="jax", dependencies=False)
            pin = resolver.resolve(request).get("jax")
            if pin is None:
                return Sdist(resolver.cache.root / "jax.tar.gz", "")
            path, sha256 = resolver.fetch(pin.sdist, f"sdist of {pin}")
            step.cached, step.detail = resolver.asked == asked, path.name
            self.sources.append(SourceRecord("jax", "sdist", sha256, version=pin.version))
            return Sdist(path, sha256)

    def _settled_jax(self) -> BuildJax:
        """Chooses the JAX set before the project's wheels, and so their requirements, exist."""
        names = self._solver.names
        # A plugin that the project itself builds is not there yet, and is on no index.
        own = {*self._names.values()} - {"jax"}
        others = [member for member in self._solver.members if member.name not in own]
        solver = replace(self._solver, members=others)
        wanted = Wanted([wheel for wheel in self._wheels if wheel.name in names])
        wanted = wanted.within(self._jax.constraints or requirements.limits_on_jax(self._project))
        solution = oldest.solve_if_wanted(self._settings, solver, wanted)
        pins = [pin for pin in solution.remote_pins if pin.name in names]
        installed = {name: each.version for name, each in solver.resolver.installed.items()}
        self._jax = BuildJax(pins, solution.wheels, installed)
        return self._jax
