"""A cell's wheels, from its sources to a verified venv or to the output folder."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxci.cell.bazel.client import BazelClient
from jaxci.cell.bazel.workspace import Workspace
from jaxci.cell.context import Context
from jaxci.cell.sources.pinned_jax import PinnedJax
from jaxci.cell.sources.tree import Tree
from jaxci.cell.venvs import download, preferred_pins, resolver
from jaxci.cell.venvs.environments import Venv, VenvCache
from jaxci.cell.venvs.installed import InstalledPackage, InstalledPython
from jaxci.cell.venvs.installer import Installer
from jaxci.cell.venvs.preferred_pins import PreferredPins
from jaxci.cell.venvs.request import Request, Wheel
from jaxci.config import Backend, Project, declared
from jaxci.config.projects import requirements
from jaxci.config.projects.requirements import TestRequirements
from jaxci.results.record import BazelRecord, SourceRecord, WheelRecord
from jaxci.system import BuildError, Cache, InstallError, Runner, SettingsError, background, console
from . import (
    consistency,
    jax_set,
    locking,
    metadata,
    oldest,
    origins,
    output_dir,
    project_needs,
)
from .audit import Auditor
from .buildenv import BuildEnvironment
from .collector import LocalWheels, NativeTools, WheelCollector
from .jax_set import JaxPackage
from .jax_solver import JaxSolver, Solution, Wanted
from .native import NativeBuilder
from .pep517 import Pep517Builder


@dataclass(frozen=True)
class Provenance:
    """What wheels and a venv were made of. The fields are those of the record."""

    sources: list[SourceRecord]
    wheels: list[WheelRecord]
    packages: dict[str, str]
    direct_urls: dict[str, str]
    installed: dict[str, str]
    build_packages: dict[str, str]
    bazel: list[BazelRecord]
    unproved: list[str]


@dataclass(frozen=True)
class Installation:
    """A venv with the wheels in it."""

    venv: Venv
    env: Mapping[str, str | None]
    """The variables that make a command use it."""
    own: Sequence[str]
    """The wheels that the project's tests are about."""
    provenance: Provenance
    stated: Sequence[str]
    """The test requirements, as `test-requires` would have them."""
    offers: Callable[[], Mapping[str, set[str]]]
    """Gives the packages in each group and extra, by the line that would install it."""
    tree: Tree
    python: str
    """Its exact version and kind."""


