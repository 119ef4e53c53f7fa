"""A venv that is ready for pytest, with the import guard and the variables of its cell."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxci import guest
from jaxci.cell.context import Context
from jaxci.cell.installation import Installation
from jaxci.config import Backend, Project, declared
from jaxci.config.backends import hardware
from jaxci.config.backends.hardware import Hardware
from jaxci.guest.protocol import TargetSpec
from jaxci.system import BuildError
from . import device_proof, guest_files, reruns, suite, variables
from .pytest_command import PytestCall, PytestSetup
from .pytest_runner import PytestRunner
from .suite import RunPhase, SuiteResult

_HYPOTHESIS = "HYPOTHESIS_STORAGE_DIRECTORY"


@dataclass(frozen=True)
class TestEnvironment:
    session: str
    project: Project
    backend: Backend
    target: TargetSpec | None
    """What a `check` compiles for. None in a `test`, which has the real devices."""
    installation: Installation
    context: Context
    hardware: Hardware = field(default_factory=Hardware)
    nodes: int = 1
    """The machines of its Slurm job."""
    stubs: Path | None = None
    """In a `check`, the folder of the stand-ins for the vendor's libraries."""

    @property
    def platform(self) -> str:
        """What every process must compute on."""
        return "cpu" if self.target else self.backend.platform

    @property
    def variables(self) -> dict[str, str | None]:
        settings = self.context.settings
        jaxlib = self.installation.provenance.packages.get("jaxlib", "")
        env = variables.for_tests(self.project, self.backend, settings, self.platform, jaxlib)
        if self.hardware.restricted:
            env |= hardware.variables(self.backend, self.hardware.numbers)
        if self.stubs:
            search = {**settings.environ, **env}.get("LD_LIBRARY_PATH")
            env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, (search, str(self.stubs))))
        return env

    @property
    def recorded_variables(self) -> dict[str, str]:
        return variables.worth_recording(self.context.settings.environ, self.variables)

    def require_package(self) -> None:
        venv, own = self.installation.venv, self.installation.own
        is_installed = not self.context.journal.dry_run
        if is_installed and all(guest_files.holds_nothing(venv, name) for name in own):
            raise BuildError(
                f"the wheel of {' and '.join(own)} holds no package, so the tests cannot test it",
                hint="Check which packages the build backend is told to include.",
            )

    def run(self, calls: Sequence[PytestCall], run_phase: RunPhase = reruns.run) -> SuiteResult:
        settings = self.context.settings
        state = self.context.cache.folder("pytest", [self.project.root, self.session])
        with self.guarded() as (env, marks):
            if _HYPOTHESIS not in settings.environ:
                # It would otherwise leave its examples in the checkout.
                env[_HYPOTHESIS] = str(state / "hypothesis")
            setup = PytestSetup(
                venv=self.installation.venv.path,
                state=state,
                expected=device_proof.expectation(self.backend, self.platform),
                target=self.target,
                core_dumps=self.backend.core_dumps,
                retries=settings[declared.TEST_RETRIES],
                max_crashes=settings[declared.MAX_CRASHES],
            )
            calls = [replace(call, env={**env, **call.env}) for call in calls]
            result = suite.run(PytestRunner(setup, self.context), calls, run_phase)
            carried = {name for phase in result.phases for name in phase.imported}
            imported = {name: mark.exists() or name in carried for name, mark in marks.items()}
            return replace(result, imported=imported)

    @contextmanager
    def for_shell(self) -> Iterator[Mapping[str, str | None]]:
        """The variables that make a shell's `python` and `pytest` those of the tests."""
        with self.guarded() as (env, _):
            yield env | self.variables

    @contextmanager
    def guarded(self) -> Iterator[tuple[dict[str, str | None], dict[str, Path]]]:
        """Variables under which the wheels are imported from the venv, whatever is on sys.path,
        and for each wheel the file that its import then makes."""
        venv = self.installation.venv
        wheels = [wheel.name for wheel in self.installation.provenance.wheels]
        roots = guest_files.import_roots(venv, wheels)
        with self.context.cache.scratch("imports") as seen:
            described = guest_files.describe_imports(venv, roots, self.project.root, seen)
            path = self.context.runner.write(seen / "imports.json", json.dumps(described))
            marks = {name: seen / name for name in wheels if name in roots.values()}
            yield {**self.installation.env, guest.IMPORTS_VARIABLE: str(path)}, marks
