"""The `bazel` job: Bazel's test targets, here or on RBE, into the same record as pytest's."""

import math
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from jaxci.backends.hardware import Hardware
from jaxci.backends.model import Backend, Bazel, BazelPhase
from jaxci.bazel import client, options, testlogs
from jaxci.bazel.workspace import Workspace
from jaxci.results import cases
from jaxci.results.record import PhaseRecord
from jaxci.results.recording import Recording
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.sources import tree
from jaxci.system import files, resources
from jaxci.system.errors import BuildError, ProjectError, SettingsError
from jaxci.system.runner import Command
from jaxci.testing import occupancy, suite, workers
from jaxci.testing.phase import PhaseResult
from jaxci.testing.suite import SuiteResult

_WORKSPACE_FILES = ("MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel")
_TARGET = re.compile(r"-?(//|:|@|\.\.\.).*")
_TESTS_FAILED, _NO_TESTS = 3, 4


def runs_tests_here(table: Bazel, settings: Settings) -> bool:
    return not settings[declared.RBE] or table.local_tests


def run(
    workspace: Workspace,
    backend: Backend,
    hardware: Hardware,
    args: Sequence[str],
    recording: Recording,
) -> None:
    """Targets among `args` replace the project's, and the rest are options for Bazel."""
    project, bazel, record = workspace.project, workspace.client, recording.record
    settings, table = bazel.settings, project.bazel(backend.bazel)
    if not any((project.home / table.workspace / name).is_file() for name in _WORKSPACE_FILES):
        raise ProjectError(
            f"{project.home / table.workspace} is not a Bazel workspace",
            hint="Set `workspace` under [tool.jaxci.bazel], or use a `test` session, for pytest.",
        )
    if settings[declared.SHARD]:
        raise SettingsError(
            "--shard splits pytest's tests", hint="Give each Bazel job its own targets."
        )
    bazel.require(record.session)
    record.sources.append(tree.describe(project.name, workspace.tree))
    builds_only = settings[declared.BAZEL_MODE] == "build" and backend.platform == "cpu"
    values = workspace.blanks | _hardware_blanks(backend, hardware, settings)
    common = workspace.configs(table) + options.fill(
        [*table.test_options, *table.more_test_options], values
    )
    common += options.override_xla(workspace.xla.folder) if workspace.xla else []
    common += _from_settings(settings)
    where = "local" if runs_tests_here(table, settings) else "remote"
    phases = {name: phase for name, phase in table.phases.items() if phase.where in ("both", where)}
    results = []
    with (
        occupancy.reserved(hardware.devices, settings[declared.DEVICE_LOCK_DIR], recording.journal),
        workspace.opened(table.workspace) as (root, state),
    ):
        _supply_wheels(root, settings, recording)
        for name, phase in (phases or {"": BazelPhase()}).items():
            words = options.fill(phase.options, values | {"workspace": str(root)})
            argv = ["build" if builds_only else "test", *common, *words, *_overrides(settings)]
            argv += [arg for arg in args if not _TARGET.fullmatch(arg)]
            argv += ["--", *_targets(phase.targets or table.targets, args, project.home, settings)]
            results.append(
                _run_phase(f"bazel {name}".strip(), argv, root, state, table, bazel, recording)
            )
    if builds_only:
        record.job = "bazel-build"
        record.unproved.append("any test: JAXCI_BAZEL_CPU_RBE_MODE=build only builds them")
    if backend.platform != "cpu":
        record.unproved.append(
            f"that the tests computed on {backend.hardware}: that is up to the targets"
        )
    if not recording.journal.dry_run and (not builds_only or any(r.problems for r in results)):
        suite.judge(SuiteResult(results, {}), recording)