class WheelProvider:
    """Builds or picks a cell's wheels, and then exports or installs them."""

    def __init__(
        self,
        session: str,
        project: Project,
        jax: PinnedJax | None,
        backend: Backend,
        installer: Installer,
        context: Context,
    ) -> None:
        settings, cache, runner = context.settings, context.cache, context.runner
        self.project, self._backend = project, backend
        self._settings, self._runner = settings, runner
        self._wheels: list[WheelRecord] = []
        self._packages: dict[str, str] = {}
        self._direct_urls: dict[str, str] = {}
        of_jax = jax.project if jax else project
        self._has_jax = of_jax.profile.has_jax_sources
        deciding = project if project.profile.jax_pin else of_jax
        chosen, self._unproved = origins.decide(deciding, settings, runner)
        wanted = jax_set.of_cell(of_jax, backend, settings, chosen)
        wanted, self._installed = _with_installed(wanted, installer, cache, runner)
        self._venvs = VenvCache(installer, cache, runner, self._installed)
        self._locking = locking.of_cell(project, settings, installer.interpreter, runner)
        pins = self._locking.pins(wanted, settings) if self._locking else PreferredPins()
        if recorded := settings[declared.PINS_FROM]:
            pins = preferred_pins.of_record(recorded)
        if installer.as_of:
            runner.journal.note(f"the index is taken as it was on {installer.as_of[:10]}")
        self._resolver = resolver.Resolver(installer, cache, runner, pins, self._installed)
        self._solver = JaxSolver(session, wanted, self._resolver)
        environment = BuildEnvironment.of(runner.environ, project.config.build_inputs_env, settings)
        builder = Pep517Builder(self._resolver, self._venvs, cache, runner, environment)
        builder.is_release = settings[declared.ARTIFACT_TYPE] == "release"
        self._bazel = BazelClient(context)
        self._xla: list[SourceRecord] = []

        def tools(source: Project, table: Backend) -> NativeTools:
            workspace = Workspace(source, installer.interpreter.name, self._bazel, self._xla)
            plugins = {member.name: table.audit_ceiling for member in wanted[2:]}
            auditor = Auditor(source.config.audit, backend.vendor_libraries, cache, runner, plugins)
            return NativeTools(NativeBuilder(workspace, table, installer.interpreter), auditor)

        own = for_jax = tools(project, backend)
        if of_jax is not project:
            for_jax = tools(of_jax, of_jax.backend(backend.name, settings, "build"))
        sources = [jax.record] if jax else []
        self._collector = WheelCollector(
            project, settings, builder, own, for_jax, self._solver, runner, sources
        )

    def provenance(self) -> Provenance:
        """What has been used so far."""
        return Provenance(
            [*self._collector.sources, *self._xla],
            self._wheels,
            self._packages,
            self._direct_urls,
            {name: package.digest for name, package in self._installed.items()},
            self._resolver.build_packages,
            self._bazel.counts,
            self._unproved,
        )

    def collect(self, *, with_sdists: bool = False) -> LocalWheels:
        """Builds or picks, and audits, every wheel that does not come from an index."""
        self._collector.builder.with_sdists = with_sdists
        found = self._collector.collect()
        self._wheels = [_describe(wheel) for wheel in found.wheels]
        consistency.check_python(found.wheels, self._resolver.installer.interpreter)
        if not self._xla:
            origins.refuse_unused_xla(found.wheels, self._settings, self._runner)
        return found

    def complete(self, found: LocalWheels) -> tuple[Sequence[Wheel], list[JaxPackage]]:
        """Its wheels with those from vendors' indexes, and the JAX set at its exact versions."""
        if self._installed:
            raise SettingsError(
                "an image cannot take the JAX that is installed on this machine",
                hint="Unset JAXCI_JAX_FROM, or choose another source.",
            )
        with self._runner.journal.step("resolve") as step:
            asked = self._resolver.asked
            limits = TestRequirements(constraints=requirements.limits_on_jax(self.project))
            solution = self._solve(found, limits, ())
            self._wheels = self._all_wheels(solution)
            step.cached = self._resolver.asked == asked
            step.detail = ", ".join(f"{w.name} {w.version}" for w in self._wheels)
        versions = {
            pin.name: f"=={pin.version}" for pin in solution.pins.values() if not pin.direct
        }
        exact = [
            replace(m, specifier=versions.get(m.name, m.specifier)) for m in self._solver.members
        ]
        return solution.wheels, exact

    @contextmanager
    def prefetching(self) -> Iterator[None]:
        """On a project's first run, downloads jaxlib and the plugins during the block."""
        installer, wanted = self._resolver.installer, self._solver.members
        cache = self._resolver.cache
        key = [self.project.root, installer.interpreter, wanted]
        is_released = all(member.origin == "release" for member in wanted[1:])
        # Which release a JAX checkout takes shows only in its wheel.
        is_worth_it = not self._has_jax and is_released and installer.name == "uv"
        is_worth_it &= not oldest.is_wanted(self._settings)
        if not is_worth_it or self._runner.dry_run or cache.entry("prefetched", key).is_whole():
            yield
            return

        def download(quiet: Context) -> None:
            uv, own = copy.copy(installer), quiet.cache
            uv.runner = quiet.runner
            asking = resolver.Resolver(uv, own, uv.runner, self._resolver.preferences)
            limits = Wanted(constraints=requirements.limits_on_jax(self.project))
            solution = JaxSolver(self._solver.cell, wanted, asking).solve(limits)
            pins = [pin for pin in solution.pins.values() if not pin.direct]
            venvs = VenvCache(uv, own, uv.runner)
            own.entry("prefetched", key).ensure(lambda _: venvs.download(pins))

        with (
            Context.open(self._settings) as quiet,
            background.meanwhile(lambda: download(quiet), quiet.runner, self._runner.journal),
        ):
            yield

    def export(self, found: LocalWheels) -> None:
        if not found.wheels:
            raise BuildError(
                "this cell has no wheel to build", hint="Check `wheels` and JAXCI_*_FROM."
            )
        output = self._settings[declared.OUTPUT_DIR]
        with self._runner.journal.step("write wheels") as step:
            step.detail = (
                f"{console.plural(len(found.wheels), 'wheel')} in {console.short_path(output)}"
            )
            self._runner.journal.action(f"put {step.detail}")
            if self._runner.dry_run:
                return
            for rival in output_dir.export(found.wheels, output):
                self._runner.journal.note(f"{rival.name} is there too, and is not from this run")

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
        needs = project_needs.gather(self._collector, found, self._backend, requires)
        interpreter = self._resolver.installer.interpreter
        consistency.check_python(found.wheels, interpreter)
        own = [wheel for wheel in found.wheels if wheel.name in found.own]
        with ExitStack() as held:
            with self._runner.journal.step("environment") as step:
                asked = self._resolver.asked
                solution = self._solve(found, needs, tools)
                self._wheels = self._all_wheels(solution)
                pins, wheels = solution.pins.values(), solution.wheels
                local = {*(wheel.name for wheel in wheels), *self._installed}
                self._direct_urls = {
                    pin.name: pin.direct for pin in pins if pin.direct and pin.name not in local
                }
                venv = held.enter_context(
                    self._venvs.use(self.project.root, pins, wheels, files, needs.index_options)
                )
                step.cached = venv.reused and self._resolver.asked == asked
                if venv.reused or not self._runner.dry_run:
                    self._packages = packages = venv.packages()
                    consistency.check_installed(venv, self._solver.members, wheels, interpreter)
                    named = [f"{m.name} {packages[m.name]}" for m in self._solver.members]
                    step.detail = ", ".join([console.plural(len(packages), "package"), *named[1:]])
            env = held.enter_context(self._venvs.running_in(venv, checkout or found.tree.top))
            offers = partial(project_needs.offers, self.project, own, interpreter)
            made = self.provenance()
            yield Installation(
                venv,
                env,
                found.own,
                made,
                needs.stated,
                offers,
                found.tree,
                f"{interpreter.version} {interpreter.name}",
            )

    @property
    def jax_set(self) -> set[str]:
        return {member.name for member in self._solver.members}

    @contextmanager
    def alone(
        self, found: LocalWheels, wheel: Wheel
    ) -> Iterator[tuple[Venv, Mapping[str, str | None]]]:
        """A venv with `wheel` and its dependencies alone, and the variables for using it."""
        needs, without_plugins = TestRequirements(), self._solver.members[:2]
        project_needs.add_sources(self._collector, needs)
        solution = self._solve(found, needs, (), replace(self._solver, members=without_plugins))
        local = {each.name: each for each in solution.wheels}
        limits = [str(pin) for name, pin in solution.pins.items() if name not in local]
        request = Request([wheel.name], limits, [(each, ()) for each in local.values()])
        pins = self._resolver.resolve(request)
        wheels = [local[name] for name in local if name in pins]
        with (
            self._venvs.use([self.project.root, "alone"], pins.values(), wheels) as venv,
            self._venvs.running_in(venv, found.tree.top) as env,
        ):
            yield venv, env

    def _solve(
        self,
        found: LocalWheels,
        needs: TestRequirements,
        tools: Sequence[str],
        solver: JaxSolver | None = None,
    ) -> Solution:
        solver = solver or self._solver
        local = {wheel.name for wheel in found.wheels}
        pinned = [line for line in found.constraints if line.partition("==")[0] not in local]
        limits = [*pinned, *needs.constraints]
        wanted = Wanted(found.wheels, [*needs.lines, *tools], limits, needs.extras)
        if oldest.is_wanted(self._settings):
            return oldest.solve(solver, wanted, found.own)
        solution = solver.solve(wanted)
        if self._locking and solution.pins:
            own = [wheel for wheel in found.wheels if wheel.name in found.own]
            stated = metadata.requirements_of(own, (), (), self._resolver.installer.interpreter)
            needed = {canonicalize_name(requirement.name) for requirement in stated}
            built = local - self.jax_set | {w.name for w in own}
            self._locking.check(solution, built, needed, self._runner.journal)
        return solution

    def _all_wheels(self, solution: Solution) -> list[WheelRecord]:
        described = {wheel.name: _describe(wheel) for wheel in solution.wheels}
        for member in self._solver.members:
            if member.name not in described and (pin := solution.pins.get(member.name)):
                filename = download.filename(pin.wheel) if pin.wheel else ""
                sha256 = resolver.sha256_of(pin.wheel)
                origin = "installed" if pin.name in self._installed else "release"
                described[pin.name] = WheelRecord(pin.name, pin.version, origin, sha256, filename)
        return list(described.values())


def _with_installed(
    wanted: list[JaxPackage], installer: Installer, cache: Cache, runner: Runner
) -> tuple[list[JaxPackage], dict[str, InstalledPackage]]:
    """The members under the names that they are installed by, and the packages to link to."""
    others = [member.name for member in wanted if member.origin != "installed"]
    if len(others) == len(wanted):
        return wanted, {}
    with runner.journal.unless_dry_run(InstallError):
        python = InstalledPython(installer.interpreter, runner)
        named = [
            m if m.name in others else replace(m, name=python.name_like(m.name)) for m in wanted
        ]
        found = python.packages([member.name for member in named], others, cache)
        said = ", ".join(f"{m.name} {found[m.name].version}" for m in named if m.name in found)
        runner.journal.note(f"using the {said} of {installer.interpreter.found_at}")
        return named, found
    return wanted, {}


def _describe(wheel: Wheel) -> WheelRecord:
    return WheelRecord(wheel.name, wheel.version, wheel.origin, wheel.sha256, wheel.path.name)
