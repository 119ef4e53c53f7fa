"""Makes a site ready for a workload, and proves that JAX computes on its devices."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name

from jaxci import guest
from jaxci.backends import hardware
from jaxci.backends.hardware import Hardware
from jaxci.backends.model import Backend
from jaxci.containers.mounts import Mount
from jaxci.perf import catalogue, in_image, in_venv, pyxis
from jaxci.perf.catalogue import Chosen
from jaxci.perf.site import Site
from jaxci.projects.model import Project
from jaxci.results.record import Record
from jaxci.results.recording import Recording
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.slurm import allocation, jobs
from jaxci.system import console
from jaxci.system.cache import Cache
from jaxci.system.errors import DeviceError, PerfError, SettingsError
from jaxci.system.runner import Runner
from jaxci.testing import guest_files, occupancy, proof, variables

# On Slurm, the first command in an image also pulls it.
_START_SECONDS = 900
# A backend sets these so that many test workers fit on a device, which slows training down.
_FOR_TESTS_ONLY = ("XLA_PYTHON_CLIENT_", "XLA_FLAGS")
_LIST_PACKAGES = (
    "import importlib.metadata as m, json; "
    "print(json.dumps({d.metadata['Name'] or '': d.version or '' for d in m.distributions()}))"
)


@dataclass(frozen=True)
class Order:
    """What is to be trained, and on what."""

    chosen: Chosen
    backend: Backend
    python: str
    repeats: int
    rehearses: bool = False
    """A first run also compiles bytecode and downloads data, which would loosen a new baseline."""


@contextmanager
def prepared(
    order: Order,
    project: Project,
    settings: Settings,
    cache: Cache,
    runner: Runner,
    recording: Recording,
) -> Iterator[Site]:
    chosen, backend, record = order.chosen, order.backend, recording.record
    workload, image = chosen.workload, settings[declared.PERF_IMAGE]
    if not image and settings[declared.LEG] and settings.is_set(declared.IMAGE_LINKS):
        raise PerfError(
            f"this row is to train in the image {settings.describe(declared.IMAGE_LINKS)}",
            hint="Name it with --image, by the digest that `images` has pushed.",
        )
    on_slurm = settings[declared.SLURM]
    if on_slurm:
        jobs.require(runner)
    found = Hardware() if on_slurm else _hardware(order, settings, runner)
    env = _variables(order, project, settings, found)
    record.test_env = variables.worth_recording(settings.environ, env)
    site = Site(runner, env)
    with ExitStack() as held:
        scratch = held.enter_context(cache.scratch("perf"))
        mounts = _mounts(order, project, scratch, recording) if image else []
        if not image:
            installing = in_venv.installed(
                chosen, order.python, project, backend, settings, cache, runner, record
            )
            site = replace(site, env=_joined(env, held.enter_context(installing)))
        elif on_slurm:
            site = replace(site, srun_options=pyxis.options(image, mounts, record))
        else:
            starting = in_image.with_engine(
                image, mounts, scratch, project, backend, settings, runner, record
            )
            site = replace(site, wrap=held.enter_context(starting))
        if on_slurm:
            gpus = jobs.gpus_of_step(backend, workload.devices or workload.processes, settings)
            seconds = _START_SECONDS + (order.repeats + order.rehearses) * workload.timeout
            nodes = allocation.allocated(
                record.session, workload.nodes, workload.processes, gpus, seconds, settings, runner
            )
            site = replace(site, allocation=held.enter_context(nodes))
        locks = settings[declared.DEVICE_LOCK_DIR]
        held.enter_context(occupancy.reserved(found.devices, locks, runner.journal))
        _prove(site, order, scratch, record)
        if image:
            record.packages = _packages(site, scratch)
        yield site


def _hardware(order: Order, settings: Settings, runner: Runner) -> Hardware:
    chosen, workload = order.chosen, order.chosen.workload
    if (processes := workload.nodes * workload.processes) > 1:
        raise SettingsError(
            f"the case {chosen.case} of {chosen.name} has {processes} processes, on "
            f"{console.plural(workload.nodes, 'node')}",
            hint="Only Slurm starts several. Add --slurm.",
        )
    found = Hardware()
    try:
        with runner.journal.unless_dry_run(DeviceError):
            found = hardware.require(f"the case {chosen.case}", order.backend, settings)
    except DeviceError as error:
        if "nox -s check" in error.hint:
            error.hint = "Choose another --case or --backend, or use --slurm."
        raise
    if 0 < workload.devices < len(found.numbers) and order.backend.visible_devices:
        return Hardware(found.devices, found.numbers[: workload.devices], restricted=True)
    return found


def _variables(
    order: Order, project: Project, settings: Settings, found: Hardware
) -> dict[str, str | None]:
    own = {k: v for k, v in order.backend.env.items() if not k.startswith(_FOR_TESTS_ONLY)}
    backend = msgspec.structs.replace(order.backend, env=own)
    config = msgspec.structs.replace(project.config, env=order.chosen.workload.env)
    env = variables.for_tests(replace(project, config=config), backend, settings, backend.platform)
    # Unlike a test's, these are part of what is measured, so the caller's do not replace them.
    fixed = ("XLA_FLAGS", "JAX_PLATFORMS", *backend.forced_env)
    env |= {name: value for name, value in config.env.items() if name not in fixed}
    return env | (hardware.variables(backend, found.numbers) if found.restricted else {})


def _joined(env: dict[str, str | None], of_venv: dict[str, str | None]) -> dict[str, str | None]:
    """The checkouts come before whatever else is on PYTHONPATH."""
    paths = [path for part in (of_venv, env) if (path := part.get("PYTHONPATH"))]
    return env | of_venv | ({"PYTHONPATH": ":".join(paths)} if paths else {})


def _mounts(order: Order, project: Project, scratch: Path, recording: Recording) -> list[Mount]:
    named = [(project.home / path).resolve() for path in order.chosen.workload.mounts]
    for path in (path for path in named if not path.exists()):
        raise PerfError(f"{order.chosen.name} mounts {path}, which does not exist")
    writable = dict.fromkeys([project.home, catalogue.FOLDER], False)
    writable |= dict.fromkeys([*named, scratch, *filter(None, [recording.folder])], True)
    return [Mount(path, path, writable[path]) for path in sorted(writable) if path != Path("/")]


def _prove(site: Site, order: Order, scratch: Path, record: Record) -> None:
    """On every node, with the variables that the training gets."""
    runner, backend, workload = site.runner, order.backend, order.chosen.workload
    with runner.journal.step("devices") as step:
        for name, text in guest_files.for_site_packages().items():
            runner.write(scratch / name, text)
        expected = json.dumps(proof.expectation(backend, backend.platform))
        argv = ["python3", "-m", f"{guest_files.PACKAGE}.proof", expected]
        finished = site.run(argv, scratch, timeout=_START_SECONDS, capture=True)
        if runner.dry_run:
            return
        runner.journal.log(finished.stdout)
        proofs = [
            msgspec.json.decode(line.removeprefix(guest.REPORT), type=proof.Proof)
            for line in finished.stdout.splitlines()
            if line.startswith(guest.REPORT)
        ]
        if finished.status or len(proofs) != workload.nodes:
            hint = "An image needs python3 and JAX on its PATH. " * bool(record.container)
            hint += "Every node must see the project and jaxci's cache." * bool(site.allocation)
            message = f"JAX could not be started ({finished.ending})"
            raise DeviceError(message, hint=hint.strip(), output=finished.tail)
        for one in proofs:
            if one.problem:
                raise DeviceError(one.problem, output="\n".join(one.reasons) or finished.tail)
            if workload.devices and len(one.devices) != workload.devices:
                raise DeviceError(
                    f"the case {order.chosen.case} is for "
                    f"{console.plural(workload.devices, 'device')} on each node, and JAX finds "
                    f"{len(one.devices)}",
                    hint="Choose another --case, or change which devices are visible.",
                )
            record.devices += one.devices
        step.detail = proof.in_words(record.devices)
        step.detail += f", on {workload.nodes} nodes" * (workload.nodes > 1)
    record.proved.append(f"a matmul and a Cholesky are right on {step.detail}")


def _packages(site: Site, scratch: Path) -> dict[str, str]:
    argv = ["python3", "-c", _LIST_PACKAGES]
    finished = site.run(argv, scratch, timeout=_START_SECONDS, capture=True)
    lines = [line for line in finished.stdout.splitlines() if line.startswith("{")]
    finished.check(PerfError, "listing the image's packages")
    found: dict[str, str] = json.loads(lines[0]) if lines else {}
    return {canonicalize_name(name): found[name] for name in sorted(found) if name}
