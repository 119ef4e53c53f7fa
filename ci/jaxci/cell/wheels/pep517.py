"""Carries out a `BuildPlan` with `build`, in a clean copy and a cached venv."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from jaxci.cell.sources import git
from jaxci.cell.sources.sdist import Sdist
from jaxci.cell.sources.tree import Tree
from jaxci.cell.venvs import metadata
from jaxci.cell.venvs.environments import Venv, VenvCache
from jaxci.cell.venvs.request import Wheel
from jaxci.system import BuildError, Command, ProjectError, files
from . import buildenv, ccache, wheel_cache
from .build_plan import BuildPlan, BuildSource

_JSON = "answer.json"
_ASK_BACKEND = (
    "import build, json, pathlib, sys; "
    "builder = build.ProjectBuilder(sys.argv[1]); "
    "options = json.loads(sys.argv[3]) or None; "
    "more = {r for kind in sys.argv[4:] for r in builder.get_requires_for_build(kind, options)}; "
    "pathlib.Path(sys.argv[2]).write_text(json.dumps(sorted(more)))"
)


class Pep517Builder:
    def __init__(self, venvs: VenvCache) -> None:
        self._venvs, self._cache, self._runner = venvs, venvs.cache, venvs.runner
        self._interpreter = venvs.installer.interpreter
        self._python = [self._interpreter.version, self._interpreter.build]

    def pyproject(self, source: BuildSource) -> str:
        """Its text. Empty for a project that has only a setup.py."""
        if isinstance(source.files, Sdist):
            return source.files.read_top(["pyproject.toml"]).get("pyproject.toml", "")
        folder = source.files.root / source.path
        if (folder / "pyproject.toml").is_file():
            return (folder / "pyproject.toml").read_text("utf-8-sig", "replace")
        if not (folder / "setup.py").is_file():
            raise ProjectError(
                f"{folder} has no pyproject.toml or setup.py to build from",
                hint="Check `wheels` under [tool.jaxci].",
            )
        return ""

    def further_requires(self, plan: BuildPlan) -> list[str]:
        """The requirements that the build backend adds to the stated ones."""

        def ask(folder: Path) -> None:
            with self._prepared(plan) as (python, project):
                argv = [*python.argv, "-c", _ASK_BACKEND, project, folder / _JSON]
                argv += [json.dumps(plan.config_settings), *plan.kinds]
                finished = self._runner.run(replace(python, argv=argv))
            finished.check(BuildError, f"building {plan.source.name}", _hint(plan))

        entry = self._cache.entry("build-requires", [plan.key, self._python])
        if not entry.ensure(ask) and self._runner.dry_run:
            return []
        return list(json.loads((entry.path / _JSON).read_bytes()))

    def build(self, plan: BuildPlan) -> tuple[Wheel, bool]:
        """The wheel, and whether it was cached."""
        [wheel], is_cached = wheel_cache.build_once(
            self._cache, plan.source.name, plan.key, self._python, lambda to: self._make(plan, to)
        )
        return replace(wheel, sdist=next(wheel.path.parent.glob("*.tar.gz"), None)), is_cached

    def _make(self, plan: BuildPlan, folder: Path) -> None:
        with self._prepared(plan) as (python, project):
            argv = [*python.argv, "-m", "build", *plan.flags, "--outdir", folder, project]
            finished = self._runner.run(replace(python, argv=argv))
        doing = f"building {plan.source.name}"
        finished.check(BuildError, doing, _hint(plan))
        if self._runner.dry_run:
            return
        made = sorted(folder.glob("*.whl"))
        if len(made) != 1:
            message = f"{doing} ended without an error, and left {len(made) or 'no'} wheels"
            raise BuildError(message, output=finished.tail)
        metadata.read(made[0], "source")

    @contextmanager
    def _prepared(self, plan: BuildPlan) -> Iterator[tuple[Command, Path]]:
        """The Python of a venv with the build's requirements, and a clean copy of the project."""
        source = plan.source.files
        # ccache goes by the files' paths, so a tree is always built in the same place.
        place = None
        if isinstance(source, Tree):
            place = [source.root, plan.source.path, self._interpreter]
        with (
            self._cache.scratch("build", place) as scratch,
            self._venvs.use(self._venvs.plan("build", plan.pins, plan.wheels)) as venv,
        ):
            copy = scratch / "source"
            compilers = {}
            if not self._runner.dry_run:
                self._venvs.forget_bytecode(scratch)
                source.copy_to(copy, self._cache)
                if isinstance(source, Tree):
                    source.copy_history(copy, self._runner)
                if not plan.is_release:
                    compilers = ccache.variables(self._runner.environ, self._cache, scratch)
            env = self._variables(plan, venv, copy, compilers)
            # File modes end up in the wheel, which must not differ with the caller's mask.
            python = Command([venv.python], scratch, env, umask=0o022)
            yield python, source.place_in(copy) / plan.source.path

    def _variables(
        self, plan: BuildPlan, venv: Venv, copy: Path, compilers: Mapping[str, str]
    ) -> dict[str, str | None]:
        environ, source = {**self._runner.environ, **compilers}, plan.source.files
        epoch = source.epoch if isinstance(source, Tree) else files.YEAR_1980
        return {
            **plan.environment.hidden,
            **{name: None for name in git.LOCATING_VARIABLES if name in environ},
            **compilers,
            **venv.activated(environ),
            # A copy with no history must not take that of a repository around the cache.
            "GIT_CEILING_DIRECTORIES": str(copy.parent),
            "SOURCE_DATE_EPOCH": environ.get("SOURCE_DATE_EPOCH") or str(epoch),
            "CPPFLAGS": buildenv.without_paths(environ, {copy: ".", venv.path: "venv"}),
            "PYTHONHASHSEED": "0",
            **self._venvs.bytecode_variables(),
            **plan.env,
        }


def _hint(plan: BuildPlan) -> str:
    if isinstance(plan.source.files, Tree) and plan.source.files.checkout:
        return "The build sees the files that git tracks or would add, and no ignored ones."
    return ""
