"""One cell from start to finish: sources, wheels, venv, device proof, pytest.

The stages return values, and only this module and `provision` put them into the record.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from jaxci.config import declared
from jaxci.config.backends.hardware import Hardware
from jaxci.guest.protocol import TargetSpec
from jaxci.results import coverage
from jaxci.results.record import CommandRecord, Record
from jaxci.results.recorder import Recorder
from jaxci.system import AuditError, JaxciError, Journal, ProjectError, SettingsError
from . import standalone
from .bazel.client import BazelClient
from .bazel.workspace import Workspace
from .cell import Cell
from .context import Context
from .halt.halts import Halts
from .provision import Provision, provision
from .sources import packages, pinned_jax, tree
from .testing import (
    check_job,
    command_job,
    devices,
    guest_files,
    known_failures,
    missing_packages,
    phase_planner,
    portability_gate,
    suite,
)
from .testing.environment import TestEnvironment
from .testing.known_failures import KnownFailurePlan
from .testing.pytest_job import PytestJob
from .testing.suite import SuiteResult
from .wheels import output_dir

TEST_TOOLS = ("pytest>=7.4", "pytest-xdist>=3.2")


def run(cell: Cell, context: Context, recorder: Recorder) -> None:
    spec, backend = cell.spec, cell.backend
    record, journal = recorder.record, context.journal
    halts = Halts(record.session, cell.project.root, cell.settings, context.runner)
    with halts.on_error():
        # Whatever can refuse the run at once comes before any download.
        hardware = cell.require_hardware(journal)
        if hardware.driver:
            record.host["driver"] = hardware.driver
        target = check_job.target_of(backend, cell.project.home) if spec.job == "check" else None
        if cell.name.job == "run":
            record.command = CommandRecord(command_job.argv_of(cell.project, spec.args))
    with context.cleaning_cache(), halts.on_error(), ExitStack() as held:
        refusals = held.enter_context(_raising_last(journal))
        if spec.job == "bazel":
            return _bazel(cell, hardware, halts, context, recorder)
        is_build = spec.job == "build"
        is_checked = standalone.is_wanted(cell.settings)
        with_sdists = is_checked or (is_build and cell.settings[declared.SDIST])
        with provision(
            cell.project, backend, spec.python, context, record, with_sdists=with_sdists
        ) as stages:
            project = stages.project
            halts.cwd = project.root
            if is_build:
                return _build(stages, context, record) if halts.goes_on("the build") else None
            if not spec.install_only and not record.command:
                with journal.unless_dry_run(SettingsError, ProjectError):
                    phase_planner.check_selection(project, cell.settings, spec.args)
            stages.require_jax()
            has_tests = cell.name.job == "test"
            wheels = stages.collect(refusals if has_tests else None)
            recorder.wheels = [wheel.path for wheel in wheels.wheels]
            if is_checked:
                record.add_claims(standalone.check(stages, wheels, context))
            installing = stages.install(wheels, TEST_TOOLS, guest_files.for_site_packages())
            installation = held.enter_context(installing)
        recorder.checkpoint()
        tests = TestEnvironment(
            record.session, project, backend, target, installation, context, hardware, cell.nodes
        )
        with halts.on_error(tests.for_shell):
            if not halts.goes_on("its tests") or spec.install_only:
                return journal.note(f"the venv is {installation.venv.path}")
            if target:
                return _check(cell, tests, target, recorder)
            tests.require_package()
            if record.command:
                return _command(tests, record.command, recorder)
            return _test(cell, tests, recorder)


@contextmanager
def _raising_last(journal: Journal) -> Iterator[list[AuditError]]:
    """The first error that is put in the list is the run's, however the rest of it goes."""
    errors: list[AuditError] = []
    try:
        yield errors
    except JaxciError as later:
        if not errors:
            raise
        journal.note(f"apart from the audit: {later.message}")
    if errors:
        raise errors[0]


def _build(stages: Provision, context: Context, record: Record) -> None:
    found = stages.collect()
    # JAX's wheels are built apart, so only the cell that tests them has them all.
    if standalone.is_wanted(context.settings) and "jax" not in found.own:
        record.add_claims(standalone.check(stages, found, context))
    output_dir.export(found.wheels, context.settings[declared.OUTPUT_DIR], context.journal)


@contextmanager
def _on_devices(tests: TestEnvironment, record: Record) -> Iterator[None]:
    record.test_env = tests.recorded_variables
    with devices.proved(tests) as found:
        record.devices = found
        record.add_claims(devices.judge(tests, found))
        yield


