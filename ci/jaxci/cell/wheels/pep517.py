"""Builds a wheel with `build`, from a clean copy, in a cached venv of the cell's Python."""

import json
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxci.cell.sources import git
from jaxci.cell.sources.sdist import Sdist
from jaxci.cell.sources.tree import Tree
from jaxci.cell.venvs.environments import Venv, VenvCache
from jaxci.cell.venvs.request import Request, Wheel, name_in
from jaxci.cell.venvs.resolver import Resolver
from jaxci.system import BuildError, Cache, Command, ProjectError, Runner, files, tables
from . import buildenv, ccache, consistency, metadata, wheel_cache
from .buildenv import BuildEnvironment

# What PEP 517 prescribes for a project with no [build-system].
_LEGACY_REQUIRES = ["setuptools>=40.8.0"]
_JSON = "answer.json"
_SCRIPTS = ("pyproject.toml", "setup.py")
_LONG_SECONDS = 10
_ASK_BACKEND = (
    "import build, json, pathlib, sys; "
    "builder = build.ProjectBuilder(sys.argv[1]); "
    "options = json.loads(sys.argv[3]) or None; "
    "more = {r for kind in sys.argv[4:] for r in builder.get_requires_for_build(kind, options)}; "
    "pathlib.Path(sys.argv[2]).write_text(json.dumps(sorted(more)))"
)

JaxForBuild = Callable[[], tuple[Sequence[str], Sequence[Wheel]]]
"""Gives the pins and local wheels of the cell's JAX, for a build that compiles against it."""


