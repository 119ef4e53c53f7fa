"""Builds a wheel with `build`, from a clean copy, in a cached venv of the cell's Python."""

import json
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxci.cell.sources import git
from jaxci.cell.sources.sdist import Sdist
from jaxci.cell.sources.tree import Tree
from jaxci.cell.venvs.environments import Venv, VenvCache
from jaxci.cell.venvs.request import Request, Wheel, name_in
from jaxci.cell.venvs.resolver import Resolver
from jaxci.system import BuildError, Cache, Command, ProjectError, Runner, console, files
from jaxci.system.cache import Entry
from . import buildenv, ccache, consistency, metadata, source_reads, verbatim, wheel_cache
from .wheel_cache import Inputs

# What PEP 517 prescribes for a project with no [build-system].
_LEGACY_REQUIRES = ["setuptools>=40.8.0"]
_JSON = "answer.json"
_LONG_SECONDS = 10
_ASK_BACKEND = (
    "import build, json, pathlib, sys; "
    "builder = build.ProjectBuilder(sys.argv[1]); "
    "more = {line for kind in sys.argv[3:] for line in builder.get_requires_for_build(kind)}; "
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
    declared_variables: Collection[str]
    toolkits: object
    with_sdists: bool = False
    is_release: bool = False

    def build(self, build: Pep517Build, jax: JaxForBuild) -> Wheel:
        with self.runner.journal.step(f"build {build.name}") as step:
            scripts = self._scripts(build)
            request = self._request(_static_requires(scripts, build), jax)
            pins = self.resolver.resolve(request)
            local = {wheel.name: wheel.sha256 for wheel, _ in request.wheels}
            tools = sorted(local.get(name) or pin.identity for name, pin in pins.items())
            interpreter = self.resolver.installer.interpreter
            variables = buildenv.fingerprint(self.runner.environ, self.declared_variables)
            conditions = [tools, interpreter.platform, build.env, variables, self.toolkits]
            conditions += self._kinds(build)[:-1]
            source = build.source
            identity = source.identity if isinstance(source, Tree) else source.digest
            tree = self._by_reads(build)
            key = [tree.layout if tree else identity, build.path, conditions]
            listed = source.files if isinstance(source, Tree) else ()
            contents = {file.name: file.content for file in listed}
            if tree:
                contents[source_reads.DIRTY] = f"{tree.dirty} {tree.has_tracked_changes}"
            inputs = Inputs(self.runner.environ, contents)

            def make(folder: Path) -> None:
                of_sdist = None if listed else source.digest
                asked = [scripts, build.path, of_sdist, conditions, interpreter.version]
                asked_key = inputs.key_for(asked, lambda each: [self._requires(each)])
                self._make(build, request, jax, self._requires(asked_key), inputs, folder)

            python = [interpreter.version, interpreter.build]
            [wheel], step.cached = wheel_cache.build_once(
                self.cache, build.name, key, python, inputs, make
            )
            sdist = next(wheel.path.parent.glob("*.tar.gz"), None)
            step.detail = wheel.path.name + (f", from {sdist.name}" if sdist else "")
            if tree:
                wheel, edited = verbatim.updated(wheel, tree, self.cache)
                step.cached &= not edited
                step.detail += f", with {console.plural(edited, 'edited file')}" if edited else ""
        is_slow = step.seconds > _LONG_SECONDS and not wheel.path.name.endswith("-any.whl")
        if tree and is_slow and not ccache.find(self.runner.environ):
            self.runner.journal.note(ccache.TIP)
        return replace(wheel, sdist=sdist)

    def _by_reads(self, build: Pep517Build) -> Tree | None:
        """Its tree, if only an edit to a file that the build has read is to build it again."""
        is_whole = self.is_release or self.with_sdists
        return build.source if isinstance(build.source, Tree) and not is_whole else None

    def _kinds(self, build: Pep517Build) -> list[str]:
        makes_sdist = self.with_sdists and isinstance(build.source, Tree)
        return ["sdist", "wheel"] if makes_sdist else ["wheel"]

    def _requires(self, key: object) -> Entry:
        """Has the requirements that the build backend adds to the stated ones."""
        return self.cache.entry("build-requires", key)

    def _scripts(self, build: Pep517Build) -> dict[str, str]:
        source = build.source
        if isinstance(source, Tree):
            return _scripts_in(source.root / build.path)
        # Kept, since finding them means unpacking the whole archive.
        entry = self.cache.entry("build-scripts", source.digest)
        if self.runner.dry_run:
            return source.read_top(buildenv.SCRIPTS)
        entry.ensure(lambda to: files.write_json(to / _JSON, source.read_top(buildenv.SCRIPTS)))
        return dict(json.loads((entry.path / _JSON).read_bytes()))

    def _request(self, requires: Sequence[str], jax: JaxForBuild) -> Request:
        """A build that needs JAX gets the cell's, unless its own requirement rules that out."""
        own = Request(["build", *requires], for_build=True, pins_jax=True)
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
        return Request(own.requirements, constraints, local, for_build=True)

    @contextmanager
    def _venv(self, request: Request) -> Iterator[Venv]:
        pins = self.resolver.resolve(request)
        wheels = [wheel for wheel, _ in request.wheels if wheel.name in pins]
        with self.environments.use(
            "build", pins.values(), wheels, wheel_cache.for_site_packages()
        ) as venv:
            yield venv

    def _make(
        self,
        build: Pep517Build,
        request: Request,
        jax: JaxForBuild,
        asked: Entry,
        inputs: Inputs,
        folder: Path,
    ) -> None:
        source, tree = build.source, self._by_reads(build)
        # ccache goes by the files' paths.
        place = tree and [tree.root, build.path, self.resolver.installer.interpreter]
        with self.cache.scratch("build", place) as scratch:
            copy = scratch / "source"
            for spelt in {scratch, scratch.resolve()}:
                self.environments.forget_bytecode(spelt)
            root = (
                source.place_in(copy) if self.runner.dry_run else source.copy_to(copy, self.cache)
            )
            log = scratch / "inputs.log"
            listed = inputs.contents or [str(path.relative_to(root)) for path in root.rglob("*")]
            if isinstance(source, Tree) and source.checkout and not self.runner.dry_run:
                git.ignore_uncopied(self.runner, source.checkout, copy)
                if tree:
                    git.assume_unchanged(self.runner, source.checkout, copy)
                    source_reads.prepare(copy, source.epoch)
            compilers = ccache.variables(self.runner.environ, self.cache, scratch) if tree else {}
            doing, kinds = f"building {build.name}", self._kinds(build)

            def command(venv: Venv, *argv: str | Path) -> Command:
                env = self._variables(build, venv, copy, compilers) | wheel_cache.watching(
                    log, root
                )
                # File modes end up in the wheel, which must not differ with the caller's mask.
                return Command([venv.python, *argv], scratch, env, umask=0o022)

            def ask(answer: Path) -> None:
                with self._venv(request) as venv:
                    argv = ("-c", _ASK_BACKEND, root / build.path, answer / _JSON)
                    self.runner.run(command(venv, *argv, *kinds)).check(BuildError, doing)
                if not self.runner.dry_run:
                    read = wheel_cache.InputLog(log, root)
                    inputs.store(read.files | read.variables(listed), answer)

            known = asked.ensure(ask) or not self.runner.dry_run
            if more := json.loads((asked.path / _JSON).read_bytes()) if known else []:
                request = self._request([*request.requirements[1:], *more], jax)
            with self._venv(request) as venv:
                # Unless it is told which, `build` makes the sdist, and the wheel from that.
                flags = [] if "sdist" in kinds else ["--wheel"]
                flags += ["--no-isolation", "--skip-dependency-check"]
                places = ("--outdir", scratch / "out", root / build.path)
                finished = self.runner.run(command(venv, "-m", "build", *flags, *places))
            finished.check(BuildError, doing, _hint(source))
            if self.runner.dry_run:
                return
            made = sorted((scratch / "out").glob("*.whl"))
            if len(made) != 1:
                message = f"{doing} ended without an error, and left {len(made) or 'no'} wheels"
                raise BuildError(message, output=finished.tail)
            metadata.read(made[0], "source")
            for path in (*made, *(scratch / "out").glob("*.tar.gz")):
                path.rename(folder / path.name)
            read = wheel_cache.InputLog(log, root)
            # First, since looking for variables reads the scripts.
            used = (
                source_reads.inputs_of(folder / made[0].name, tree, copy, read) if tree else set()
            )
            inputs.store(used | read.variables(listed) | wheel_cache.stored_inputs(asked), folder)

    def _variables(
        self, build: Pep517Build, venv: Venv, copy: Path, compilers: Mapping[str, str]
    ) -> dict[str, str | None]:
        environ = {**self.runner.environ, **compilers}
        epoch = build.source.epoch if isinstance(build.source, Tree) else files.YEAR_1980
        return {
            **{name: None for name in git.LOCATING_VARIABLES if name in environ},
            **compilers,
            **venv.activated(environ),
            # A copy with no history must not take that of a repository around the cache.
            "GIT_CEILING_DIRECTORIES": str(copy.parent),
            "SOURCE_DATE_EPOCH": environ.get("SOURCE_DATE_EPOCH") or str(epoch),
            "CPPFLAGS": buildenv.without_paths(environ, {copy: ".", venv.path: "venv"}),
            "PYTHONHASHSEED": "0",
            **self.environments.bytecode_variables(),
            **build.env,
        }


def _scripts_in(folder: Path) -> dict[str, str]:
    paths = [folder / name for name in buildenv.SCRIPTS]
    scripts = {p.name: p.read_text("utf-8-sig", "replace") for p in paths if p.is_file()}
    if not scripts.keys() & {"pyproject.toml", "setup.py"}:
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
    return requires


def _hint(source: Tree | Sdist) -> str:
    if isinstance(source, Tree) and source.checkout:
        return "The build sees the files that git tracks or would add, and no ignored ones."
    return ""
