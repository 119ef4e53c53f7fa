"""Builds wheels with Bazel or a command: jaxlib, the plugins, and a project's own."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from jaxci.cell.bazel import client, options
from jaxci.cell.bazel.recipes import WheelRequest
from jaxci.cell.bazel.workspace import Workspace
from jaxci.cell.context import Context
from jaxci.cell.sources.tree import Tree
from jaxci.cell.venvs.interpreters import Interpreter
from jaxci.cell.venvs.request import Wheel
from jaxci.config import Backend, Settings, declared
from jaxci.config.backends import registry
from jaxci.config.backends.schema import BazelConfig
from jaxci.config.projects.project import WheelSource
from jaxci.system import BuildError, Command, SettingsError
from jaxci.system.files import matches
from . import buildenv, output_dir, wheel_cache
from .buildenv import BuildEnvironment

# What JAX's repository rules read. Bazel keeps the other variables from its actions.
_READ_BY_JAX = (
    *("CC", "CXX", "BAZEL_*", "HERMETIC_*", "LOCAL_*_PATH", "ML_WHEEL_*", "*_COMPILER_PATH"),
    *("TF_NEED_*", "TF_CUDA_*", "TF_ROCM_*", "TF_NCCL_*", "TF_SYSTEM_LIBS"),
)


@dataclass(frozen=True)
class NativePlan:
    name: str
    command: Callable[[Path, Path, Path], Command]
    """From the workspace, the folder for the wheels, and the Bazel to run."""
    table: BazelConfig
    key: object
    """Its sources, options and variables."""
    only: str = ""
    """The one package to keep of those that it makes."""


@dataclass(frozen=True)
class NativeBuilder:
    workspace: Workspace
    backend: Backend
    interpreter: Interpreter
    context: Context

    def can_build(self, name: str) -> bool:
        table = self._table_for(name)
        return bool(table.recipe) and matches(name, *table.builds)

    def _table_for(self, name: str) -> BazelConfig:
        # jaxlib is the same for every backend, so that cells share it.
        return self.workspace.project.bazel({} if name == "jaxlib" else self.backend.bazel)

    def build_member(self, name: str) -> Wheel:
        """Builds jaxlib or a plugin wheel, with the repository's own build script."""
        if not self.can_build(name):
            raise SettingsError(
                f"{name} is to be built from source, and this project does not hold its source",
                hint="Run in a JAX checkout, or take it as `release`, `nightly` or `prebuilt`.",
            )
        otherwise = "JAXCI_JAXLIB_FROM=release tests with the released one instead."
        self.workspace.client.require(f"building {name}", otherwise if name == "jaxlib" else "")
        [wheel] = self._build(self._plan_member(name))
        return wheel

    def build_own(self, source: WheelSource, tree: Tree) -> list[Wheel]:
        """The wheels of a project's Bazel target or command."""
        if source.bazel:
            self.workspace.client.require(f"building {source.bazel}")
        return self._build(self._plan_own(source, tree))

    def _plan_member(self, name: str) -> NativePlan:
        workspace, settings = self.workspace, self.context.settings
        table = self._table_for(name)
        recipe: Callable[[WheelRequest, Settings], Command] = registry.function(table.recipe)
        xla = workspace.xla
        sources = xla.folder if xla else None, workspace.tree.checkout
        configs = workspace.configs(table, table.wheel_options)
        flags = options.fill(table.script_flags, {"oneapi": settings[declared.ONEAPI_VERSION]})

        def command(version: str, root: Path, output: Path, bazel: Path) -> Command:
            request = WheelRequest(name, version, root, output, bazel, configs, flags, *sources)
            return recipe(request, settings)

        sample = command("", Path(), Path(), Path())
        inputs = [f for f in workspace.tree.files if not matches(f.name, *table.not_inputs)]
        read = [*_READ_BY_JAX, *workspace.project.config.build_inputs_env]
        key = [
            replace(workspace.tree, files=inputs).digest,
            sample.argv[1:],
            sample.env,
            xla and xla.record.digest,
            {n: value for n, value in settings.environ.items() if matches(n, *read)},
            buildenv.compilers(settings.environ),
            None if name == "jaxlib" else buildenv.toolkits(settings),
        ]
        version = workspace.blanks["python_version"]
        return NativePlan(name, partial(command, version), table, key, only=name)

    def _plan_own(self, source: WheelSource, tree: Tree) -> NativePlan:
        workspace, context = self.workspace, self.context
        table = workspace.project.bazel({**self.backend.bazel, "workspace": source.path})
        wanted = workspace.project.config.build_inputs_env
        environment = BuildEnvironment.of(context.runner.environ, wanted, context.settings)
        configs, xla_digest = [], None
        if source.bazel:
            configs = workspace.configs(table, table.wheel_options)
            if xla := workspace.xla:
                configs += options.override_xla(xla.folder)
                xla_digest = xla.record.digest

        def command(root: Path, output: Path, bazel: Path) -> Command:
            if source.bazel:
                python = f"--repo_env=HERMETIC_PYTHON_VERSION={workspace.blanks['python_version']}"
                argv = [str(bazel), "build", *configs, python, "--", source.bazel]
            else:
                values = {"output": str(output), "python": str(self.interpreter.executable)}
                argv = options.fill(source.command, workspace.blanks | values)
            return Command(argv, root, environment.hidden)

        key = [tree.identity, source, configs, environment.key, xla_digest]
        return NativePlan(source.bazel or Path(source.command[0]).name, command, table, key)

    def _build(self, plan: NativePlan) -> list[Wheel]:
        context, counts = self.context, self.workspace.client.counts
        personal = [
            context.settings[declared.BAZEL_OPTIONS],
            self.workspace.personal_options(plan.table),
        ]
        key = [plan.key, personal, plan.table.startup_options, self.interpreter.platform]
        with context.journal.step(f"build {plan.name}") as step:
            reported = len(counts)
            wheels, step.cached = wheel_cache.build_once(
                context.cache, plan.name, key, self.interpreter.name, partial(self._make, plan)
            )
            actions = [f"({client.in_words(each)})" for each in counts[reported:]]
            step.detail = " ".join([*(wheel.path.name for wheel in wheels), *actions])
            return wheels

    def _make(self, plan: NativePlan, to: Path) -> None:
        with (
            self.context.cache.scratch("output") as output,
            self.workspace.opened(plan.table.workspace) as (root, state),
        ):
            command = partial(plan.command, root, output)
            finished, events = self.workspace.client.run(
                f"build {plan.name}", command, state, plan.table.startup_options
            )
            finished.check(BuildError, f"building {plan.name}")
            if self.context.runner.dry_run:
                return
            # build.py also copies out what earlier builds left, so Bazel's own list comes first.
            made = [*filter(Path.is_file, events.wheels)] or sorted(output.rglob("*.whl"))
            if not made:
                message = f"building {plan.name} ended without an error, and left no wheels"
                raise BuildError(message, output=finished.tail)
            for name, path in {path.name: path for path in made}.items():
                shutil.copyfile(path, to / name)
        names = [plan.only] if plan.only else output_dir.names_in(to)
        kept = {output_dir.pick(to, package, self.interpreter).path for package in names}
        for path in set(to.iterdir()) - kept:
            path.unlink()
