"""A venv that is ready for tests, and the two things done in it: the proof, then pytest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jaxci import guest
from jaxci.backends.model import Backend
from jaxci.projects.model import Project
from jaxci.results.record import DeviceRecord
from jaxci.results.recording import Recording
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.system import resources
from jaxci.system.cache import Cache
from jaxci.system.runner import Runner
from jaxci.testing import guest_files, planning, proof, suite, variables
from jaxci.testing.launcher import Launcher
from jaxci.venvs.environments import Venv

_HYPOTHESIS = "HYPOTHESIS_STORAGE_DIRECTORY"


@dataclass
class Bench:
    project: Project
    backend: Backend
    settings: Settings
    venv: Venv
    venv_env: Mapping[str, str | None]
    cache: Cache
    runner: Runner

    def prove_devices(self, recording: Recording) -> None:
        changes = variables.for_tests(self.project, self.backend, self.settings)
        recording.record.test_env = variables.worth_recording(self.settings.environ, changes)
        env = {**self.venv_env, **changes}

        def prove() -> list[DeviceRecord]:
            return proof.prove(self.backend, self.venv, env, self.runner)

        with self.runner.journal.step("devices") as step:
            if self.backend.keep_proof:
                # An edit to a pure wheel changes no device, and pytest imports it in a moment.
                native = [w for w in recording.record.wheels if not w.filename.endswith("-any.whl")]
                key = [self.venv.path, native, recording.record.test_env, proof.boot()]
                found, step.cached = proof.prove_once(self.cache.entry("proofs", key), prove)
            else:
                found = prove()
            recording.record.devices, step.detail = found, proof.in_words(found)
        recording.record.proved.append(f"a matmul and a Cholesky are right on {step.detail}")

    def test(
        self, args: Sequence[str], wheels: Sequence[str], own: Sequence[str], recording: Recording
    ) -> None:
        """`wheels` must all be imported from the venv, and one of `own` must be imported."""
        project, settings = self.project, self.settings
        state = self.cache.folder("pytest", [project.root, recording.record.session])
        launcher = Launcher(
            self.venv,
            project.root,
            state,
            proof.expectation(self.backend),
            settings[declared.TEST_TIMEOUT],
            settings[declared.MAX_CRASHES],
            self.backend.core_dumps,
            self.cache,
            self.runner,
        )
        roots = guest_files.import_roots(self.venv, wheels)
        with self.cache.scratch("imports") as seen:
            described = guest_files.describe_imports(self.venv, roots, project.root, seen)
            env = {
                **self.venv_env,
                guest.IMPORTS_VARIABLE: str(self.runner.write(seen / "imports.json", described)),
                # Hypothesis would otherwise leave its examples in the checkout.
                **(
                    {}
                    if _HYPOTHESIS in settings.environ
                    else {_HYPOTHESIS: str(state / "hypothesis")}
                ),
                **variables.for_tests(project, self.backend, settings),
            }
            launches = planning.launches(
                project, self.backend, settings, args, env, resources.measure()
            )
            results = suite.run(launcher, launches, settings[declared.TEST_RETRIES], recording)
            imported = [name for name in wheels if (seen / name).exists()]
        if not self.runner.dry_run:
            suite.judge(results, recording)
            importable = [name for name in own if name in roots.values()]
            suite.judge_imports(importable, imported, any(r.narrowed for r in results), recording)
