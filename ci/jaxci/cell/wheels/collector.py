"""Builds or picks, and audits, every wheel of a cell that does not come from an index."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxci.cell.sources import tree, version_stamp
from jaxci.cell.sources.sdist import Sdist
from jaxci.cell.sources.tree import Tree
from jaxci.cell.venvs.request import Request, Wheel
from jaxci.config import Project, Settings, declared
from jaxci.config.projects import discovery, requirements
from jaxci.config.projects.project import static_name
from jaxci.results.record import SourceRecord
from jaxci.system import BuildError, ProjectError, Runner
from . import consistency, metadata, oldest, output_dir
from .audit import Auditor
from .jax_set import JaxPackage
from .jax_solver import JaxSolver, Wanted
from .native import NativeBuilder
from .pep517 import Pep517Build, Pep517Builder


@dataclass
class LocalWheels:
    """The wheels of a cell that are files on this machine, and the tree that they are for."""

    tree: Tree
    wheels: list[Wheel] = field(default_factory=list)
    own: list[str] = field(default_factory=list)
    """The names of those that the project's tests are about."""
    constraints: list[str] = field(default_factory=list)
    """The JAX that a wheel was built from or against, which the tests must then get."""
    folders: dict[str, Path] = field(default_factory=dict)
    """The folder of each of the project's own that a build backend makes."""


@dataclass(frozen=True)
class NativeTools:
    """One repository's way to build native wheels, and its policy for them."""

    native: NativeBuilder
    auditor: Auditor