def _command(tests: TestEnvironment, command: CommandRecord, recorder: Recorder) -> None:
    with _on_devices(tests, recorder.record):
        result = command_job.run(tests, command.argv)
    command.status = result.finished.status
    command.output = result.finished.tail if command.status else ""
    recorder.coverage = result.coverage
    recorder.record.add_claims(result.claims)
    command_job.judge(tests, result)


def _test(cell: Cell, tests: TestEnvironment, recorder: Recorder) -> None:
    record, args = recorder.record, cell.spec.args
    with _on_devices(tests, record):
        job = PytestJob(tests, record, args)
        known = _known_failures(cell, record)
        result = _recorded(job.run(known, is_preview=cell.is_preview), recorder)
    if cell.spec.dry_run:
        # A preview has run pytest to list the files, which can fail.
        if result.problems or result.cases:
            suite.judge(result, args)
        return
    record.compilation_cache = job.learn(result)
    record.usage, record.portability = job.usage(result), job.portability(result)
    for note in missing_packages.of_suite(tests.installation, result):
        recorder.journal.note(note)
    is_part = bool(cell.project.suite.tests)
    is_cut = is_part or result.is_narrowed(args) or not result.has_run_all
    record.known_failures = known_failures.results(known, result.cases.values(), is_part=is_cut)
    suite.judge(result, args)
    record.add_claims(suite.judge_imports(result, tests.installation.own, args, is_part=is_part))
    if record.portability:
        record.unproved += portability_gate.unproved(record.portability)
        portability_gate.judge(record.portability)


def _check(cell: Cell, tests: TestEnvironment, target: TargetSpec, recorder: Recorder) -> None:
    record, args = recorder.record, cell.spec.args
    record.test_env = tests.recorded_variables
    record.add_claims(check_job.of_installing(tests.backend))
    claims, tests = check_job.load_plugin(tests, target)
    record.add_claims(claims)
    if target["name"]:
        result = _recorded(check_job.run(tests, args), recorder)
        if not cell.spec.dry_run:
            record.add_claims(check_job.of_compiling(result, target["name"]))
            check_job.judge(result, args)


def _bazel(cell: Cell, found: Hardware, halts: Halts, context: Context, recorder: Recorder) -> None:
    from .testing.bazel_job import BazelJob

    # Bazel itself fetches the JAX that a repository pins.
    pin = cell.project.profile.jax_pin
    if pin and (override := packages.overrides(cell.settings).get("jax")):
        raise SettingsError(
            f"{override.variable} names JAX's sources, and Bazel takes those of {pin.file}",
            hint="Change the pin there, or use a `test` session.",
        )
    project, jax = (cell.project, None) if pin else pinned_jax.for_cell(cell.project, context)
    record = recorder.record
    halts.cwd = project.root
    if jax:
        record.sources.append(jax.record)
    if not halts.goes_on("the build") or cell.spec.install_only:
        return
    workspace = Workspace(project, cell.spec.python, BazelClient(context))
    job = BazelJob(workspace, cell.backend, found)
    record.sources.append(tree.describe(project.name, workspace.tree))
    known = _known_failures(cell, record)
    try:
        result = _recorded(job.run(cell.spec.args, known), recorder)
    finally:
        record.sources += workspace.overrides
        record.bazel = workspace.client.counts
    record.unproved += job.unproved
    is_cut = bool(cell.spec.args) or not result.has_run_all
    record.known_failures = known_failures.results(known, result.cases.values(), is_part=is_cut)
    if job.builds_only:
        record.job = "bazel-build"
    if not cell.spec.dry_run and (not job.builds_only or result.problems):
        suite.judge(result, cell.spec.args)


def _known_failures(cell: Cell, record: Record) -> KnownFailurePlan:
    return known_failures.plan(
        cell.project.config.known_failure,
        cell.name.backend,
        {device.kind for device in record.devices},
        next((wheel.version for wheel in record.wheels if wheel.name == "jax"), ""),
        datetime.now(UTC).date(),
        is_bazel=cell.spec.job == "bazel",
    )


def _recorded(result: SuiteResult, recorder: Recorder) -> SuiteResult:
    """Records the tests that have ended, and only then raises what cut the rest short."""
    record = recorder.record
    record.phases = [phase.record for phase in result.phases]
    record.shard = result.shard
    recorder.cases = result.cases
    recorder.coverage = coverage.combined(phase.coverage for phase in result.phases)
    record.unproved += [claim for phase in result.phases for claim in sorted(phase.unproved)]
    if result.error:
        raise result.error
    return result
