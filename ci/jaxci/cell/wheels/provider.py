"""A cell's wheels, from its sources to a verified venv or to the output folder."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from jaxci.cell.bazel.client import BazelClient
from jaxci.cell.bazel.workspace import Workspace
from jaxci.cell.context import Context
from jaxci.cell.sources.pinned_jax import PinnedJax
from jaxci.cell.sources.tree import Tree
from jaxci.cell.venvs import resolver
from jaxci.cell.venvs.environments import Venv, VenvCache
from jaxci.cell.venvs.installed import InstalledPackage, InstalledPython
from jaxci.cell.venvs.installer import Installer
from jaxci.cell.venvs.request import Request, Wheel
from jaxci.config import Backend, Project, declared
from jaxci.config.projects import requirements
from jaxci.config.projects.requirements import TestRequirements
from jaxci.results.record import BazelRecord, SourceRecord, WheelRecord
from jaxci.system import (
    BuildError,
    Cache,
    InstallError,
    Runner,
    SettingsError,
    background,
    console,
    tables,
)
from . import backend_extra, consistency, jax_set, oldest, origins, output_dir
from .audit import Auditor
from .buildenv import BuildEnvironment
from .collector import LocalWheels, NativeTools, WheelCollector
from .dependencies import Dependencies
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
    publishers: dict[str, str]
    """For each package that is a final release, the host of its index. The record lacks this."""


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
        self._publishers: dict[str, str] = {}
        of_jax = jax.project if jax else project
        self._has_jax = of_jax.profile.has_jax_sources
        deciding = project if project.profile.jax_pin else of_jax
        chosen, self._unproved = origins.decide(deciding, settings, runner)
        wanted = jax_set.of_cell(of_jax, backend, settings, chosen)
        wanted, self._installed = _with_installed(wanted, installer, cache, runner)
        self._venvs = VenvCache(installer, cache, runner, self._installed)
        if installer.as_of:
            runner.journal.note(f"the index is taken as it was on {installer.as_of[:10]}")
        self._resolver = resolver.Resolver(installer, cache, runner, self._installed)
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
        self._dependencies = Dependencies(self._collector)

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
            self._publishers,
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
            solution = self._dependencies.solve(found, TestRequirements(), (), self._solver)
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
        """Checks that JAX has wheels for this Python. A first run gets them during the block."""
        installer, wanted = self._resolver.installer, self._solver.members
        cache, limits = self._resolver.cache, requirements.limits_on_jax(self.project)
        key = [self.project.root, installer.interpreter, wanted]
        # Which release a JAX checkout takes shows only in its wheel.
        is_worth_it = not self._has_jax and all(m.origin == "release" for m in wanted[1:])
        if is_worth_it and wanted[0].origin == "release":
            self._solver.require_wheels(limits)
        is_worth_it &= installer.name == "uv" and not oldest.is_wanted(self._settings)
        if not is_worth_it or self._runner.dry_run or cache.entry("prefetched", key).is_whole():
            yield
            return

        def download(quiet: Context) -> None:
            uv, own = copy.copy(installer), quiet.cache
            uv.runner = quiet.runner
            asking = resolver.Resolver(uv, own, uv.runner, preferred=dict(self._resolver.preferred))
            solution = JaxSolver(self._solver.cell, wanted, asking).solve(Wanted().within(limits))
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
        interpreter = self._resolver.installer.interpreter
        own = [wheel for wheel in found.wheels if wheel.name in found.own]
        needs = self._needs(found, requires)
        with ExitStack() as held:
            with self._runner.journal.step("environment") as step:
                asked = self._resolver.asked
                solution = self._dependencies.solve(found, needs, tools, self._solver)
                consistency.check_python(solution.wheels, interpreter)
                self._wheels = self._all_wheels(solution)
                pins, wheels = solution.pins.values(), solution.wheels
                self._publishers = {pin.name: pin.publisher for pin in pins if pin.publisher}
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
                    consistency.check_installed(venv, self._solver.members, own, interpreter)
                    named = [f"{m.name} {packages[m.name]}" for m in self._solver.members]
                    step.detail = ", ".join([console.plural(len(packages), "package"), *named[1:]])
            env = held.enter_context(self._venvs.running_in(venv, checkout or found.tree.top))
            offers = partial(self._dependencies.offers, own)
            made = self.provenance()
            tested = found.own
            if self.project.is_virtual:
                built = {wheel.name for wheel in wheels if wheel.origin == "source"}
                tested = sorted(built - self.jax_set) or tested
            yield Installation(
                venv,
                env,
                tested,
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
        without_plugins = replace(self._solver, members=self._solver.members[:2])
        solution = self._dependencies.solve(found, TestRequirements(), (), without_plugins)
        local = {each.name: each for each in solution.wheels}
        limits = [pin.for_install for name, pin in solution.pins.items() if name not in local]
        request = Request(
            [wheel.name], limits, [(each, ()) for each in local.values()], for_project=True
        )
        pins = self._resolver.resolve(request)
        wheels = [local[name] for name in local if name in pins]
        with (
            self._venvs.use([self.project.root, "alone"], pins.values(), wheels) as venv,
            self._venvs.running_in(venv, found.tree.top) as env,
        ):
            yield venv, env

    def _needs(self, found: LocalWheels, stated: list[str] | None) -> TestRequirements:
        """The `stated` requirements or the tests', and those of the backend."""
        own = [wheel for wheel in found.wheels if wheel.name in found.own and wheel.name != "jax"]
        interpreter, journal = self._resolver.installer.interpreter, self._runner.journal
        extra, more = backend_extra.choose(
            own, self._backend, self._solver.members, interpreter, journal
        )
        offered = {extra for wheel in own for extra in wheel.extras}
        if self.project.is_virtual:
            offered = {*tables.at(self.project.pyproject, "project", "optional-dependencies")}
        more = [*self._backend.requirements, *more]
        needs = requirements.for_tests(self.project, offered, more, stated)
        missing = needs.extras.difference(offered, *(wheel.extras for wheel in found.wheels))
        # A dry run has not built the wheels, so it cannot know which extras they have.
        if missing and all(wheel.sha256 for wheel in found.wheels):
            raise BuildError(f"the tests require the extra {min(missing)}, which no wheel has")
        return replace(needs, backend_extra=extra)

    def _all_wheels(self, solution: Solution) -> list[WheelRecord]:
        described = {wheel.name: _describe(wheel) for wheel in solution.wheels}
        for member in self._solver.members:
            if member.name not in described and (pin := solution.pins.get(member.name)):
                filename = pin.wheel.filename if pin.wheel else ""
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