@dataclass
class WheelCollector:
    project: Project
    settings: Settings
    builder: Pep517Builder
    own: NativeTools
    jax: NativeTools
    """For the JAX set. It is the project's own, unless JAX's sources come from elsewhere."""
    solver: JaxSolver
    runner: Runner
    sources: list[SourceRecord]
    """What has been built from so far. It starts with the pinned JAX, if there is one."""
    _required: dict[Path, Wheel] = field(default_factory=dict)

    def collect(self) -> LocalWheels:
        found, members = self._found, self.solver.members
        self._record_tree()
        own = {self._name_of(source.path) for source in self.project.wheel_sources}
        # jax last: which release of it to build can depend on the others.
        for member in [*members[1:], members[0]]:
            if member.origin == "prebuilt":
                maker = self.own if member.name in own else self._maker_of(member.name)
                self._add(self._pick(member.name), maker)
            elif member.origin == "source" and (member.name == "jax" or member.name not in own):
                self._add(self._build_member(member), self._maker_of(member.name))
        for wheel in self._own_wheels():
            self._add(wheel, self.own)
            found.own.append(wheel.name)
        sources = [source for source in self.project.own_wheel_sources if source.is_pep517]
        for source in sources:
            # Only a build tells some projects' names.
            name = self._name_of(source.path) or (found.own[0] if len(found.own) == 1 else "")
            found.folders[name] = (self.project.root / source.path).resolve()
        found.own = found.own or ["jax"]
        consistency.check_releases(members, {w.name: w.version for w in found.wheels if w.sha256})
        return found

    def build_required(self, folder: Path) -> Wheel:
        """The wheel of a folder that the project depends on."""
        if folder not in self._required:
            name = static_name(discovery.read_pyproject(folder)) or folder.name
            wheel = self.builder.build(Pep517Build(name, self._read(folder)), self._jax_for_build)
            self._required[folder] = self.own.auditor.audit(wheel)
        return self._required[folder]

    @cached_property
    def _found(self) -> LocalWheels:
        return LocalWheels(self._tree)

    @cached_property
    def _tree(self) -> Tree:
        is_home = self.project.root == self.project.home or self.project.profile.jax_pin
        return self.own.native.workspace.tree if is_home else self._read(self.project.root)

    def _read(self, root: Path) -> Tree:
        # The bundled project is the same in a checkout of jaxci and in an installed copy.
        use_git = not self.project.profile.uses_bundled_suite
        return tree.read(
            root, self.runner, self.builder.cache, self.settings.outputs, use_git=use_git
        )

    def _record_tree(self) -> None:
        profile = self.project.profile
        # The pinned JAX has then taken the checkout's place.
        if profile.has_jax_sources and self.sources:
            return
        described = tree.describe(self.project.name, self._tree)
        described.kind = profile.kind if profile.uses_bundled_suite else described.kind
        self.sources.insert(0, described)

    def _add(self, wheel: Wheel, maker: NativeTools) -> None:
        if any(other.name == wheel.name for other in self._found.wheels):
            raise ProjectError(f"this cell would get two {wheel.name} wheels")
        self._found.wheels.append(replace(maker.auditor.audit(wheel), sdist=wheel.sdist))

    def _pick(self, name: str) -> Wheel:
        with self.runner.journal.step(f"pick {name}") as step:
            interpreter = self.solver.resolver.installer.interpreter
            wheel = output_dir.pick(self.settings[declared.OUTPUT_DIR], name, interpreter)
            if not metadata.is_native(wheel.path):
                metadata.verify_record(wheel.path)
            step.detail = wheel.path.name
            return wheel

    def _maker_of(self, name: str) -> NativeTools:
        """A plugin's own repository builds it, even where JAX's sources could."""
        return self.own if self.own.native.can_build(name) else self.jax

    def _build_member(self, member: JaxPackage) -> Wheel:
        workspace = self.jax.native.workspace
        if member.name != "jax":
            if self.project.profile.uses_bundled_suite and len(self.sources) == 1:
                home = workspace.tree
                self.sources.append(tree.describe(home.root.name, home))
            return self._maker_of(member.name).native.build_member(member.name)
        if not workspace.project.profile.has_jax_sources:
            return self.builder.build(Pep517Build("jax", self._jax_sdist()), self._jax_for_build)
        source = workspace.project.wheel_sources[0]
        env = version_stamp.for_setuptools(self.settings, workspace.tree.checkout)
        build = Pep517Build("jax", workspace.tree.only(source.inputs), source.path, env)
        return self.builder.build(build, self._jax_for_build)

    def _own_wheels(self) -> Iterator[Wheel]:
        sources = self.project.own_wheel_sources
        taken = {wheel.name for wheel in self._found.wheels}
        names = [self._name_of(source.path) if source.is_pep517 else "" for source in sources]
        if self.settings[declared.WHEELS_FROM] == "source":
            for source, name in zip(sources, names, strict=True):
                if not source.is_pep517:
                    yield from self.own.native.build_own(source, self._tree.only(source.inputs))
                elif name not in taken:
                    self._require_buildable(source.path)
                    label = name or (self.project.root / source.path).resolve().name
                    env = version_stamp.for_any_build(self.settings)
                    build = Pep517Build(label, self._tree.only(source.inputs), source.path, env)
                    yield self.builder.build(build, self._jax_for_build)
            return
        if not all(names):
            # Only a build would tell its name, so every other wheel there is taken.
            output = self.settings[declared.OUTPUT_DIR]
            names = sorted(output_dir.names_in(output) - {m.name for m in self.solver.members})
            if not names:
                hint = "Run the `build` session first, or set JAXCI_OUTPUT_DIR."
                raise BuildError(f"{output} has no wheel of the project", hint=hint)
        yield from (self._pick(name) for name in names if name not in taken)

    def _name_of(self, path: str) -> str:
        return canonicalize_name(static_name(discovery.read_pyproject(self.project.root / path)))

    def _require_buildable(self, path: str) -> None:
        place = self.project.root / path
        if not place.resolve().is_relative_to(self.project.root):
            raise ProjectError(f"[tool.jaxci] wheels names {path}, which is outside the project")
        declares = discovery.read_pyproject(place).keys() & {"project", "build-system"}
        if not declares and not any((place / name).exists() for name in ("setup.py", "setup.cfg")):
            raise ProjectError(
                f"{place} has nothing to build: no [project], [build-system] or setup.py",
                hint="Add one, or say under [tool.jaxci] where the `wheels` are. With "
                "`wheels = []` the tests run on JAX alone.",
            )

    def _jax_sdist(self) -> Sdist:
        resolver = self.solver.resolver
        with self.runner.journal.step("get jax's sdist") as step:
            asked = resolver.asked
            self._jax_for_build()
            pinned = [line for line in self._found.constraints if line.startswith("jax==")]
            request = Request(pinned or ["jax"], sdist_of="jax", dependencies=False)
            pin = resolver.resolve(request).get("jax")
            if pin is None:
                return Sdist(resolver.cache.root / "jax.tar.gz", "")
            path, sha256 = resolver.fetch(pin.sdist, f"sdist of {pin}")
            step.cached, step.detail = resolver.asked == asked, path.name
            self.sources.append(SourceRecord("jax", "sdist", sha256, version=pin.version))
            return Sdist(path, sha256)

    def _jax_for_build(self) -> tuple[Sequence[str], Sequence[Wheel]]:
        """Settles the JAX set before the project's wheels, and so their requirements, exist."""
        names = {member.name for member in self.solver.members}
        limits = requirements.limits_on_jax(self.project)
        local = [wheel for wheel in self._found.wheels if wheel.name in names]
        # A plugin that the project itself builds is not there yet, and is on no index.
        own = {self._name_of(source.path) for source in self.project.wheel_sources} - {"jax"}
        others = [member for member in self.solver.members if member.name not in own]
        solver = JaxSolver(self.solver.cell, others, self.solver.resolver)
        wanted = Wanted(local).within(self._found.constraints or limits)
        is_oldest = oldest.is_wanted(self.settings)
        solution = oldest.solve(solver, wanted, ()) if is_oldest else solver.solve(wanted)
        apart = {wheel.name for wheel in solution.wheels}
        self._found.constraints = [
            str(pin) for name, pin in solution.pins.items() if name in names - apart
        ]
        return self._found.constraints, solution.wheels
