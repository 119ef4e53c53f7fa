"""A venv that is ready for pytest, with the import guard and the variables of its cell."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from jaxci import guest
from jaxci.backends.model import Backend
from jaxci.projects.model import Project
from jaxci.results.record import Record
from jaxci.results.recording import Recording
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.system.cache import Cache
from jaxci.system.runner import Runner
from jaxci.testing import guest_files, suite, variables
from jaxci.testing.launcher import Launch, Launcher
from jaxci.testing.suite import SuiteResult
from jaxci.venvs.environments import Venv

Variables = Mapping[str, str | None]

_HYPOTHESIS = "HYPOTHESIS_STORAGE_DIRECTORY"


@dataclass
class Bench:
    project: Project
    backend: Backend
    settings: Settings
    venv: Venv
    venv_env: Variables
    cache: Cache
    runner: Runner

    def run(
        self,
        plan: Callable[[Variables], Sequence[Launch]],
        expected: Mapping[str, str],
        target: Mapping[str, str] | None,
        recording: Recording,
    ) -> SuiteResult:
        """Runs what `plan` makes of the venv's variables. Every process must compute on the
        `expected` backend. The `jaxci_target` fixture is `target`, or else the real devices."""
        project, settings = self.project, self.settings
        state = self.cache.folder("pytest", [project.root, recording.record.session])
        launcher = Launcher(
            self.venv,
            state,
            {
                "expected": expected,
                "target": target,
                "core_dumps": self.backend.core_dumps,
                "retries": settings[declared.TEST_RETRIES],
            },
            settings[declared.TEST_TIMEOUT],
            settings[declared.MAX_CRASHES],
            self.cache,
            self.runner,
        )
        with self._guarded(recording.record) as (env, marks):
            if _HYPOTHESIS not in settings.environ:
                # It would otherwise leave its examples in the checkout.
                env[_HYPOTHESIS] = str(state / "hypothesis")
            phases = suite.run(launcher, plan(env), settings[declared.TEST_RETRIES], recording)
            return SuiteResult(phases, {name: mark.exists() for name, mark in marks.items()})

    @contextmanager
    def by_hand(self, record: Record) -> Iterator[Variables]:
        """What makes a shell's `python` and `pytest` those of the tests."""
        platform = "cpu" if record.job == "check" else self.backend.platform
        with self._guarded(record) as (env, _):
            yield env | variables.for_tests(self.project, self.backend, self.settings, platform)

    @contextmanager
    def _guarded(self, record: Record) -> Iterator[tuple[dict[str, str | None], dict[str, Path]]]:
        """Variables under which the wheels are imported from the venv, whatever is on sys.path,
        and for each wheel the file that its import then makes."""
        wheels = [wheel.name for wheel in record.wheels]
        roots = guest_files.import_roots(self.venv, wheels)
        with self.cache.scratch("imports") as seen:
            described = guest_files.describe_imports(self.venv, roots, self.project.root, seen)
            path = self.runner.write(seen / "imports.json", described)
            marks = {name: seen / name for name in wheels if name in roots.values()}
            yield {**self.venv_env, guest.IMPORTS_VARIABLE: str(path)}, marks
