"""Makes a backend's phases definite: which tests, which arguments, how many workers.

All of it follows from the user's arguments, the project and the machine, and not from earlier runs.
"""

import glob
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.config import Backend, Project, Settings, declared
from jaxci.config.backends.schema import Phase
from jaxci.guest.protocol import ShardPlan
from jaxci.system import ProjectError, SettingsError, resources
from . import arguments, history, reruns, workers
from .arguments import Arguments
from .pytest_runner import PytestCall


@dataclass(frozen=True)
class PhasePlanner:
    project: Project
    backend: Backend
    settings: Settings
    numbers: Sequence[str]
    """They select the devices."""
    memory: int
    """That of the smallest device."""

    def calls(self, args: Sequence[str], env: Mapping[str, str | None]) -> list[PytestCall]:
        phases = self.backend.phases
        if self.settings[declared.PROCESSES] > 1:
            # Each of them has its share of the devices throughout.
            phases = {"all": Phase(devices="all")}
        found = [
            self._call(f"pytest {name}" if len(phases) > 1 else "pytest", phase, args, env)
            for name, phase in phases.items()
        ]
        return [
            replace(call, continues=call is not found[0], is_continued=call is not found[-1])
            for call in found
        ]

    def tip(self, call: PytestCall) -> str:
        """The advice for a long run that has no workers only because nobody has asked for them."""
        is_unready = call.workers is None and not self.project.profile.is_parallel_safe
        if not is_unready or self._fitting < 2:
            return ""
        return (
            f"tip: if the tests can run side by side, `-- -n auto` uses {self._fitting} cores; "
            "`-n auto` in pytest's addopts makes that the default"
        )

    def _call(
        self, name: str, phase: Phase, args: Sequence[str], env: Mapping[str, str | None]
    ) -> PytestCall:
        project, backend = self.project, self.backend
        folder, tests = folder_of(project, self.settings), default_tests(phase.tests, project)
        configured = [*project.config.pytest_args, *backend.pytest_args, *phase.pytest_args]
        all_args = [*arguments.anchored(configured, project.root, folder), *args]
        if any("::" in name for name in tests):
            # Pytest's `testpaths` cannot name a test.
            given = arguments.parse(all_args).paths
            all_args += [] if given else arguments.anchored(tests, project.root, folder)
            tests = []
        all_args += _default_tests_in(folder, project.root, tests, arguments.parse(all_args))
        parsed = arguments.parse(all_args)
        has_workers = phase.devices == "each"
        stated = self.settings[declared.WORKERS] or backend.workers.count
        automatic = has_workers and parsed.workers is None and not stated
        if not has_workers:
            count: int | None = 0
        elif automatic and self._is_cpu and not self._gains_from_workers(parsed):
            count = None
        else:
            count = self._count(parsed.workers, stated)
        whole = {**self.settings.environ, **env, **phase.env}
        return PytestCall(
            name=name,
            root=project.root,
            folder=folder,
            tests=tests,
            args=all_args,
            workers=None if "no:xdist" in parsed.options.get("plugins", ()) else count,
            env={**env, **phase.env},
            marker=phase.marker,
            without_marker=phase.without_marker,
            automatic=automatic,
            spread=not self._is_cpu or parsed.workers is not None,
            slots=workers.slots(backend, self.numbers, whole) if has_workers else (),
            controller_env=backend.controller_env,
            shard=shard_of(self.settings),
        )

    @property
    def _is_cpu(self) -> bool:
        return self.backend.platform == "cpu"

    def _gains_from_workers(self, parsed: Arguments) -> bool:
        """Workers can hide state that leaks between files, so a library has to ask for them."""
        functions = [path for path in parsed.paths if path.rpartition("::")[2].startswith("test")]
        are_named = all("::" in path for path in parsed.paths) and functions == [*parsed.paths]
        are_few = are_named and 0 < len(functions) <= reruns.FEW
        return self.project.profile.is_parallel_safe and not are_few

    @property
    def _fitting(self) -> int:
        settings = self.settings
        machine = resources.measure(settings[declared.DEVICE_ROOT])
        room = len(self.numbers), self.memory, settings[declared.TESTS_PER_ACCELERATOR]
        return workers.count(self.backend.workers, machine, *room, settings.environ)

    def _count(self, asked: int | str | None, stated: int) -> int:
        count = asked if isinstance(asked, int) else stated or self._fitting
        most, devices = self.backend.workers.max_per_device, len(self.numbers)
        if 0 < most * devices < count:
            raise SettingsError(
                f"{count} workers do not fit: {self.backend.hardware} takes {most}, "
                f"and there are {devices}",
                hint="Lower -n or JAXCI_WORKERS.",
            )
        return count if count > 1 else 0


def check_selection(project: Project, settings: Settings, args: Sequence[str]) -> None:
    """Refuses paths that do not exist, before anything is built."""
    folder = folder_of(project, settings)
    if not project.root.exists():
        return
    if not (folder.is_dir() and folder.is_relative_to(project.root)):
        raise SettingsError(f"{settings.describe(declared.TEST_DIR)} is no folder of the project")
    default_tests([], project)
    with suppress(ValueError):
        args = [*shlex.split(settings.environ.get("PYTEST_ADDOPTS", "")), *args]
    configured = arguments.anchored(project.config.pytest_args, project.root, folder)
    arguments.check_paths([*configured, *args], folder)


def folder_of(project: Project, settings: Settings) -> Path:
    """Where pytest runs."""
    return settings[declared.TEST_DIR] or project.root


def _default_tests_in(
    folder: Path, root: Path, tests: Sequence[str], given: Arguments
) -> list[str]:
    """Those in a subfolder, as paths: outside its root, pytest passes over the default ones."""
    if folder == root or given.paths or any((folder / word).exists() for word in given.doubtful):
        return []
    paths = [root / path for name in tests for path in sorted(_matches(name, root))]
    return [str(path.relative_to(folder)) for path in paths if folder in path.parents]


def shard_of(settings: Settings) -> ShardPlan | None:
    shard, path = settings[declared.SHARD], settings[declared.DURATIONS]
    if shard is None:
        return None
    is_wanted = settings.is_set(declared.DURATIONS) and not settings[declared.SAVE_DURATIONS]
    durations = history.read_shared(path) if is_wanted or path.exists() else {}
    return ShardPlan(index=shard[0], count=shard[1], durations=durations)


def default_tests(of_phase: Sequence[str], project: Project) -> list[str]:
    """The configured test paths. A missing one is refused, since pytest would ignore it."""
    tests = project.suite.tests or of_phase or project.config.tests
    if not project.root.exists():  # A dry run has not fetched them.
        return list(tests)
    missing = [name for name in tests if not _matches(name.partition("::")[0], project.root)]
    if missing and (not project.profile.skips_missing_tests or len(missing) == len(tests)):
        raise ProjectError(
            f"the tests are said to be in {missing[0]}, which is not in {project.root}",
            hint="Check `tests` under [tool.jaxci].",
        )
    return [name for name in tests if name not in missing]


def _matches(pattern: str, root: Path) -> list[str]:
    return glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
