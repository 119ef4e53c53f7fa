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
from .pytest_command import PytestCall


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
        calls = []
        for number, (name, phase) in enumerate(phases.items(), 1):
            call = self._call(f"pytest {name}" if len(phases) > 1 else "pytest", phase, args, env)
            is_first, is_last = number == 1, number == len(phases)
            calls.append(
                replace(call, appends_coverage=not is_first, ignores_coverage_threshold=not is_last)
            )
        return calls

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
        folder = folder_of(self.project, self.settings)
        tests, args = self._selection(phase, args, folder)
        parsed = arguments.parse(args)
        env = {**env, **phase.env}
        call = PytestCall(
            name=name,
            root=self.project.root,
            folder=folder,
            tests=tests,
            args=args,
            env=env,
            marker=phase.marker,
            without_marker=phase.without_marker,
            shard=shard_of(self.settings),
        )
        if phase.devices == "each":
            call = self._with_workers(call, parsed)
        return replace(call, workers=None) if parsed.disables("xdist") else call

    def _selection(
        self, phase: Phase, given: Sequence[str], folder: Path
    ) -> tuple[list[str], list[str]]:
        """A call's `tests` and `args`."""
        root = self.project.root
        tests = default_tests(phase.tests, self.project)
        configured = [
            *self.project.config.pytest_args,
            *self.backend.pytest_args,
            *phase.pytest_args,
        ]
        args = [*arguments.anchored(configured, root, folder), *given]
        parsed = arguments.parse(args)
        if not any("::" in name for name in tests):
            return tests, [*args, *_default_tests_in(folder, root, tests, parsed)]
        # Pytest's `testpaths` cannot name a test.
        if not parsed.paths:
            args += arguments.anchored(tests, root, folder)
        return [], args

    def _with_workers(self, call: PytestCall, parsed: Arguments) -> PytestCall:
        stated = self.settings[declared.WORKERS] or self.backend.workers.count
        is_unasked = parsed.workers is None and not stated
        is_left_to_project = is_unasked and self._is_cpu and not self._gains_from_workers(parsed)
        return replace(
            call,
            workers=None if is_left_to_project else self._count(parsed.workers, stated),
            are_workers_optional=is_unasked,
            splits_small_files=not self._is_cpu or parsed.workers is not None,
            slots=workers.slots(self.backend, self.numbers, {**self.settings.environ, **call.env}),
            controller_env=self.backend.controller_env,
        )

    @property
    def _is_cpu(self) -> bool:
        return self.backend.platform == "cpu"

    def _gains_from_workers(self, parsed: Arguments) -> bool:
        """Workers can hide state that leaks between files, so a library has to ask for them."""
        are_few = 0 < len(parsed.paths) <= reruns.FEW and all(map(_names_a_test, parsed.paths))
        return self.project.profile.is_parallel_safe and not are_few

    @property
    def _fitting(self) -> int:
        settings = self.settings
        machine = resources.measure(settings[declared.DEVICE_ROOT])
        policy, each = self.backend.workers, settings[declared.TESTS_PER_ACCELERATOR]
        return workers.count(
            policy, machine, len(self.numbers), self.memory, each, settings.environ
        )

    def _count(self, asked: int | str | None, stated: int) -> int:
        count = asked if isinstance(asked, int) else stated or self._fitting
        most = self.backend.workers.max_per_device
        devices = len(self.numbers)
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


def _names_a_test(path: str) -> bool:
    """And not a file or a class."""
    return "::" in path and path.rpartition("::")[2].startswith("test")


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
