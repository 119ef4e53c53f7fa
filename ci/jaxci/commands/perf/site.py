"""Where a workload runs: a venv or an image, here or on Slurm. JAX is proved there first."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from jaxci.cell.context import Context
from jaxci.cell.testing import device_locks, device_proof, guest_files, variables
from jaxci.config import Backend, Project, Settings, declared
from jaxci.config.backends import hardware
from jaxci.config.backends.hardware import Hardware
from jaxci.executors.container.mounts import Mount
from jaxci.executors.slurm import allocation, jobs
from jaxci.executors.slurm.allocation import Allocation
from jaxci.guest.protocol import ProofReport
from jaxci.results.record import DeviceRecord
from jaxci.results.recorder import Recorder
from jaxci.system import Command, DeviceError, Finished, PerfError, Runner, SettingsError, console
from . import in_image, in_venv, workloads
from .workloads import WorkloadCase


def _as_it_is(command: Command) -> Command:
    return command


def _none(command: Command) -> Sequence[str]:
    return ()


@dataclass(frozen=True)
class TrainingSite:
    runner: Runner
    env: Mapping[str, str | None]
    wrap: Callable[[Command], Command] = _as_it_is
    """Puts a command into its container."""
    allocation: Allocation | None = None
    srun_options: Callable[[Command], Sequence[str]] = _none

    def run(
        self,
        argv: Sequence[str | Path],
        cwd: Path,
        *,
        timeout: float,
        env: Mapping[str, str | None] | None = None,
        per_node: int = 1,
        capture: bool = False,
    ) -> Finished:
        command = self.wrap(Command(argv, cwd, {**self.env, **(env or {})}))
        if self.allocation:
            command = self.allocation.step(command, per_node, self.srun_options(command))
        finished = self.runner.run(command, capture=capture, timeout=timeout, reap=True)
        if finished.status and self.allocation:
            self.allocation.check()
        return finished


# On Slurm, the first command in an image also pulls it.
_START_SECONDS = 900
# A backend sets these so that many test workers fit on a device, which slows training down.
_FOR_TESTS_ONLY = ("XLA_PYTHON_CLIENT_", "XLA_FLAGS")
_LIST_PACKAGES = (
    "import importlib.metadata as m, json; "
    "print(json.dumps({d.metadata['Name'] or '': d.version or '' for d in m.distributions()}))"
)


@dataclass(frozen=True)
class TrainingSpec:
    """What is to be trained, and on what."""

    chosen: WorkloadCase
    backend: Backend
    python: str
    repeats: int
    rehearses: bool = False
    """A first run also compiles bytecode and downloads data, which would loosen a new baseline."""


@contextmanager
def prepared(
    spec: TrainingSpec, project: Project, context: Context, recorder: Recorder
) -> Iterator[TrainingSite]:
    """A site on which JAX has been proved. The record gets what it is made of."""
    settings, runner = context.settings, context.runner
    chosen, backend, record = spec.chosen, spec.backend, recorder.record
    workload, image = chosen.workload, settings[declared.PERF_IMAGE]
    if not image and settings[declared.LEG] and settings.is_set(declared.IMAGE_LINKS):
        raise PerfError(
            f"this row is to train in the image {settings.describe(declared.IMAGE_LINKS)}",
            hint="Name it with --image, by the digest that `images` has pushed.",
        )
    on_slurm = settings[declared.SLURM]
    if on_slurm:
        jobs.require(runner)
    found = Hardware() if on_slurm else _hardware(spec, settings, runner)
    env = _variables(spec, project, settings, found)
    record.test_env = variables.worth_recording(settings.environ, env)
    site = TrainingSite(runner, env)
    with ExitStack() as held:
        scratch = held.enter_context(context.cache.scratch("perf"))
        mounts = _mounts(spec, project, scratch, recorder.folder) if image else []
        if not image:
            installing = in_venv.installed(chosen, spec.python, project, backend, context, record)
            site = replace(site, env=_joined(env, held.enter_context(installing)))
        elif on_slurm:
            site = replace(site, srun_options=in_image.pyxis_options(image, mounts))
            record.container = in_image.pyxis_record(image)
        else:
            starting = in_image.with_engine(mounts, scratch, project, backend, context)
            wrap, record.container = held.enter_context(starting)
            site = replace(site, wrap=wrap)
        if on_slurm:
            gpus = jobs.gpus_of_step(backend, workload.devices or workload.processes, settings)
            seconds = _START_SECONDS + (spec.repeats + spec.rehearses) * workload.timeout
            nodes = allocation.allocated(
                record.session, workload.nodes, workload.processes, gpus, seconds, settings, runner
            )
            site = replace(site, allocation=held.enter_context(nodes))
        locks = settings[declared.DEVICE_LOCK_DIR]
        held.enter_context(device_locks.reserved(found.devices, locks, runner.journal))
        record.devices, shown = _prove(site, spec, scratch, is_image=bool(image))
        record.proved.append(device_proof.claim(shown))
        if image:
            record.packages = _packages(site, scratch)
        yield site


def _hardware(spec: TrainingSpec, settings: Settings, runner: Runner) -> Hardware:
    chosen, workload = spec.chosen, spec.chosen.workload
    if (processes := workload.nodes * workload.processes) > 1:
        raise SettingsError(
            f"the case {chosen.case} of {chosen.name} has {processes} processes, on "
            f"{console.plural(workload.nodes, 'node')}",
            hint="Only Slurm starts several. Add --slurm.",
        )
    found = Hardware()
    try:
        with runner.journal.unless_dry_run(DeviceError):
            found = hardware.require(f"the case {chosen.case}", spec.backend, settings)
    except DeviceError as error:
        if "nox -s check" in error.hint:
            error.hint = "Choose another --case or --backend, or use --slurm."
        raise
    if 0 < workload.devices < len(found.numbers) and spec.backend.visible_devices:
        return Hardware(found.devices, found.numbers[: workload.devices], restricted=True)
    return found


def _variables(
    spec: TrainingSpec, project: Project, settings: Settings, found: Hardware
) -> dict[str, str | None]:
    own = {k: v for k, v in spec.backend.env.items() if not k.startswith(_FOR_TESTS_ONLY)}
    backend = msgspec.structs.replace(spec.backend, env=own)
    config = msgspec.structs.replace(project.config, env=spec.chosen.workload.env)
    env = variables.for_tests(replace(project, config=config), backend, settings, backend.platform)
    # Unlike a test's, these are part of what is measured, so the caller's do not replace them.
    fixed = ("XLA_FLAGS", "JAX_PLATFORMS", *backend.forced_env)
    env |= {name: value for name, value in config.env.items() if name not in fixed}
    return env | (hardware.variables(backend, found.numbers) if found.restricted else {})


def _joined(env: dict[str, str | None], of_venv: dict[str, str | None]) -> dict[str, str | None]:
    """The checkouts come before whatever else is on PYTHONPATH."""
    paths = [path for part in (of_venv, env) if (path := part.get("PYTHONPATH"))]
    return env | of_venv | ({"PYTHONPATH": ":".join(paths)} if paths else {})


def _mounts(
    spec: TrainingSpec, project: Project, scratch: Path, output: Path | None
) -> list[Mount]:
    named = [(project.home / path).resolve() for path in spec.chosen.workload.mounts]
    for path in (path for path in named if not path.exists()):
        raise PerfError(f"{spec.chosen.name} mounts {path}, which does not exist")
    writable = dict.fromkeys([project.home, workloads.FOLDER], False)
    writable |= dict.fromkeys([*named, scratch, *filter(None, [output])], True)
    return [Mount(path, path, writable[path]) for path in sorted(writable) if path != Path("/")]


def _prove(
    site: TrainingSite, spec: TrainingSpec, scratch: Path, *, is_image: bool
) -> tuple[list[DeviceRecord], str]:
    """Proves JAX on every node, as it will train. Returns the devices, also in words."""
    runner, backend, workload = site.runner, spec.backend, spec.chosen.workload
    with runner.journal.step("devices") as step:
        for name, text in guest_files.for_site_packages().items():
            runner.write(scratch / name, text)
        expected = json.dumps(device_proof.expectation(backend, backend.platform))
        argv = ["python3", "-m", f"{guest_files.PACKAGE}.proof", expected]
        finished = site.run(argv, scratch, timeout=_START_SECONDS, capture=True)
        if runner.dry_run:
            return [], ""
        runner.journal.log(finished.stdout)
        proofs = device_proof.reports_in(finished.stdout, ProofReport)
        if finished.status or len(proofs) != workload.nodes:
            hint = "An image needs python3 and JAX on its PATH. " if is_image else ""
            hint += "Every node must see the project and jaxci's cache." if site.allocation else ""
            message = f"JAX could not be started ({finished.ending})"
            raise DeviceError(message, hint=hint.strip(), output=finished.tail)
        for one in proofs:
            if one.problem:
                raise DeviceError(one.problem, output="\n".join(one.reasons) or finished.tail)
            if workload.devices and len(one.devices) != workload.devices:
                raise DeviceError(
                    f"the case {spec.chosen.case} is for "
                    f"{console.plural(workload.devices, 'device')} on each node, and JAX finds "
                    f"{len(one.devices)}",
                    hint="Choose another --case, or change which devices are visible.",
                )
        devices = [DeviceRecord(**device) for one in proofs for device in one.devices]
        step.detail = device_proof.in_words(devices)
        step.detail += f", on {workload.nodes} nodes" if workload.nodes > 1 else ""
    return devices, step.detail


def _packages(site: TrainingSite, scratch: Path) -> dict[str, str]:
    argv = ["python3", "-c", _LIST_PACKAGES]
    finished = site.run(argv, scratch, timeout=_START_SECONDS, capture=True)
    lines = [line for line in finished.stdout.splitlines() if line.startswith("{")]
    finished.check(PerfError, "listing the image's packages")
    found: dict[str, str] = json.loads(lines[0]) if lines else {}
    return {canonicalize_name(name): found[name] for name in sorted(found) if name}
