"""The one way from a project to wheels and a venv, for cells, images and trainings alike.

JAX's origins → local wheels → pins → venv
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from jaxci.config import Backend, Project, Settings, declared
from jaxci.config.projects import requirements
from jaxci.config.projects.requirements import TestRequirements
from jaxci.results.record import Record, SourceRecord
from jaxci.system import AuditError, Runner, SettingsError, console
from .bazel.client import BazelClient
from .bazel.workspace import Workspace
from .context import Context
from .dependencies import consistency, jax_set, locking, needs, origins, preferences, project_pins
from .dependencies.dependencies import Dependencies
from .dependencies.jax_set import JaxPackage
from .dependencies.jax_solver import JaxSolver, Solution
from .installation import Installation, LocalWheels, Provenance
from .sources import pinned_jax
from .sources.pinned_jax import PinnedJax
from .venvs import indexes, interpreters, uv_project
from .venvs.environments import Venv, VenvCache
from .venvs.installer import Installer, PipInstaller
from .venvs.request import Request, Wheel
from .venvs.resolver import Resolver
from .wheels.audit import Auditor
from .wheels.build_plan import BuildPlanner
from .wheels.buildenv import BuildEnvironment
from .wheels.collector import Builders, WheelCollector
from .wheels.native import NativeBuilder
from .wheels.pep517 import Pep517Builder


@contextmanager
def provision(
    project: Project,
    backend: Backend,
    python: str,
    context: Context,
    record: Record,
    *,
    with_sdists: bool = False,
) -> Iterator["Provision"]:
    """However the block ends, `record` then has what the wheels and the venv were made of."""
    project, jax = pinned_jax.for_cell(project, context)
    installer = choose_installer(python, project.home, context.settings, context.runner)
    record.interpreter = installer.interpreter.described() | {"installer": installer.name}
    stages = Provision(record.session, project, jax, backend, installer, context, with_sdists)
    try:
        yield stages
    finally:
        stages.add_to(record)


def choose_installer(python: str, folder: Path, settings: Settings, runner: Runner) -> Installer:
    """uv, or else virtualenv and pip, for an interpreter of that version."""
    uv = uv_project.find_uv(runner.environ)
    interpreter = interpreters.require(python, runner, preferred=settings[declared.PYTHON], uv=uv)
    configured = indexes.configured(runner.environ, folder)
    moment = settings[declared.AS_OF]
    kind = PipInstaller if settings[declared.INSTALLER] == PipInstaller.name else Installer
    return kind(uv, interpreter, configured, runner.environ, moment.isoformat() if moment else "")


class Provision:
    """Calls the stages in their order, and hands each what the earlier ones have returned."""

    def __init__(
        self,
        session: str,
        project: Project,
        jax: PinnedJax | None,
        backend: Backend,
        installer: Installer,
        context: Context,
        with_sdists: bool,
    ) -> None:
        settings, cache, runner = context.settings, context.cache, context.runner
        self.project, self._backend, self._context = project, backend, context
        self._interpreter, self._journal = installer.interpreter, context.journal
        self._of_jax = jax.project if jax else project
        deciding = project if project.profile.jax_pin else self._of_jax
        chosen, self._unproved = origins.decide(deciding, settings, runner)
        members = jax_set.of_cell(self._of_jax, backend, settings, chosen)
        members, installed = jax_set.with_installed(members, installer.interpreter, context)
        self._made = Provenance(installed={name: each.digest for name, each in installed.items()})
        if installer.as_of:
            self._journal.note(f"the index is taken as it was on {installer.as_of[:10]}")
        self._venvs = VenvCache(installer, cache, runner, installed)
        not_released = [member.name for member in members if member.origin != "release"]
        pinned = project_pins.in_force(project, settings, not_released)
        if pinned:
            self._journal.note(f"the project pins {', '.join(pinned)}")
        self._resolver = Resolver(installer, cache, runner, installed, pinned)
        self.solver = JaxSolver(session, members, self._resolver)
        self._bazel = BazelClient(context)
        self._xla: list[SourceRecord] = []
        lock = locking.of_cell(project, self._resolver, settings, needs.before_building(project))
        preferred = preferences.of_cell(settings, lock, members)
        self._early_solver = replace(self.solver, preferred=preferred.pins)
        self._collector = WheelCollector(
            project,
            self._builders(installer, with_sdists),
            self._early_solver,
            [*preferred.for_builds.values()],
            jax.record if jax else None,
            context,
        )

    def require_jax(self) -> None:
        """Fails before any build if no JAX that the project allows has a wheel for this Python."""
        is_released = all(member.origin == "release" for member in self.solver.members)
        # Which release a JAX checkout takes shows only in its wheel.
        if is_released and not self._of_jax.profile.has_jax_sources:
            self._early_solver.require_wheels(requirements.limits_on_jax(self.project))

    def collect(self, refusals: list[AuditError] | None = None) -> LocalWheels:
        """Builds or picks, and audits, every wheel that does not come from an index.

        With `refusals`, the audit's errors go in there and are not raised.
        """
        self._collector.refusals = refusals
        found = self._collector.collect()
        self._made = replace(self._made, wheels=[wheel.record for wheel in found.wheels])
        consistency.check_python(found.wheels, self._interpreter)
        if not self._xla:
            origins.refuse_unused_xla(found.wheels, self._context.settings, self._context.runner)
        return found

    def complete(self, found: LocalWheels) -> tuple[Sequence[Wheel], list[JaxPackage]]:
        """Its wheels with those from vendors' indexes, and the JAX set at its exact versions."""
        if self._resolver.installed:
            raise SettingsError(
                "an image cannot take the JAX that is installed on this machine",
                hint="Unset JAXCI_JAX_FROM, or choose another source.",
            )
        with self._journal.step("resolve") as step:
            asked = self._resolver.asked
            solution = self._solve(self.dependencies(found, TestRequirements()))
            self._made = replace(self._made, wheels=self.solver.wheel_records(solution))
            step.cached = self._resolver.asked == asked
            step.detail = ", ".join(f"{each.name} {each.version}" for each in self._made.wheels)
        return solution.wheels, jax_set.at_versions(self.solver.members, solution.pins)

    def requirements(self, found: LocalWheels, stated: list[str] | None = None) -> TestRequirements:
        """The `stated` ones or else the tests', and those for the backend."""
        backend = self._backend
        extra = needs.backend_extra(found.own_wheels, backend, self.solver.names, self._interpreter)
        if extra.note:
            self._journal.note(extra.note)
        return needs.of_tests(self.project, found, backend, extra, stated, self._context.settings)

    def dependencies(
        self, found: LocalWheels, wanted: TestRequirements, tools: Sequence[str] = ()
    ) -> Dependencies:
        project, settings, members = self.project, self._context.settings, self.solver.members
        wanted = needs.with_implied(wanted, project, found, self._interpreter)
        lock = locking.of_cell(project, self._resolver, settings, wanted)
        preferred = preferences.of_cell(settings, lock, members)
        solver = replace(self.solver, preferred=preferred.pins)
        return Dependencies(
            project, settings, solver, members, found, wanted, tools, lock, preferred.commits
        )

    def resolve(self, dependencies: Dependencies) -> Solution:
        """What the tests' venv is to hold."""
        solution = self._solve(dependencies)
        consistency.check_python(solution.wheels, self._interpreter)
        pins = [pin for pin in solution.remote_pins if pin.name not in self._resolver.installed]
        self._made = replace(
            self._made,
            wheels=self.solver.wheel_records(solution),
            direct_urls={pin.name: pin.direct for pin in pins if pin.direct},
            publishers={pin.name: pin.publisher for pin in pins if pin.publisher},
        )
        return solution

    @contextmanager
    def install(
        self,
        found: LocalWheels,
        tools: Sequence[str],
        files: Mapping[str, str],
        requires: list[str] | None = None,
        checkout: Path | None = None,
    ) -> Iterator[Installation]:
        """A venv with the wheels, JAX for the backend, `tools`, and `files` in its site-packages.

        It also gets `requires`, or else the tests' requirements. Its commands may import from
        `checkout`, or else from the project's repository.
        """
        python = self._interpreter
        wanted = self.requirements(found, requires)
        with ExitStack() as held:
            with self._journal.step("environment") as step:
                asked = self._resolver.asked
                dependencies = self.dependencies(found, wanted, tools)
                solution = self.resolve(dependencies)
                pins, options = solution.pins.values(), wanted.index_options
                plan = self._venvs.plan(self.project.root, pins, solution.wheels, files, options)
                venv = held.enter_context(self._venvs.use(plan))
                step.cached = venv.reused and self._resolver.asked == asked
                if venv.reused or not self._journal.dry_run:
                    self._made = replace(self._made, packages=venv.packages())
                    consistency.check_installed(venv, self.solver.members, found.own_wheels, python)
                    step.detail = _summary(self._made.packages, self.solver.members)
            yield Installation(
                venv,
                held.enter_context(self._venvs.running_in(venv, checkout or found.tree.top)),
                self._tested(found, solution),
                self._made,
                wanted.stated,
                dependencies.offers,
                found.tree,
                f"{python.version} {python.name}",
            )

    def install_editable(
        self, found: LocalWheels, tools: Sequence[str], path: Path
    ) -> Mapping[str, str]:
        """What `install` would, at `path`, with the project editable. Returns the versions."""
        wanted = self.requirements(found)
        with self._journal.step("environment") as step:
            solution = self.resolve(self.dependencies(found, wanted, tools))
            pins, options = solution.pins.values(), wanted.index_options
            plan = self._venvs.plan(path, pins, solution.wheels, {}, options)
            folders = {**self._venvs.installer.project.members, **found.folders}
            if self.project.profile.has_jax_sources and self.project.root == self.project.home:
                folders["jax"] = self.project.root
            venv = self._venvs.make_editable(plan, path, folders)
            if not self._journal.dry_run:
                self._made = replace(self._made, packages=venv.packages())
                step.detail = _summary(self._made.packages, self.solver.members)
        if fixed := [name for name in found.own if name in found.names and name not in folders]:
            self._journal.note(f"{', '.join(fixed)} is not editable: no build backend makes it")
        return self._made.packages

    @contextmanager
    def alone(
        self, found: LocalWheels, wheel: Wheel
    ) -> Iterator[tuple[Venv, Mapping[str, str | None]]]:
        """A venv with `wheel` and its dependencies alone, and the variables for using it."""
        dependencies = self.dependencies(found, TestRequirements())
        without_plugins = replace(dependencies.solver, members=self.solver.members[:2])
        solution = self._solve(replace(dependencies, solver=without_plugins))
        local = [(each, ()) for each in solution.wheels]
        request = Request([wheel.name], solution.exact_requirements, local, for_project=True)
        pins = self._resolver.resolve(request)
        wheels = [each for each in solution.wheels if each.name in pins]
        plan = self._venvs.plan([self.project.root, "alone"], pins.values(), wheels)
        with self._venvs.use(plan) as venv, self._venvs.running_in(venv, found.tree.top) as env:
            yield venv, env

    def add_to(self, record: Record) -> None:
        made = self._made
        record.sources = [*self._collector.sources, *self._xla, *record.sources]
        record.wheels, record.packages = made.wheels, made.packages
        record.direct_urls, record.installed = made.direct_urls, made.installed
        record.build_packages, record.bazel = self._collector.build_packages, self._bazel.counts
        record.unproved += self._unproved

    def _builders(self, installer: Installer, with_sdists: bool) -> Builders:
        project, settings, runner = self.project, self._context.settings, self._context.runner
        environment = BuildEnvironment.of(runner.environ, project.config.build_inputs_env, settings)
        is_release = settings[declared.ARTIFACT_TYPE] == "release"
        planner = BuildPlanner(
            self._interpreter, installer.project, environment, with_sdists, is_release
        )
        own = for_jax = self._native_builder(project, self._backend)
        if self._of_jax is not project:
            backend = self._of_jax.backend(self._backend.name, settings, "build")
            for_jax = self._native_builder(self._of_jax, backend)
        auditor = Auditor(self._backend.vendor_libraries, self._context.cache, runner)
        return Builders(planner, Pep517Builder(self._venvs), own, for_jax, auditor)

    def _native_builder(self, project: Project, backend: Backend) -> NativeBuilder:
        workspace = Workspace(project, self._interpreter.name, self._bazel, self._xla)
        return NativeBuilder(workspace, backend, self._interpreter, self._context)

    def _solve(self, dependencies: Dependencies) -> Solution:
        """Builds the folders that uv lists, and asks again with their wheels' requirements."""
        built: list[Wheel] = []
        while True:
            solution, folders = dependencies.solve(built)
            latest = [self._collector.build_required(folder) for folder in folders]
            if latest == built:
                return dependencies.completed(solution)
            built = latest

    def _tested(self, found: LocalWheels, solution: Solution) -> Sequence[str]:
        """A project with no wheel of its own is about those of its workspace."""
        if not self.project.is_virtual:
            return found.own
        built = {wheel.name for wheel in solution.wheels if wheel.origin == "source"}
        return sorted(built - self.solver.names) or found.own


def _summary(packages: Mapping[str, str], members: Sequence[JaxPackage]) -> str:
    native = [f"{member.name} {packages[member.name]}" for member in members[1:]]
    return ", ".join([console.plural(len(packages), "package"), *native])
