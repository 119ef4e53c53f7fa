"""A venv that is ready for pytest, with the import guard and the variables of its cell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from jaxci import guest
from jaxci.backends.model import Backend
from jaxci.projects.model import Project
from jaxci.results.recording import Recording
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.system.cache import Cache
from jaxci.system.runner import Runner
from jaxci.testing import guest_files, suite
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
            {"expected": expected, "target": target, "core_dumps": self.backend.core_dumps},
            settings[declared.TEST_TIMEOUT],
            settings[declared.MAX_CRASHES],
            self.cache,
            self.runner,
        )
        wheels = [wheel.name for wheel in recording.record.wheels]
        roots = guest_files.import_roots(self.venv, wheels)
        with self.cache.scratch("imports") as seen:
            described = guest_files.describe_imports(self.venv, roots, project.root, seen)
            env = dict(self.venv_env)
            env[guest.IMPORTS_VARIABLE] = str(self.runner.write(seen / "imports.json", described))
            if _HYPOTHESIS not in settings.environ:
                # It would otherwise leave its examples in the checkout.
                env[_HYPOTHESIS] = str(state / "hypothesis")
            phases = suite.run(launcher, plan(env), settings[declared.TEST_RETRIES], recording)
            imported = {name: (seen / name).exists() for name in wheels if name in roots.values()}
        return SuiteResult(phases, imported)