def _run_phase(
    name: str,
    argv: list[str],
    root: Path,
    state: Path,
    table: Bazel,
    bazel: client.Client,
    recording: Recording,
) -> PhaseResult:
    with recording.journal.step(name) as step:
        finished, events = bazel.run(
            name, lambda path: Command([path, *argv], root), state, table.startup_options
        )
        result = PhaseResult(testlogs.results(events.tests))
        for case in result.cases.values():
            cases.add(recording.cases, case)
        counts = cases.count(result.cases.values())
        recording.record.phases.append(PhaseRecord(name, 0, counts, 0, ["bazel", *argv]))
        step.detail = f"{cases.in_words(counts)} ({client.in_words(events.counts(name))})"
        if finished.status not in (0, _NO_TESTS) and not (
            finished.status == _TESTS_FAILED and result.bad
        ):
            result.problems.append(
                BuildError(f"Bazel failed ({finished.ending})", output=finished.tail)
            )
        if result.bad or result.problems:
            step.outcome = "failed"
        return result


def _hardware_blanks(backend: Backend, hardware: Hardware, settings: Settings) -> dict[str, str]:
    count = len(hardware.numbers) or settings[declared.ACCELERATOR_COUNT] or 1
    memory = min((device.memory for device in hardware.devices), default=0)
    each = settings[declared.TESTS_PER_ACCELERATOR]
    jobs = backend.workers.count or workers.count(
        backend.workers, resources.measure(), count, memory, each
    )
    legacy = {"0": "true", "1": "true"}
    return {
        "devices": str(count),
        "jobs": str(jobs),
        "jobs_per_device": str(math.ceil(max(jobs, settings[declared.LOCAL_TEST_JOBS]) / count)),
        "jax_platforms": ",".join(dict.fromkeys([backend.platform, "cpu"])),
        "x64": str(int(settings[declared.ENABLE_X64])),
        "build_jax": legacy.get(settings[declared.BUILD_JAX], settings[declared.BUILD_JAX]),
        "build_jaxlib": legacy.get(
            settings[declared.BUILD_JAXLIB], settings[declared.BUILD_JAXLIB]
        ),
    }


def _from_settings(settings: Settings) -> list[str]:
    # A cached pass would be of another machine and another day.
    words = [
        "--nocache_test_results",
        "--test_output=errors",
        r"--remote_download_regex=.*/test\.(xml|log)",
    ]
    if settings.is_set(declared.TEST_TIMEOUT) and settings[declared.TEST_TIMEOUT]:
        words.append(f"--test_timeout={math.ceil(settings[declared.TEST_TIMEOUT])}")
    if retries := settings[declared.TEST_RETRIES]:
        words.append(f"--flaky_test_attempts={retries + 1}")
    return words


def _overrides(settings: Settings) -> list[str]:
    given = {
        "--test_tag_filters": settings[declared.TEST_TAG_FILTERS],
        "--local_test_jobs": settings[declared.LOCAL_TEST_JOBS],
        "--test_env=JAX_EXCLUDE_TEST_TARGETS": settings[declared.EXCLUDE_TEST_TARGETS],
    }
    return [f"{flag}={value}" for flag, value in given.items() if value]


def _targets(
    default: Sequence[str], args: Sequence[str], home: Path, settings: Settings
) -> list[str]:
    if named := [arg for arg in args if _TARGET.fullmatch(arg)] or settings[declared.BAZEL_TARGETS]:
        return named
    listing = settings[declared.GATE_TARGETS_FILE]
    targets = []
    for target in [str(listing)] if listing else default:
        if _TARGET.fullmatch(target) and not listing:
            targets.append(target)
        else:
            targets += re.sub(r"#.*", "", files.read_text(home / target, SettingsError)).split()
    if not targets:
        raise ProjectError("this backend has no Bazel targets", hint="Name some after `--`.")
    return targets


def _supply_wheels(root: Path, settings: Settings, recording: Recording) -> None:
    """With JAXCI_BUILD_JAX or JAXCI_BUILD_JAXLIB false, JAX's targets use the wheels in dist/."""
    if "false" not in (settings[declared.BUILD_JAX], settings[declared.BUILD_JAXLIB]):
        return
    output = settings[declared.OUTPUT_DIR]
    wheels = sorted(output.rglob("*.whl"))
    if not wheels:
        raise BuildError(f"the tests are to use prebuilt wheels, and {output} has none")
    recording.journal.action(f"copy the wheels of {output} to {root / 'dist'}")
    if not recording.journal.dry_run:
        files.remove_tree(root / "dist")
        (root / "dist").mkdir()
        for wheel in wheels:
            shutil.copyfile(wheel, root / "dist" / wheel.name)
