"""A venv that is ready for pytest, with the import guard and the variables of its cell."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci import guest
from jaxci.cell.context import Context
from jaxci.cell.installation import Installation
from jaxci.config import Backend, Project, declared
from jaxci.guest.protocol import TargetSpec
from . import device_proof, distributed, guest_files, reruns, suite, variables
from .phase import PhaseResult
from .pytest_runner import PytestCall, PytestRunner, PytestSetup
from .suite import SuiteResult

Variables = Mapping[str, str | None]

_HYPOTHESIS = "HYPOTHESIS_STORAGE_DIRECTORY"


@dataclass
class TestEnvironment:
    session: str
    project: Project
    backend: Backend
    target: TargetSpec | None
    """What a `check` compiles for. None in a `test`, which has the real devices."""
    installation: Installation
    context: Context
    nodes: int = 1
    """The machines of its Slurm job."""

    @property
    def platform(self) -> str:
        """What every process must compute on."""
        return "cpu" if self.target else self.backend.platform

    @property
    def variables(self) -> dict[str, str | None]:
        settings, jaxlib = (
            self.context.settings,
            self.installation.provenance.packages.get("jaxlib"),
        )
        return variables.for_tests(
            self.project, self.backend, settings, self.platform, jaxlib or ""
        )

    @property
    def group(self) -> distributed.ProcessGroup:
        return distributed.ProcessGroup(self.backend, self.nodes, self.context)

    def recorded(self, changes: Variables) -> dict[str, str]:
        return variables.worth_recording(self.context.settings.environ, changes)

    def run(
        self,
        plan: Callable[[Variables], Sequence[PytestCall]],
        by_file: Callable[[PytestSetup, PytestCall, PhaseResult], None] | None = None,
    ) -> SuiteResult:
        """Runs the calls that `plan` makes from the venv's variables, or has `by_file` run them."""
        settings, cache = self.context.settings, self.context.cache
        state = cache.folder("pytest", [self.project.root, self.session])
        expected = device_proof.expectation(self.backend, self.platform)
        venv, core_dumps = self.installation.venv, self.backend.core_dumps
        setup = PytestSetup(venv, state, expected, self.target, core_dumps)
        pytest = PytestRunner(setup, self.context)

        def run_phase(call: PytestCall, result: PhaseResult) -> None:
            if by_file:
                by_file(setup, call, result)
            elif settings[declared.PROCESSES] > 1 and not self.target:
                distributed.run_pytest(self.group, setup, call, pytest.command(call), result)
            else:
                reruns.run(pytest, call, result)

        with self.guarded() as (env, marks):
            if _HYPOTHESIS not in settings.environ:
                # It would otherwise leave its examples in the checkout.
                env[_HYPOTHESIS] = str(state / "hypothesis")
            result = suite.run(pytest, plan(env), run_phase)
            carried = {name for phase in result.phases for name in phase.imported}
            imported = {name: mark.exists() or name in carried for name, mark in marks.items()}
            return replace(result, imported=imported)

    @contextmanager
    def for_shell(self) -> Iterator[Variables]:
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