@dataclass(frozen=True)
class Pep517Build:
    name: str
    source: Tree | Sdist
    path: str = "."
    """The project's folder within the source."""
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Pep517Builder:
    resolver: Resolver
    environments: VenvCache
    cache: Cache
    runner: Runner
    environment: BuildEnvironment
    with_sdists: bool = False
    is_release: bool = False

    def build(self, build: Pep517Build, jax: JaxForBuild) -> Wheel:
        interpreter = self.resolver.installer.interpreter
        python = [interpreter.version, interpreter.build]
        with self.runner.journal.step(f"build {build.name}") as step:
            requires = _static_requires(self._scripts(build), build)
            requires += _requirement_lines(self._of_uv("extra-build-dependencies", build) or ())
            request = self._request(build, requires, jax)
            asked = self.cache.entry("build-requires", [self._key(build, request), python])
            is_known = asked.ensure(lambda to: self._ask_backend(build, request, to))
            if is_known or not self.runner.dry_run:
                requires += json.loads((asked.path / _JSON).read_bytes())
            request = self._request(build, requires, jax)
            [wheel], step.cached = wheel_cache.build_once(
                self.cache,
                build.name,
                self._key(build, request),
                python,
                lambda to: self._make(build, request, to),
            )
            sdist = next(wheel.path.parent.glob("*.tar.gz"), None)
            step.detail = wheel.path.name + (f", from {sdist.name}" if sdist else "")
        is_slow = step.seconds > _LONG_SECONDS and not wheel.path.name.endswith("-any.whl")
        if is_slow and not self.is_release and not ccache.find(self.runner.environ):
            self.runner.journal.note(ccache.TIP)
        return replace(wheel, sdist=sdist)

    def _key(self, build: Pep517Build, request: Request) -> object:
        """All that the build can see, but for its Python."""
        local = {wheel.name: wheel.sha256 for wheel, _ in request.wheels}
        pins = self.resolver.resolve(request)
        source = build.source
        return [
            source.identity if isinstance(source, Tree) else source.digest,
            build.path,
            build.env,
            self._config_settings(build),
            self._of_uv("extra-build-variables", build),
            self._kinds(build),
            self.is_release,
            sorted(local.get(name) or pin.identity for name, pin in pins.items()),
            self.resolver.installer.interpreter.platform,
            self.environment.key,
        ]

    def _of_uv(self, key: str, build: Pep517Build) -> Any:
        """The value for this package, in one of uv's tables by package."""
        table = tables.at(self.resolver.installer.project.settings, key)
        return {name_in(name): value for name, value in table.items()}.get(name_in(build.name))

    def _config_settings(self, build: Pep517Build) -> tables.Table:
        general = tables.at(self.resolver.installer.project.settings, "config-settings")
        return general | (self._of_uv("config-settings-package", build) or {})

    def _kinds(self, build: Pep517Build) -> list[str]:
        makes_sdist = self.with_sdists and isinstance(build.source, Tree)
        return ["sdist", "wheel"] if makes_sdist else ["wheel"]

    def _scripts(self, build: Pep517Build) -> dict[str, str]:
        source = build.source
        if isinstance(source, Tree):
            return _scripts_in(source.root / build.path)
        # Kept, since finding them means unpacking the whole archive.
        entry = self.cache.entry("build-scripts", source.digest)
        if self.runner.dry_run:
            return source.read_top(_SCRIPTS)
        entry.ensure(lambda to: files.write_json(to / _JSON, source.read_top(_SCRIPTS)))
        return dict(json.loads((entry.path / _JSON).read_bytes()))

    def _request(self, build: Pep517Build, requires: Sequence[str], jax: JaxForBuild) -> Request:
        """A build that needs JAX gets the cell's, unless its own requirement rules that out."""
        project = self.resolver.installer.project
        limits = _requirement_lines(project.settings.get("build-constraint-dependencies", ()))
        sources = {}
        if isinstance(build.source, Tree):
            of_build = replace(project, folder=build.source.root / build.path).sources()
            sources = {name: of_build[name] for name in map(name_in, requires) if name in of_build}
            sources = {name: sources[name] for name in sources.keys() - {"jax", "jaxlib"}}
        own = Request(["build", *requires], limits, sources=sources, for_build=True, pins_jax=True)
        of_jax = [line for line in requires if name_in(line) in ("jax", "jaxlib")]
        interpreter = self.resolver.installer.interpreter
        stated = metadata.requirements_of((), (), of_jax, interpreter)
        # An exact one is for a stable ABI, and must not decide which JAX the tests get.
        if not stated or any(r.url or "==" in str(r.specifier) for r in stated):
            return own
        constraints, wheels = jax()
        versions = dict(line.split("==") for line in constraints if "==" in line)
        versions |= {name: package.version for name, package in self.resolver.installed.items()}
        versions |= {wheel.name: wheel.version for wheel in wheels if wheel.sha256}
        if not all(
            consistency.allows(r.specifier, versions[r.name]) for r in stated if r.name in versions
        ):
            return own
        local = [(wheel, ()) for wheel in wheels]
        return replace(own, constraints=[*limits, *constraints], wheels=local, pins_jax=False)

    def _ask_backend(self, build: Pep517Build, request: Request, folder: Path) -> None:
        """Writes down the requirements that the build backend adds to the stated ones."""
        with self._prepared(build, request) as (python, project):
            argv = [*python.argv, "-c", _ASK_BACKEND, project, folder / _JSON]
            argv += [json.dumps(self._config_settings(build)), *self._kinds(build)]
            finished = self.runner.run(replace(python, argv=argv))
        finished.check(BuildError, f"building {build.name}", _hint(build.source))

    def _make(self, build: Pep517Build, request: Request, folder: Path) -> None:
        # Unless it is told which, `build` makes the sdist, and the wheel from that.
        flags = [] if "sdist" in self._kinds(build) else ["--wheel"]
        flags += ["--no-isolation", "--skip-dependency-check"]
        for name, given in self._config_settings(build).items():
            flags += [
                f"-C{name}={value}" for value in (given if isinstance(given, list) else [given])
            ]
        with self._prepared(build, request) as (python, project):
            argv = [*python.argv, "-m", "build", *flags, "--outdir", folder, project]
            finished = self.runner.run(replace(python, argv=argv))
        doing = f"building {build.name}"
        finished.check(BuildError, doing, _hint(build.source))
        if self.runner.dry_run:
            return
        made = sorted(folder.glob("*.whl"))
        if len(made) != 1:
            message = f"{doing} ended without an error, and left {len(made) or 'no'} wheels"
            raise BuildError(message, output=finished.tail)
        metadata.read(made[0], "source")

    @contextmanager
    def _prepared(self, build: Pep517Build, request: Request) -> Iterator[tuple[Command, Path]]:
        """The Python of a venv with the build's requirements, and a clean copy of the project."""
        source = build.source
        pins = self.resolver.resolve(request)
        wheels = [wheel for wheel, _ in request.wheels if wheel.name in pins]
        # ccache goes by the files' paths.
        place = None
        if isinstance(source, Tree):
            place = [source.root, build.path, self.resolver.installer.interpreter]
        with (
            self.cache.scratch("build", place) as scratch,
            self.environments.use("build", pins.values(), wheels) as venv,
        ):
            copy = scratch / "source"
            for spelt in {scratch, scratch.resolve()}:
                self.environments.forget_bytecode(spelt)
            root = source.place_in(copy)
            if not self.runner.dry_run:
                source.copy_to(copy, self.cache)
                if isinstance(source, Tree):
                    source.copy_history(copy, self.runner)
            compilers = {}
            if not self.is_release:
                compilers = ccache.variables(self.runner.environ, self.cache, scratch)
            env = self._variables(build, venv, copy, compilers)
            # File modes end up in the wheel, which must not differ with the caller's mask.
            yield Command([venv.python], scratch, env, umask=0o022), root / build.path

    def _variables(
        self, build: Pep517Build, venv: Venv, copy: Path, compilers: Mapping[str, str]
    ) -> dict[str, str | None]:
        environ = {**self.runner.environ, **compilers}
        epoch = build.source.epoch if isinstance(build.source, Tree) else files.YEAR_1980
        return {
            **self.environment.hidden,
            **{name: None for name in git.LOCATING_VARIABLES if name in environ},
            **compilers,
            **venv.activated(environ),
            # A copy with no history must not take that of a repository around the cache.
            "GIT_CEILING_DIRECTORIES": str(copy.parent),
            "SOURCE_DATE_EPOCH": environ.get("SOURCE_DATE_EPOCH") or str(epoch),
            "CPPFLAGS": buildenv.without_paths(environ, {copy: ".", venv.path: "venv"}),
            "PYTHONHASHSEED": "0",
            **self.environments.bytecode_variables(),
            **(self._of_uv("extra-build-variables", build) or {}),
            **build.env,
        }


