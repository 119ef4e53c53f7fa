"""The `test` job: runs the phases on the proved devices, and keeps what speeds up the next run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from jaxci.config import declared
from jaxci.results import usage
from jaxci.results.portability import Portability
from jaxci.results.record import DeviceRecord, Record
from jaxci.results.usage import Usage
from . import compiled_programs, distributed, history, memory_limits, portability_gate, reruns
from .environment import TestEnvironment
from .known_failures import KnownFailurePlan
from .phase_planner import PhasePlanner
from .suite import RunPhase, SuiteResult

_LONG_SECONDS = 30


class PytestJob:
    def __init__(self, tests: TestEnvironment, record: Record, args: Sequence[str]) -> None:
        """`record` has the devices that were proved, and the tests' variables."""
        self._tests, self._record, self._args = tests, record, args
        self._settings, self._cache = tests.context.settings, tests.context.cache
        self._history_key = [tests.project.root, tests.session]
        self._history_path = self._cache.folder("history", self._history_key) / "tests.json"
        self._history = history.load(self._history_path, fresh=self._cache.fresh)
        self._programs = None
        # In several processes, a failure could not be tried again without the cache.
        if self._settings[declared.PROCESSES] < 2:
            failed = self._history.failed_with_cache
            self._programs = compiled_programs.of_cell(tests, record, args, failed)
        self._planner = _planner(tests, record.devices)
        self._calls = self._planner.calls(args, {**tests.installation.env, **tests.variables})

    def run(self, known: KnownFailurePlan, *, is_preview: bool) -> SuiteResult:
        """A preview lists the files that `--changed` would run."""
        # None of these changes a command, its collection or its order.
        plan = self._programs.plan if self._programs else None
        calls = [
            replace(
                call,
                compilation_cache=plan,
                durations=self._history.durations,
                known_failures=known.excused,
                skipped_failures=known.skipped,
                memory=memory_limits.plan(self._settings),
                checks_portability=portability_gate.is_on(self._tests.project, self._settings),
            )
            for call in self._calls
        ]
        return self._tests.run(calls, self._run_phase(is_preview))

    def usage(self, result: SuiteResult) -> Usage | None:
        parts = [phase.usage for phase in result.phases]
        whole = usage.combined(parts, memory_limits.total(self._settings))
        return whole if whole.processes else None

    def portability(self, result: SuiteResult) -> Portability | None:
        project, promised = self._tests.project, self._settings[declared.PORTABLE_TO]
        if not portability_gate.is_on(project, self._settings):
            return None
        parts = [phase.portability for phase in result.phases]
        return portability_gate.of_run(parts, project.config.allow_unportable, promised or ())

    def learn(self, result: SuiteResult) -> dict[str, int] | None:
        """Keeps the durations for the next run. Returns the compilation cache's hits and misses."""
        ran = [case for phase in result.phases for case in phase.cases.values()]
        if self._programs:
            self._programs.forget_failures(ran)
        with self._cache.entry("history", self._history_key).locked():
            # Again, since another shard may have ended meanwhile.
            known = history.load(self._history_path, fresh=self._cache.fresh)
            for phase in result.phases:
                known.learn(phase.cases.values(), phase.compiling)
            history.save(known, self._history_path)
            if self._settings[declared.SAVE_DURATIONS]:
                durations = {case.id: case.seconds for case in ran}
                history.write_shared(self._settings[declared.DURATIONS], durations)
        is_long = sum(case.seconds for case in ran if not case.carried_from) >= _LONG_SECONDS
        tip = self._planner.tip(self._calls[0])
        if tip and is_long and not result.phases[0].facts.workers:
            self._tests.context.journal.note(tip)
        if not (self._programs and self._programs.plan):
            return None
        return {key: sum(p.compiled[key] for p in result.phases) for key in ("hits", "misses")}

    def _run_phase(self, is_preview: bool) -> RunPhase:
        tests, journal = self._tests, self._tests.context.journal
        if self._settings[declared.CHANGED] and not journal.dry_run:
            from .changed import changed_phase, mode

            args = [*tests.project.config.pytest_args, *self._args]
            if not (obstacle := mode.obstacle(self._settings, args)):
                name, devices = mode.name_of(self._record), self._record.devices
                return changed_phase.ChangedRun(tests, devices, name, is_preview).run_phase
            journal.note(f"nothing is carried over, since {obstacle}")
        if self._settings[declared.PROCESSES] > 1:
            return partial(distributed.run_phase, tests)
        return reruns.run


def _planner(tests: TestEnvironment, proved: Sequence[DeviceRecord]) -> PhasePlanner:
    found = tests.hardware
    numbers: Sequence[str] = []
    if found.devices:
        numbers = found.numbers or [str(number) for number in range(len(proved))]
    if proved:
        # A TPU chip can be two of JAX's devices, and JAX leaves out a GPU that it cannot use.
        numbers = numbers[: len(proved)]
    memory = min((device.memory for device in found.devices), default=0)
    memory = memory or min((device.memory for device in proved), default=0)
    return PhasePlanner(tests.project, tests.backend, tests.context.settings, numbers, memory)
