"""Decides the commands of a `bazel` job: one for each of the project's phases."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.cell.bazel import options, slots
from jaxci.config import Backend, Settings, declared
from jaxci.config.backends.hardware import Hardware
from jaxci.config.backends.schema import BazelAddition, BazelConfig, BazelPhase
from jaxci.system import ProjectError, SettingsError, files, resources
from . import workers
from .known_failures import KnownFailurePlan

_TARGET = re.compile(r"-?(//|:|@|\.\.\.).*")


@dataclass(frozen=True)
class BazelPhasePlan:
    name: str
    argv: list[str]
    slots: Sequence[Mapping[str, str | None]]
    """Where each test gets one device, the variables of each test that can run at once."""


@dataclass(frozen=True)
class BazelPlanner:
    table: BazelConfig
    backend: Backend
    hardware: Hardware
    settings: Settings
    home: Path

    @property
    def builds_only(self) -> bool:
        return self.settings[declared.BAZEL_MODE] == "build" and self.backend.platform == "cpu"

    def phases(
        self,
        args: Sequence[str],
        blanks: Mapping[str, str],
        configs: Sequence[str],
        xla: Path | None,
        root: Path,
        slot_folder: Path,
    ) -> list[BazelPhasePlan]:
        """Targets among `args` replace the project's, and the rest are options."""
        table, settings = self.table, self.settings
        where = "local" if table.runs_tests_here(settings[declared.RBE]) else "remote"
        values = {**blanks, **self._blanks()}
        facts = {**values, "where": where}
        added = [each for each in table.additions.values() if _applies(each, facts)]
        common = ["build" if self.builds_only else "test", *configs]
        common += options.fill([*table.test_options, *table.more_test_options], values)
        common += options.fill([option for each in added for option in each.options], values)
        if xla:
            common += options.override_xla(xla)
        common += _from_settings(settings)
        last = _overrides(settings) + [arg for arg in args if not _TARGET.fullmatch(arg)]
        phases = {
            name: each for name, each in table.phases.items() if each.where in ("both", where)
        }
        plans = []
        for name, phase in (phases or {"": BazelPhase()}).items():
            own = options.fill(phase.options, values | {"workspace": str(root)})
            phase_slots = []
            if where == "local" and self.backend.visible_devices:
                if phase.devices == "each":
                    own += [*slots.options(slot_folder), f"--local_test_jobs={values['jobs']}"]
                    phase_slots = self._slots(values)
                else:
                    own += self._device_list()
            default = [*(phase.targets or table.targets)]
            default += [target for each in added for target in each.targets]
            argv = [*common, *own, *last, "--", *_targets(default, args, self.home, settings)]
            plans.append(BazelPhasePlan(f"bazel {name}".strip(), argv, phase_slots))
        return plans

    def _slots(self, values: Mapping[str, str]) -> list[dict[str, str | None]]:
        numbers = self.hardware.numbers or [str(n) for n in range(int(values["devices"]))]
        return workers.slots(self.backend, numbers) * int(values["jobs_per_device"])

    def _device_list(self) -> list[str]:
        """Bazel hides the caller's variables from tests, and so its list of devices."""
        if not self.hardware.restricted:
            return []
        words = [f"--test_env={self.backend.visible_devices[0]}={','.join(self.hardware.numbers)}"]
        if self.settings[declared.RBE]:
            # The list would be wrong on an executor.
            words.append("--strategy=TestRunner=local")
        return words

    def _blanks(self) -> dict[str, str]:
        settings, policy = self.settings, self.backend.workers
        count = len(self.hardware.numbers) or settings[declared.ACCELERATOR_COUNT] or 1
        memory = min((device.memory for device in self.hardware.devices), default=0)
        each = settings[declared.TESTS_PER_ACCELERATOR]
        jobs = policy.count or workers.count(policy, resources.measure(), count, memory, each)
        at_once = max(jobs, settings[declared.LOCAL_TEST_JOBS])
        legacy = {"0": "true", "1": "true"}
        jax, jaxlib = settings[declared.BUILD_JAX], settings[declared.BUILD_JAXLIB]
        return {
            "devices": str(count),
            "jobs": str(jobs),
            "jobs_per_device": str(math.ceil(at_once / count)),
            "jax_platforms": ",".join(dict.fromkeys([self.backend.platform, "cpu"])),
            "x64": str(int(settings[declared.ENABLE_X64])),
            "build_jax": legacy.get(jax, jax),
            "build_jaxlib": legacy.get(jaxlib, jaxlib),
        }


def _applies(addition: BazelAddition, facts: Mapping[str, str]) -> bool:
    if unknown := {*addition.when, *addition.unless} - facts.keys():
        hint = f"There are {', '.join(sorted(facts))}."
        raise ProjectError(f"a Bazel addition cannot depend on {min(unknown)}", hint=hint)
    if any(files.matches(facts[key], *patterns) for key, patterns in addition.unless.items()):
        return False
    return all(files.matches(facts[key], *patterns) for key, patterns in addition.when.items())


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


def with_known_failures(plan: BazelPhasePlan, known: KnownFailurePlan) -> BazelPhasePlan:
    """Bazel can leave out only a whole target, and must not stop at a failure that is excused."""
    argv = list(plan.argv)
    if known.excused and argv[0] == "test":
        argv.insert(argv.index("--"), "--test_keep_going")
    for pattern in known.skipped:
        if "::" in pattern or "*" in pattern:
            hint = "Name one target, or take `skip` out of the entry."
            raise ProjectError(f"Bazel cannot skip the known failure {pattern}", hint=hint)
        argv.append(f"-{pattern}")
    return replace(plan, argv=argv)
