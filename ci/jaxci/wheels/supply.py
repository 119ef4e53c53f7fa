"""A cell's wheels, from its sources to a verified venv or to the output folder."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from packaging.utils import canonicalize_name

from jaxci.backends.model import Backend
from jaxci.bazel.client import Client
from jaxci.bazel.workspace import Workspace
from jaxci.projects import requirements, siblings
from jaxci.projects.model import Project
from jaxci.projects.requirements import TestRequirements
from jaxci.results.record import Record, WheelRecord
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.sources.pinned import PinnedJax
from jaxci.system import background, console
from jaxci.system.cache import Cache
from jaxci.system.errors import BuildError, InstallError, SettingsError
from jaxci.system.runner import Runner
from jaxci.venvs import download, preferences, resolver
from jaxci.venvs.environments import Environments, Venv
from jaxci.venvs.installed import InstalledPackage, InstalledPython
from jaxci.venvs.installer import Installer
from jaxci.venvs.request import Wheel
from jaxci.wheels import automatic, buildenv, consistency, folder, members, metadata
from jaxci.wheels.audit import Auditor
from jaxci.wheels.gathering import Gathered, Gatherer, Maker
from jaxci.wheels.members import Member
from jaxci.wheels.native import NativeBuilder
from jaxci.wheels.pep517 import Builder
from jaxci.wheels.solving import Solution, Solver


class Supply:
    """Keeps `record` up to date, so that a run that fails still says how far it got."""

    def __init__(
        self,
        project: Project,
        backend: Backend,
        settings: Settings,
        installer: Installer,
        cache: Cache,
        runner: Runner,
        record: Record,
        jax: PinnedJax | None = None,
    ) -> None:
        self.required: set[str] = set()
        """After `install`: the packages that the project itself asks for, for its tests too."""
        self._project, self._backend, self._settings = project, backend, settings
        self._runner, self._record = runner, record
        of_jax = jax.project if jax else project
        self._has_jax = of_jax.kind == "jax"
        jaxlib_auto = automatic.jaxlib_origin(of_jax, settings, runner, record)
        wanted = members.of_cell(of_jax, backend, settings, jaxlib_auto)
        wanted, self._installed = _with_installed(wanted, installer, cache, runner)
        record.installed = {name: package.digest for name, package in self._installed.items()}
        self.environments = Environments(installer, cache, runner, self._installed)
        preferred = preferences.read(settings[declared.PINS_FROM])
        self._resolver = resolver.Resolver(
            installer, cache, runner, preferred, record.build_packages, self._installed
        )
        self._solver = Solver(record.session, wanted, self._resolver)
        variables = [*project.config.build_inputs_env, *settings.exported]
        toolkits = buildenv.toolkits(settings)
        builder = Builder(self._resolver, self.environments, cache, runner, variables, toolkits)
        client = Client(settings, cache, runner, record.bazel)

        def maker(source: Project) -> Maker:
            workspace = Workspace(source, installer.interpreter.name, client, record.sources)
            as_declared = source.backend(backend.name, settings, "build")
            native = NativeBuilder(
                workspace, backend if source is project else as_declared, installer.interpreter
            )
            return Maker(
                native, Auditor(source.config.audit, backend.vendor_libraries, cache, runner)
            )

        own = maker(project)
        self._gatherer = Gatherer(
            project,
            settings,
            builder,
            own,
            own if of_jax is project else maker(of_jax),
            self._solver,
            runner,
            record.sources,
        )

    def gather(self) -> Gathered:
        gathered = self._gatherer.gather()
        self._record.wheels = [_describe(wheel) for wheel in gathered.wheels]
        consistency.check_python(gathered.wheels, self._resolver.installer.interpreter)
        automatic.require_xla_used(self._settings, self._runner, self._record)
        return gathered

    def complete(self, gathered: Gathered) -> tuple[Sequence[Wheel], list[Member]]:
        """Its wheels with those from vendors' indexes, and the JAX set at its exact versions."""
        if self._installed:
            raise SettingsError(
                "an image cannot take the JAX that is installed on this machine",
                hint="Unset JAXCI_JAX_FROM, or choose another source.",
            )
        with self._runner.journal.step("resolve") as step:
            asked = self._resolver.asked
            limits = TestRequirements(constraints=requirements.limits_on_jax(self._project))
            solution = self._solve(gathered, limits, ())
            self._record.wheels = self._all_wheels(solution)
            step.cached = self._resolver.asked == asked
            step.detail = ", ".join(f"{w.name} {w.version}" for w in self._record.wheels)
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
        key = [self._project.root, installer.interpreter, wanted]
        is_released = all(member.origin == "release" for member in wanted[1:])
        # Which release a JAX checkout takes shows only in its wheel.
        is_worth_it = not self._has_jax and is_released and installer.name == "uv"
        if not is_worth_it or self._runner.dry_run or cache.entry("prefetched", key).is_whole():
            yield
            return

        def download(runner: Runner) -> None:
            with Cache(cache.root.parent, runner.journal) as own:
                quiet = copy.copy(installer)
                quiet.runner = runner
                solver = Solver(self._solver.cell, wanted, resolver.Resolver(quiet, own, runner))
                solution = solver.solve([], constraints=requirements.limits_on_jax(self._project))
                pins = [pin for pin in solution.pins.values() if not pin.direct]
                own.entry("prefetched", key).ensure(
                    lambda _: Environments(quiet, own, runner).download(pins)
                )

        with background.meanwhile(download, self._runner):
            yield

    def export(self, gathered: Gathered) -> None:
        if not gathered.wheels:
            raise BuildError(
                "this cell has no wheel to build", hint="Check `wheels` and JAXCI_*_FROM."
            )
        output = self._settings[declared.OUTPUT_DIR]
        with self._runner.journal.step("write wheels") as step:
            step.detail = (
                f"{console.plural(len(gathered.wheels), 'wheel')} in {console.short_path(output)}"
            )
            self._runner.journal.action(f"put {step.detail}")
            if self._runner.dry_run:
                return
            for rival in folder.export(gathered.wheels, output):
                self._runner.journal.note(f"{rival.name} is there too, and is not from this run")

    @contextmanager
    def install(
        self, gathered: Gathered, tools: Sequence[str], files: Mapping[str, str]
    ) -> Iterator[Venv]:
        """A venv with the wheels, JAX for the backend, `tools`, and what the tests require."""
        needs = self._requirements(gathered)
        interpreter = self._resolver.installer.interpreter
        consistency.check_python(gathered.wheels, interpreter)
        own = [wheel for wheel in gathered.wheels if wheel.name in gathered.own]
        stated = metadata.requirements_of(own, needs.extras, needs.lines, interpreter)
        self.required = {canonicalize_name(requirement.name) for requirement in stated}
        # Lines such as --find-links, without which a pin might not be found again.
        options = [line for line in needs.lines if line.startswith("-") and line[1] != "e"]
        with ExitStack() as held:
            with self._runner.journal.step("environment") as step:
                asked = self._resolver.asked
                solution = self._solve(gathered, needs, tools)
                self._record.wheels = self._all_wheels(solution)
                pins, wheels = solution.pins.values(), solution.wheels
                local = {*(wheel.name for wheel in wheels), *self._installed}
                self._record.direct_urls = {
                    pin.name: pin.direct for pin in pins if pin.direct and pin.name not in local
                }
                venv = held.enter_context(
                    self.environments.use(self._project.root, pins, wheels, files, options)
                )
                step.cached = venv.reused and self._resolver.asked == asked
                if venv.reused or not self._runner.dry_run:
                    self._record.packages = packages = venv.packages()
                    consistency.check_installed(venv, self._solver.members, wheels, interpreter)
                    named = [f"{m.name} {packages[m.name]}" for m in self._solver.members]
                    step.detail = ", ".join([console.plural(len(packages), "package"), *named[1:]])
            yield venv

    def _requirements(self, gathered: Gathered) -> TestRequirements:
        own = [w for w in gathered.wheels if w.name in gathered.own and w.name != "jax"]
        extras = {extra for wheel in own for extra in wheel.extras}
        needs = requirements.for_tests(self._project, extras, self._backend.requirements)
        sources = dict(siblings.local_sources(self._project))
        for name in (name for name, path in sources.items() if path is None):
            self._runner.journal.note(
                f"{name} comes from the index: its [tool.uv.sources] entry is no path"
            )
        self._gatherer.add_required([*needs.paths, *filter(None, sources.values())])
        self._gatherer.add_required_by_url(needs.extras)
        # A dry run has not built the wheels, so it cannot know which extras they have.
        known = all(wheel.sha256 for wheel in gathered.wheels)
        if known and (missing := needs.extras.difference(*(w.extras for w in gathered.wheels))):
            raise BuildError(f"the tests require the extra {min(missing)}, which no wheel has")
        return needs

    def _solve(self, gathered: Gathered, needs: TestRequirements, tools: Sequence[str]) -> Solution:
        local = {wheel.name for wheel in gathered.wheels}
        pinned = [line for line in gathered.constraints if line.partition("==")[0] not in local]
        lines = [*needs.lines, *tools]
        return self._solver.solve(
            gathered.wheels, lines, [*pinned, *needs.constraints], needs.extras
        )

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
    wanted: list[Member], installer: Installer, cache: Cache, runner: Runner
) -> tuple[list[Member], dict[str, InstalledPackage]]:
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
