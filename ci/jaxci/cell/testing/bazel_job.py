"""The `bazel` job: Bazel's test targets, here or on RBE, into the same record as pytest's."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from jaxci.cell.bazel import client, slots, testlogs
from jaxci.cell.bazel.workspace import Workspace
from jaxci.config import Backend, Settings, declared
from jaxci.config.backends.hardware import Hardware
from jaxci.results import cases
from jaxci.results.cases import Case
from jaxci.system import BuildError, Command, Journal, ProjectError, SettingsError, files
from . import device_locks
from .bazel_plan import BazelPhasePlan, BazelPlanner, with_known_failures
from .known_failures import KnownFailurePlan, Marker
from .phase import PhaseResult
from .suite import SuiteResult

_WORKSPACE_FILES = ("MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel")
_TESTS_FAILED, _NO_TESTS = 3, 4
_SLOTS = "slots"


class BazelJob:
    def __init__(self, workspace: Workspace, backend: Backend, found: Hardware) -> None:
        """Refuses a project or a machine that cannot run it."""
        self._workspace, self._backend, self._hardware = workspace, backend, found
        self._settings = settings = workspace.client.context.settings
        self._table = workspace.project.bazel(backend.bazel)
        root = workspace.project.home / self._table.workspace
        if not any((root / name).is_file() for name in _WORKSPACE_FILES):
            raise ProjectError(
                f"{root} is not a Bazel workspace",
                hint="Set `workspace` under [tool.jaxci.bazel]. For pytest, use a `test` session.",
            )
        if settings[declared.SHARD]:
            hint = "Give each Bazel job its own targets."
            raise SettingsError("--shard splits pytest's tests", hint=hint)
        workspace.client.require(f"bazel-{workspace.python}-{backend.name}")
        self._planner = BazelPlanner(self._table, backend, found, settings, workspace.project.home)
        self.builds_only = self._planner.builds_only

    @property
    def unproved(self) -> list[str]:
        if self._backend.platform != "cpu":
            return [
                f"that the tests computed on {self._backend.hardware}: that is up to the targets"
            ]
        only_built = "any test: JAXCI_BAZEL_CPU_RBE_MODE=build only builds them"
        return [only_built] if self.builds_only else []

    def run(self, args: Sequence[str], known: KnownFailurePlan) -> SuiteResult:
        workspace, settings = self._workspace, self._settings
        journal = workspace.client.context.journal
        configs = workspace.configs(self._table)
        xla = workspace.xla.folder if workspace.xla else None
        marker = Marker(known.excused)
        results = []
        with (
            device_locks.reserved(
                self._hardware.devices, settings[declared.DEVICE_LOCK_DIR], journal
            ),
            workspace.opened(self._table.workspace) as (root, state),
        ):
            plans = self._planner.phases(args, workspace.blanks, configs, xla, root, state / _SLOTS)
            _copy_wheels(root, settings, journal)
            try:
                for plan in plans:
                    results.append(
                        self._run_phase(with_known_failures(plan, known), marker, root, state)
                    )
            except (Exception, KeyboardInterrupt) as error:
                return SuiteResult(results, error)
        if results and not journal.dry_run:
            for target in known.skipped:
                results[-1].cases[target] = Case(target, "skipped", is_known=True)
        return SuiteResult(results)

    def _run_phase(
        self, plan: BazelPhasePlan, marker: Marker, root: Path, state: Path
    ) -> PhaseResult:
        bazel, name, argv = self._workspace.client, plan.name, plan.argv
        if plan.slots and not bazel.context.journal.dry_run:
            slots.write(state / _SLOTS, plan.slots)
        with bazel.context.journal.step(name) as step:
            finished, events = bazel.run(
                name, lambda path: Command([path, *argv], root), state, self._table.startup_options
            )
            found = {id: marker.marked(case) for id, case in testlogs.results(events.tests).items()}
            result = PhaseResult(name, ["bazel", *argv], found)
            actions = client.in_words(events.counts(name))
            step.detail = f"{cases.in_words(result.record.tests)} ({actions})"
            is_explained = finished.status == _TESTS_FAILED and any(
                c.has_failed for c in found.values()
            )
            if finished.status not in (0, _NO_TESTS) and not is_explained:
                failure = BuildError(f"Bazel failed ({finished.ending})", output=finished.tail)
                result.problems.append(failure)
            if result.bad or result.problems:
                step.outcome = "failed"
            return result


def _copy_wheels(root: Path, settings: Settings, journal: Journal) -> None:
    """With JAXCI_BUILD_JAX or JAXCI_BUILD_JAXLIB false, JAX's targets use the wheels in dist/."""
    if "false" not in (settings[declared.BUILD_JAX], settings[declared.BUILD_JAXLIB]):
        return
    output = settings[declared.OUTPUT_DIR]
    wheels = sorted(output.rglob("*.whl"))
    if not wheels:
        raise BuildError(f"the tests are to use prebuilt wheels, and {output} has none")
    journal.action(f"copy the wheels of {output} to {root / 'dist'}")
    if not journal.dry_run:
        files.remove_tree(root / "dist")
        (root / "dist").mkdir()
        for wheel in wheels:
            shutil.copyfile(wheel, root / "dist" / wheel.name)
