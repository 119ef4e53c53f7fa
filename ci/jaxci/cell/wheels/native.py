"""Builds wheels with Bazel or a command: jaxlib, the plugins, and a project's own."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.cell.bazel import client, options
from jaxci.cell.bazel.recipes import WheelRequest
from jaxci.cell.bazel.workspace import Workspace
from jaxci.cell.sources.tree import Tree
from jaxci.cell.venvs.interpreters import Interpreter
from jaxci.cell.venvs.request import Wheel
from jaxci.config import Backend, declared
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

MakeCommand = Callable[[Path, Path, Path], Command]
"""From the workspace, the folder for the wheels, and the Bazel to run."""


@dataclass
class NativeBuilder:
    workspace: Workspace
    backend: Backend
    interpreter: Interpreter

    def can_build(self, name: str) -> bool:
        table = self._table_for(name)
        return bool(table.recipe) and matches(name, *table.builds)

    def _table_for(self, name: str) -> BazelConfig:
        # jaxlib is the same for every backend, so that cells share it.
        return self.workspace.project.bazel({} if name == "jaxlib" else self.backend.bazel)

    def build_member(self, name: str) -> Wheel:
        """Builds jaxlib or a plugin wheel, with the repository's own build script."""
        workspace, settings = self.workspace, self.workspace.client.context.settings
        table = self._table_for(name)
        if not self.can_build(name):
            raise SettingsError(
                f"{name} is to be built from source, and this project does not hold its source",
                hint="Run in a JAX checkout, or take it as `release`, `nightly` or `prebuilt`.",
            )
        otherwise = "JAXCI_JAXLIB_FROM=release tests with the released one instead."
        workspace.client.require(f"building {name}", otherwise if name == "jaxlib" else "")
        recipe, xla = registry.function(table.recipe), workspace.xla
        configs = workspace.configs(table, table.wheel_options)
        flags = options.fill(table.script_flags, {"oneapi": settings[declared.ONEAPI_VERSION]})

        def command(version: str, root: Path, output: Path, bazel: Path) -> Command:
            sources = xla.folder if xla else None, workspace.tree.checkout
            request = WheelRequest(name, version, root, output, bazel, configs, flags, *sources)
            made: Command = recipe(request, settings)
            return made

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
        [wheel] = self._build(
            name, key, table, lambda *places: command(version, *places), only=name
        )
        return wheel

    def build_own(self, source: WheelSource, tree: Tree) -> list[Wheel]:
        """The wheels of a project's Bazel target or command."""
        workspace = self.workspace
        table = workspace.project.bazel({**self.backend.bazel, "workspace": source.path})
        configs: list[str] = []
        if source.bazel:
            workspace.client.require(f"building {source.bazel}")
            configs = workspace.configs(table, table.wheel_options)
            configs += options.override_xla(workspace.xla.folder) if workspace.xla else []

        context = workspace.client.context
        wanted = workspace.project.config.build_inputs_env
        environment = BuildEnvironment.of(context.runner.environ, wanted, context.settings)

        def command(root: Path, output: Path, bazel: Path) -> Command:
            if source.bazel:
                python = f"--repo_env=HERMETIC_PYTHON_VERSION={workspace.blanks['python_version']}"
                argv = [str(bazel), "build", *configs, python, "--", source.bazel]
            else:
                values = {"output": str(output), "python": str(self.interpreter.executable)}
                argv = options.fill(source.command, workspace.blanks | values)
            return Command(argv, root, environment.hidden)

        xla = workspace.xla and workspace.xla.record.digest if source.bazel else None
        key = [tree.identity, source, configs, environment.key, xla]
        return self._build(source.bazel or Path(source.command[0]).name, key, table, command)

    def _build(
        self,
        name: str,
        key: object,
        table: BazelConfig,
        command: MakeCommand,
        only: str = "",
    ) -> list[Wheel]:
        bazel = self.workspace.client
        personal = [
            bazel.context.settings[declared.BAZEL_OPTIONS],
            self.workspace.personal_options(table),
        ]
        with bazel.context.runner.journal.step(f"build {name}") as step:
            reported = len(bazel.counts)
            wheels, step.cached = wheel_cache.build_once(
                bazel.context.cache,
                name,
                [key, personal, table.startup_options, self.interpreter.platform],
                self.interpreter.name,
                lambda to: self._make(name, table, command, only, to),
            )
            actions = [f"({client.in_words(counts)})" for counts in bazel.counts[reported:]]
            step.detail = " ".join([*(wheel.path.name for wheel in wheels), *actions])
            return wheels

    def _make(
        self, name: str, table: BazelConfig, command: MakeCommand, only: str, to: Path
    ) -> None:
        bazel = self.workspace.client
        with (
            bazel.context.cache.scratch("output") as output,
            self.workspace.opened(table.workspace) as (root, state),
        ):
            finished, events = bazel.run(
                f"build {name}",
                lambda path: command(root, output, path),
                state,
                table.startup_options,
            )
            finished.check(BuildError, f"building {name}")
            if bazel.context.runner.dry_run:
                return
            # build.py also copies out what earlier builds left, so Bazel's own list comes first.
            made = _distinct(events.wheels) or sorted(output.rglob("*.whl"))
            if not made:
                message = f"building {name} ended without an error, and left no wheels"
                raise BuildError(message, output=finished.tail)
            for path in made:
                shutil.copyfile(path, to / path.name)
        names = [only] if only else output_dir.names_in(to)
        kept = {output_dir.pick(to, package, self.interpreter).path for package in names}
        for path in set(to.iterdir()) - kept:
            path.unlink()


def _distinct(paths: Sequence[Path]) -> list[Path]:
    return list({path.name: path for path in paths if path.is_file()}.values())
