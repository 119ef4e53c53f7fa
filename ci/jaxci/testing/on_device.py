"""The `test` job: reserve the devices, prove them, and run the phases on them."""

from collections.abc import Collection, Sequence

from jaxci.backends import hardware as devices
from jaxci.backends.hardware import Hardware
from jaxci.results.record import DeviceRecord
from jaxci.results.recording import Recording
from jaxci.settings import declared
from jaxci.system.errors import BuildError
from jaxci.testing import guest_files, occupancy, proof, suite, variables
from jaxci.testing.bench import Bench, Variables
from jaxci.testing.launcher import Launch
from jaxci.testing.planning import Planner
from jaxci.testing.speedups import Speedups


def run(
    bench: Bench,
    hardware: Hardware,
    args: Sequence[str],
    own: Collection[str],
    required: Collection[str],
    recording: Recording,
) -> None:
    """`own` are the wheels that the tests are about, and `required` what the project asks for."""
    project, backend, settings = bench.project, bench.backend, bench.settings
    record, journal = recording.record, recording.journal
    if not journal.dry_run and all(guest_files.holds_nothing(bench.venv, name) for name in own):
        raise BuildError(
            f"the wheel of {' and '.join(own)} holds no package, so the tests cannot test it",
            hint="Check which packages the build backend is told to include.",
        )
    changes = variables.for_tests(project, backend, settings, backend.platform)
    if hardware.restricted:
        changes |= devices.variables(backend, hardware.numbers)
    record.test_env = variables.worth_recording(settings.environ, changes)

    with occupancy.reserved(hardware.devices, settings[declared.DEVICE_LOCK_DIR], journal):
        _prove(bench, changes, recording)
        seen = [str(number) for number in range(len(record.devices))]
        # A TPU chip can be two of JAX's devices, and JAX leaves out a GPU that it cannot use.
        numbers = (hardware.numbers or seen)[: len(seen) or None] if hardware.devices else []
        memory = min((d.memory for d in hardware.devices), default=0)
        memory = memory or min((d.memory for d in record.devices), default=0)
        if len(seen) < len(hardware.numbers) and not journal.dry_run:
            journal.note(f"JAX uses {len(seen)} of this machine's {len(hardware.numbers)} devices")
        if hardware.devices and len(seen) == 1:
            record.unproved.append("work on several devices: there is only one")

        speedups = Speedups(project, settings, record, bench.cache)
        planner = Planner(
            project, backend, settings, journal, required, record.packages, numbers, memory
        )
        launches: list[Launch] = []

        def plan(env: Variables) -> list[Launch]:
            launches.extend(map(speedups.apply, planner.launches(args, {**env, **changes})))
            return launches

        result = bench.run(plan, proof.expectation(backend, backend.platform), None, recording)
    if not journal.dry_run:
        speedups.learn(result.phases)
        seconds = sum(case.seconds for case in recording.cases.values())
        if not result.phases[0].workers and (tip := planner.tip(launches[0], seconds)):
            journal.note(tip)
        if launches[0].compiled:
            counts = [phase.compiled for phase in result.phases]
            record.compilation_cache = {
                key: sum(c[key] for c in counts) for key in ("hits", "misses")
            }
        suite.judge(result, recording)
        suite.judge_imports(result, own, recording)


def _prove(bench: Bench, changes: Variables, recording: Recording) -> None:
    backend, record = bench.backend, recording.record
    # JAX's default allocator is the one that reports the device's memory.
    env = {**bench.venv_env, **changes, "XLA_PYTHON_CLIENT_ALLOCATOR": None}

    def prove() -> list[DeviceRecord]:
        return proof.prove(
            backend, bench.venv, env, bench.settings[declared.DEVICE_ROOT], bench.runner
        )

    with recording.journal.step("devices") as step:
        if backend.keep_proof:
            # An edit to a pure wheel changes no device, and pytest imports it in a moment.
            native = [w for w in record.wheels if not w.filename.endswith("-any.whl")]
            entry = bench.cache.entry(
                "proofs", [bench.venv.path, native, record.test_env, proof.boot()]
            )
            record.devices, step.cached = proof.prove_once(entry, prove)
        else:
            record.devices = prove()
        step.detail = proof.in_words(record.devices)
        if not recording.journal.dry_run:
            devices.check_count(len(record.devices), "JAX finds", backend, bench.settings)
    record.proved.append(f"a matmul and a Cholesky are right on {step.detail}")
