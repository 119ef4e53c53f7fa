"""`Cell`: a spec together with its project and settings, and with every default filled in."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from jaxci.config import Backend, CellName, Project, Settings, declared
from jaxci.config.backends import hardware
from jaxci.config.backends.hardware import Hardware
from jaxci.system import DeviceError, Journal, Runner
from . import defaults
from .halt import triggers
from .spec import CellSpec
from .testing import arguments, distributed, phase_planner
from .testing.changed import mode


@dataclass(frozen=True)
class Cell:
    spec: CellSpec
    project: Project
    settings: Settings

    @classmethod
    def of(cls, spec: CellSpec, project: Project, settings: Settings) -> "Cell":
        if spec.job == "test" and project.suite.command:
            spec = replace(spec, job="run")
        if spec.job in ("test", "check", "run") and not project.suite.command:
            settings = _in_subfolder(project, settings, spec)
        if not spec.python:
            runner = Runner(Journal(), settings.environ)
            spec = replace(spec, python=defaults.python(project, settings, runner))
        folder = phase_planner.folder_of(project, settings)
        start = folder if spec.job == "run" else Path.cwd()
        spec = replace(
            spec,
            backend=project.known_backend(spec.backend or defaults.backend(project, settings)),
            project=Path(spec.project).resolve(),
            args=arguments.anchored(spec.args, start, folder),
            install_only=(spec.install_only and spec.job != "build") or settings[declared.SHELL],
        )
        cell = cls(spec, project, settings)
        # A Slurm node reads the pull request's labels for itself.
        return cell if cell.goes_to_slurm else replace(cell, settings=triggers.settled(settings))

    @property
    def name(self) -> CellName:
        """Its name in the record. An installation must not leave a pass under that of a test."""
        spec = self.spec
        job = "install" if spec.install_only else spec.job
        return CellName(job, spec.python, spec.backend, self.project.suite_name)

    @cached_property
    def backend(self) -> Backend:
        job = "test" if self.spec.job == "run" else self.spec.job
        return self.project.backend(self.spec.backend, self.settings, job)

    @property
    def nodes(self) -> int:
        """How many machines Slurm has given it."""
        return int(self.spec.host.get("nodes", 1))

    @property
    def is_preview(self) -> bool:
        """A dry run of `--changed`, which needs the real venv to tell which files would run."""
        settings = self.settings
        if not (self.spec.dry_run and self.name.job == "test" and settings[declared.CHANGED]):
            return False
        if settings[declared.SLURM] or settings[declared.RUN_DOCKER_CONTAINER]:
            return False
        return not mode.obstacle(settings, [*self.project.config.pytest_args, *self.spec.args])

    @property
    def goes_to_slurm(self) -> bool:
        # Installing stays here: it is how the cache is filled for nodes that reach no index.
        return self.settings[declared.SLURM] and not self.spec.install_only

    @property
    def uses_device(self) -> bool:
        if self.name.job != "bazel":
            return self.name.job in ("test", "run")
        return self.project.bazel(self.backend.bazel).runs_tests_here(self.settings[declared.RBE])

    def require_hardware(self, journal: Journal) -> Hardware:
        """The devices that it may use. Raises DeviceError if it needs one, and there is none."""
        if self.uses_device:
            with journal.unless_dry_run(DeviceError):
                found = hardware.require(self.name.session, self.backend, self.settings)
                distributed.check(self.backend, found, self.nodes, self.settings)
                return found
        return Hardware()


def _in_subfolder(project: Project, settings: Settings, spec: CellSpec) -> Settings:
    """Has pytest run in the current folder, if that is below the project.

    With no path given and no test file in that folder, the whole project is meant.
    """
    start = Path.cwd()
    is_named = settings.is_set(declared.PROJECT_DIR) or settings.is_set(declared.TEST_DIR)
    has_tests = project.root == project.home and not project.profile.jax_pin
    if is_named or project.root not in start.parents or not has_tests:
        return settings
    if spec.job == "run" or _names_paths(spec.args) or _holds_tests(start):
        return settings.with_value(declared.TEST_DIR, str(start), "the current folder")
    return settings


def _names_paths(args: Sequence[str]) -> bool:
    parsed = arguments.parse(args)
    return bool(parsed.paths) or any(map(os.path.lexists, parsed.doubtful))


def _holds_tests(folder: Path) -> bool:
    return any(folder.rglob("test_*.py")) or any(folder.rglob("*_test.py"))
