"""The `bazel` job: Bazel's test targets, here or on RBE, into the same record as pytest's."""

import math
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxci.cell.bazel import client, options, slots, testlogs
from jaxci.cell.bazel.workspace import Workspace
from jaxci.config import Backend, Settings, declared
from jaxci.config.backends.hardware import Hardware
from jaxci.config.backends.schema import BazelAddition, BazelPhase
from jaxci.results import cases
from jaxci.system import BuildError, Command, Journal, ProjectError, SettingsError, files, resources
from . import device_locks, workers
from .phase import PhaseResult
from .suite import SuiteResult

_WORKSPACE_FILES = ("MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel")
_TARGET = re.compile(r"-?(//|:|@|\.\.\.).*")
_TESTS_FAILED, _NO_TESTS = 3, 4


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
        self.builds_only = settings[declared.BAZEL_MODE] == "build" and backend.platform == "cpu"

    @property
    def unproved(self) -> list[str]:
        if self._backend.platform != "cpu":
            return [
                f"that the tests computed on {self._backend.hardware}: that is up to the targets"
            ]
        only_built = "any test: JAXCI_BAZEL_CPU_RBE_MODE=build only builds them"
        return [only_built] if self.builds_only else []

    def run(self, args: Sequence[str]) -> SuiteResult:
        """Runs each phase. Targets among `args` replace the project's, and the rest are options."""
        workspace, settings, table = self._workspace, self._settings, self._table
        journal, home = workspace.client.context.journal, workspace.project.home
        where = "local" if table.runs_tests_here(settings[declared.RBE]) else "remote"
        values = workspace.blanks | _hardware_blanks(self._backend, self._hardware, settings)
        added = [each for each in table.additions.values() if _applies(each, values, where)]
        common = ["build" if self.builds_only else "test", *workspace.configs(table)]
        common += options.fill([*table.test_options, *table.more_test_options], values)
        common += options.fill([option for each in added for option in each.options], values)
        common += options.override_xla(workspace.xla.folder) if workspace.xla else []
        common += _from_settings(settings)
        phases = {
            name: each for name, each in table.phases.items() if each.where in ("both", where)
        }
        results = []
        locks = settings[declared.DEVICE_LOCK_DIR]
        with (
            device_locks.reserved(self._hardware.devices, locks, journal),
            workspace.opened(table.workspace) as (root, state),
        ):
            _copy_wheels(root, settings, journal)
            try:
                for name, phase in (phases or {"": BazelPhase()}).items():
                    words = options.fill(phase.options, values | {"workspace": str(root)})
                    if where == "local":
                        words += self._device_options(phase, values, state / "slots")
                    argv = [*common, *words, *_overrides(settings)]
                    argv += [arg for arg in args if not _TARGET.fullmatch(arg)]
                    targets = [*(phase.targets or table.targets)]
                    targets += [target for each in added for target in each.targets]
                    argv += ["--", *_targets(targets, args, home, settings)]
                    results.append(self._run_phase(f"bazel {name}".strip(), argv, root, state))
            except (Exception, KeyboardInterrupt) as error:
                return SuiteResult(results, error)
        return SuiteResult(results)

    def _device_options(
        self, phase: BazelPhase, values: Mapping[str, str], folder: Path
    ) -> list[str]:
        """Bazel hides the caller's variables from tests, and so its list of devices."""
        backend, found = self._backend, self._hardware
        if not backend.visible_devices:
            return []
        if phase.devices == "all":
            if not found.restricted:
                return []
            # The list would be wrong on an executor.
            here = ["--strategy=TestRunner=local"] if self._settings[declared.RBE] else []
            return [f"--test_env={backend.visible_devices[0]}={','.join(found.numbers)}", *here]
        numbers = found.numbers or [*map(str, range(int(values["devices"])))]
        if not self._workspace.client.context.journal.dry_run:
            jobs = len(numbers) * int(values["jobs_per_device"])
            slots.write(folder, workers.slots(backend, numbers), jobs)
        return [*slots.options(folder), f"--local_test_jobs={values['jobs']}"]

    def _run_phase(self, name: str, argv: list[str], root: Path, state: Path) -> PhaseResult:
        bazel = self._workspace.client
        with bazel.context.journal.step(name) as step:
            finished, events = bazel.run(
                name, lambda path: Command([path, *argv], root), state, self._table.startup_options
            )
            result = PhaseResult(name, ["bazel", *argv], testlogs.results(events.tests))
            actions = client.in_words(events.counts(name))
            step.detail = f"{cases.in_words(result.record.tests)} ({actions})"
            is_explained = finished.status == _TESTS_FAILED and result.bad
            if finished.status not in (0, _NO_TESTS) and not is_explained:
                failure = BuildError(f"Bazel failed ({finished.ending})", output=finished.tail)
                result.problems.append(failure)
            if result.bad or result.problems:
                step.outcome = "failed"
            return result


def _applies(addition: BazelAddition, values: Mapping[str, str], where: str) -> bool:
    facts = {**values, "where": where}
    if unknown := {*addition.when, *addition.unless} - facts.keys():
        hint = f"There are {', '.join(sorted(facts))}."
        raise ProjectError(f"a Bazel addition cannot depend on {min(unknown)}", hint=hint)
    return all(files.matches(facts[key], *fit) for key, fit in addition.when.items()) and not any(
        files.matches(facts[key], *fit) for key, fit in addition.unless.items()
    )


def _hardware_blanks(backend: Backend, found: Hardware, settings: Settings) -> dict[str, str]:
    count = len(found.numbers) or settings[declared.ACCELERATOR_COUNT] or 1
    memory = min((device.memory for device in found.devices), default=0)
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
            words = re.sub(r"#.*", "", files.read_text(home / target, SettingsError)).split()
            # A script that prints a list has other words too.
            targets += filter(_TARGET.fullmatch, words) if target.endswith(".sh") else words
    if not targets:
        raise ProjectError("this backend has no Bazel targets", hint="Name some after `--`.")
    return targets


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
