"""Where a workload runs: a venv or an image, here or on Slurm. JAX is proved there first."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxci.cell.context import Context
from jaxci.cell.testing import device_locks, device_proof, guest_files, variables
from jaxci.config import Settings, declared
from jaxci.config.backends import hardware
from jaxci.config.backends.hardware import Hardware
from jaxci.executors.slurm import allocation, jobs
from jaxci.executors.slurm.allocation import Allocation
from jaxci.guest.protocol import ProofReport
from jaxci.results.record import DeviceRecord
from jaxci.results.recorder import Recorder
from jaxci.system import Command, DeviceError, Finished, PerfError, Runner, SettingsError, console
from . import in_image, in_venv
from .plan import TrainingPlan

# On Slurm, the first command in an image also pulls it.
_START_SECONDS = 900
_LIST_PACKAGES = (
    "import importlib.metadata as m, json; "
    "print(json.dumps({d.metadata['Name'] or '': d.version or '' for d in m.distributions()}))"
)


@dataclass
class TrainingSite:
    runner: Runner
    env: Mapping[str, str | None]
    make_command: Callable[[Sequence[str | Path], Path, Mapping[str, str | None]], Command]
    """From its words, folder and variables. For an image, it starts the container."""
    allocation: Allocation | None = None

    def run(
        self, inner: Command, *, timeout: float, per_node: int = 1, capture: bool = False
    ) -> Finished:
        command = self.make_command(inner.argv, inner.cwd, {**self.env, **inner.env})
        if self.allocation:
            command = self.allocation.step(command, per_node)
        finished = self.runner.run(command, capture=capture, timeout=timeout, reap=True)
        if finished.status and self.allocation:
            self.allocation.check()
        return finished

    def ask_python(self, args: Sequence[str], cwd: Path) -> Finished:
        return self.run(Command(["python3", *args], cwd), timeout=_START_SECONDS, capture=True)


@contextmanager
def prepared(plan: TrainingPlan, context: Context, recorder: Recorder) -> Iterator[TrainingSite]:
    """A site on which JAX has been proved. The record gets what it is made of."""
    if context.settings[declared.PERF_BUILD_IMAGE] and not context.settings[declared.PERF_IMAGE]:
        context = in_image.built(plan, context, recorder.record)
    settings, runner, record = context.settings, context.runner, recorder.record
    workload, image = plan.workload, settings[declared.PERF_IMAGE]
    if not image and settings[declared.LEG] and settings.is_set(declared.IMAGE_LINKS):
        raise PerfError(
            f"this row is to train in the image {settings.describe(declared.IMAGE_LINKS)}",
            hint="Name it with --image, by the digest that `images` has pushed.",
        )
    on_slurm = settings[declared.SLURM]
    if on_slurm:
        jobs.require(runner)
    found = Hardware() if on_slurm else _hardware(plan, settings, runner)
    env = plan.variables(settings, found)
    record.test_env = variables.worth_recording(settings.environ, env)
    with ExitStack() as held:
        scratch = held.enter_context(context.cache.scratch("perf"))
        if image:
            container = held.enter_context(in_image.opened(plan, scratch, context, recorder))
            site = TrainingSite(runner, env, container.command)
        else:
            of_venv = held.enter_context(in_venv.installed(plan, context, record))
            site = TrainingSite(runner, _joined(env, of_venv), Command)
        if on_slurm:
            gpus = jobs.gpus_of_step(plan.backend, workload.devices or workload.processes, settings)
            seconds = _START_SECONDS + (plan.repeats + plan.rehearses) * workload.timeout
            nodes = allocation.allocated(
                record.session, workload.nodes, workload.processes, gpus, seconds, settings, runner
            )
            site.allocation = held.enter_context(nodes)
        locks = settings[declared.DEVICE_LOCK_DIR]
        held.enter_context(device_locks.reserved(found.devices, locks, runner.journal))
        with runner.journal.step("devices") as step:
            record.devices = _prove(site, plan, scratch)
            step.detail = device_proof.in_words(record.devices)
            if workload.nodes > 1:
                step.detail += f", on {workload.nodes} nodes"
        record.proved.append(device_proof.claim(step.detail))
        if image:
            record.packages = _packages(site, scratch)
        yield site


def _hardware(plan: TrainingPlan, settings: Settings, runner: Runner) -> Hardware:
    chosen, workload = plan.chosen, plan.workload
    if plan.processes > 1:
        raise SettingsError(
            f"the case {chosen.case} of {chosen.name} has {plan.processes} processes, on "
            f"{console.plural(workload.nodes, 'node')}",
            hint="Only Slurm starts several. Add --slurm.",
        )
    found = Hardware()
    try:
        with runner.journal.unless_dry_run(DeviceError):
            found = hardware.require(f"the case {chosen.case}", plan.backend, settings)
    except DeviceError as error:
        if "-s check" in error.hint:
            error.hint = "Choose another --case or --backend, or use --slurm."
        raise
    if 0 < workload.devices < len(found.numbers) and plan.backend.visible_devices:
        return Hardware(found.devices, found.numbers[: workload.devices], restricted=True)
    return found


def _joined(env: dict[str, str | None], of_venv: dict[str, str | None]) -> dict[str, str | None]:
    """The checkouts come before whatever else is on PYTHONPATH."""
    joined = env | of_venv
    if paths := [path for part in (of_venv, env) if (path := part.get("PYTHONPATH"))]:
        joined["PYTHONPATH"] = ":".join(paths)
    return joined


def _prove(site: TrainingSite, plan: TrainingPlan, scratch: Path) -> list[DeviceRecord]:
    """Proves JAX on every node, as it will train."""
    runner, backend, workload = site.runner, plan.backend, plan.workload
    for name, text in guest_files.for_site_packages().items():
        runner.write(scratch / name, text)
    expected = json.dumps(device_proof.expectation(backend, backend.platform))
    finished = site.ask_python(["-m", f"{guest_files.PACKAGE}.proof", expected], scratch)
    if runner.dry_run:
        return []
    runner.journal.log(finished.stdout)
    proofs = device_proof.reports_in(finished.stdout, ProofReport)
    if finished.status or len(proofs) != workload.nodes:
        hint = "" if plan.python else "An image needs python3 and JAX on its PATH. "
        if site.allocation:
            hint += "Every node must see the project and jaxci's cache."
        message = f"JAX could not be started ({finished.ending})"
        raise DeviceError(message, hint=hint.strip(), output=finished.tail)
    for proof in proofs:
        if proof.problem:
            raise DeviceError(proof.problem, output="\n".join(proof.reasons) or finished.tail)
        if workload.devices and len(proof.devices) != workload.devices:
            raise DeviceError(
                f"the case {plan.chosen.case} is for {console.plural(workload.devices, 'device')} "
                f"on each node, and JAX finds {len(proof.devices)}",
                hint="Choose another --case, or change which devices are visible.",
            )
    return [DeviceRecord(**device) for proof in proofs for device in proof.devices]


def _packages(site: TrainingSite, scratch: Path) -> dict[str, str]:
    finished = site.ask_python(["-c", _LIST_PACKAGES], scratch)
    finished.check(PerfError, "listing the image's packages")
    lines = [line for line in finished.stdout.splitlines() if line.startswith("{")]
    found: dict[str, str] = json.loads(lines[0]) if lines else {}
    return {canonicalize_name(name): found[name] for name in sorted(found) if name}
