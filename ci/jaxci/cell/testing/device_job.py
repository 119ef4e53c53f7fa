"""The `test` job: reserve the devices, prove them, and run the phases on them."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from jaxci.config import declared
from jaxci.config.backends import hardware
from jaxci.config.backends.hardware import Hardware
from jaxci.results.record import Claims, DeviceRecord, Record
from jaxci.system import BuildError
from . import device_locks, device_proof, guest_files
from .environment import TestEnvironment, Variables
from .phase_planner import PhasePlanner
from .pytest_runner import PytestCall
from .speedups import Speedups
from .suite import SuiteResult

_LONG_SECONDS = 30
_ALLOCATOR = "XLA_PYTHON_CLIENT_ALLOCATOR"


class DeviceJob:
    def __init__(self, tests: TestEnvironment, found: Hardware) -> None:
        self.tests, self._hardware = tests, found
        self._settings, self._journal = tests.context.settings, tests.context.journal
        venv, own = tests.installation.venv, tests.installation.own
        if not self._journal.dry_run and all(guest_files.holds_nothing(venv, name) for name in own):
            raise BuildError(
                f"the wheel of {' and '.join(own)} holds no package, so the tests cannot test it",
                hint="Check which packages the build backend is told to include.",
            )
        self.variables = tests.variables
        if found.restricted:
            self.variables |= hardware.variables(tests.backend, found.numbers)
        self.recorded_variables = tests.recorded(self.variables)
        self._speedups = Speedups(tests)
        self._tip = ""

    def reserved(self) -> AbstractContextManager[None]:
        folder = self._settings[declared.DEVICE_LOCK_DIR]
        return device_locks.reserved(self._hardware.devices, folder, self._journal)

    def prove(self) -> list[DeviceRecord]:
        """JAX's devices, once each has computed correctly."""
        backend, installation = self.tests.backend, self.tests.installation
        env = {**installation.env, **self.variables}

        def prove() -> list[DeviceRecord]:
            venv, context = installation.venv, self.tests.context
            devices = device_proof.prove(backend, venv, env, context)
            is_known = any([d.memory for d in devices] + [d.memory for d in self._hardware.devices])
            if (
                backend.workers.device_gib
                and not is_known
                and _ALLOCATOR in self.recorded_variables
            ):
                # Only JAX's default allocator reports the device's memory.
                return device_proof.prove(backend, venv, env | {_ALLOCATOR: None}, context)
            return devices

        with self._journal.step("devices") as step:
            if backend.keep_proof:
                # An edit to a pure wheel changes no device, and pytest imports it in a moment.
                wheels = installation.provenance.wheels
                native = [wheel for wheel in wheels if not wheel.filename.endswith("-any.whl")]
                key = [installation.venv.path, native, self.recorded_variables, device_proof.boot()]
                entry = self.tests.context.cache.entry("proofs", key)
                devices, step.cached = device_proof.prove_once(entry, prove)
            else:
                devices = prove()
            step.detail = device_proof.in_words(devices)
            return devices

    def check_devices(self, devices: Sequence[DeviceRecord]) -> Claims:
        """Raises if JAX has too few, and otherwise says what the proof has shown."""
        offered = len(self._hardware.numbers)
        if not self._journal.dry_run:
            hardware.check_count(len(devices), "JAX finds", self.tests.backend, self._settings)
            if len(devices) < offered:
                self._journal.note(f"JAX uses {len(devices)} of this machine's {offered} devices")
        is_alone = self._hardware.devices and len(devices) == 1
        unproved = ["work on several devices: there is only one"] if is_alone else []
        return Claims([device_proof.claim(device_proof.in_words(devices))], unproved)

    def run(self, record: Record, args: Sequence[str], *, is_preview: bool = False) -> SuiteResult:
        """A preview lists the files that `--changed` would run."""
        devices = record.devices
        tests, found = self.tests, self._hardware
        seen = [str(number) for number in range(len(devices))]
        # A TPU chip can be two of JAX's devices, and JAX leaves out a GPU that it cannot use.
        numbers = (found.numbers or seen)[: len(seen) or None] if found.devices else []
        memory = min((device.memory for device in found.devices), default=0)
        planner = PhasePlanner(
            tests.project,
            tests.backend,
            self._settings,
            numbers,
            memory or min((device.memory for device in devices), default=0),
        )
        # A failure could not be tried again without it, in all the processes.
        compiled = None
        if tests.group.count < 2:
            compiled = self._speedups.compilation_cache(devices, self.recorded_variables, args)

        def plan(env: Variables) -> list[PytestCall]:
            calls = planner.calls(args, {**env, **self.variables})
            self._tip = planner.tip(calls[0])
            return [self._speedups.apply(call, compiled) for call in calls]

        if not self._settings[declared.CHANGED] or self._journal.dry_run:
            return tests.run(plan)
        from .changed import changed_phase, mode

        if obstacle := mode.obstacle(self._settings, [*tests.project.config.pytest_args, *args]):
            self._journal.note(f"nothing is carried over, since {obstacle}")
            return tests.run(plan)
        durations, name = self._speedups.durations, mode.name_of(record)
        by_file = changed_phase.ChangedRun(tests, devices, durations, name, is_preview)
        return tests.run(plan, by_file.run_phase)

    def learn(self, result: SuiteResult) -> dict[str, int] | None:
        """Keeps the durations for the next run. Returns the compilation cache's hits and misses."""
        self._speedups.learn(result.phases)
        seconds = sum(case.seconds for case in result.cases.values() if not case.carried_from)
        if self._tip and seconds >= _LONG_SECONDS and not result.phases[0].workers:
            self._journal.note(self._tip)
        if not self._speedups.uses_compilation_cache:
            return None
        return {key: sum(p.compiled[key] for p in result.phases) for key in ("hits", "misses")}