def _requirement_lines(entries: Sequence[str | tables.Table]) -> list[str]:
    """uv takes each as a string, or as a table with further options."""
    return [entry["requirement"] if isinstance(entry, dict) else entry for entry in entries]


def _scripts_in(folder: Path) -> dict[str, str]:
    paths = [folder / name for name in _SCRIPTS]
    scripts = {p.name: p.read_text("utf-8-sig", "replace") for p in paths if p.is_file()}
    if not scripts:
        raise ProjectError(
            f"{folder} has no pyproject.toml or setup.py to build from",
            hint="Check `wheels` under [tool.jaxci].",
        )
    return scripts


def _static_requires(scripts: Mapping[str, str], build: Pep517Build) -> list[str]:
    try:
        system = tomllib.loads(scripts.get("pyproject.toml", "")).get("build-system", {})
    except tomllib.TOMLDecodeError as error:
        message = f"the pyproject.toml of {build.name} cannot be built from: {error}"
        raise ProjectError(message, hint="Build tools need valid TOML in UTF-8.") from None
    requires = system.get("requires", _LEGACY_REQUIRES)
    if not isinstance(requires, list) or not all(isinstance(line, str) for line in requires):
        raise ProjectError(f"build-system.requires of {build.name} must be a list of strings")
    return [*requires]


def _hint(source: Tree | Sdist) -> str:
    if isinstance(source, Tree) and source.checkout:
        return "The build sees the files that git tracks or would add, and no ignored ones."
    return ""
