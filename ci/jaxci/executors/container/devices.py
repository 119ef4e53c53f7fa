"""The devices that a container gets: those that jaxci itself may open.

The engine's daemon is outside a Slurm job's cgroup, and would hand over any other too. With the
same devices inside as outside, the numbers in a device list mean the same.
"""

from collections.abc import Sequence
from pathlib import Path

from jaxci.config import Backend, Settings, declared
from jaxci.config.backends import probes
from jaxci.system import ContainerError
from .engines import Engine

_ALL_GPUS = "--gpus=all"


def files(backend: Backend, settings: Settings) -> list[Path]:
    found: set[Path] = set()
    for pattern in [*backend.container.devices, *backend.device_files]:
        found.update(settings[declared.DEVICE_ROOT].glob(pattern.lstrip("/")))
    return sorted(filter(probes.is_usable, found))


def flags(engine: Engine, backend: Backend, paths: Sequence[Path], settings: Settings) -> list[str]:
    """The engine's flags for these device files, and the backend's own for its devices."""
    root = settings[declared.DEVICE_ROOT]
    words = [f"--device={path.resolve()}:/{path.relative_to(root)}" for path in paths]
    for flag in backend.container.device_flags:
        if flag != _ALL_GPUS or "SLURM_JOB_ID" not in settings.environ:
            words.append(flag)
        elif engine.name == "podman":
            words += [f"--device=nvidia.com/gpu={name}" for name in _gpus_of_job(settings)]
        else:
            # Docker reads the value as CSV.
            words.append(f'--gpus="device={",".join(_gpus_of_job(settings))}"')
    return words


def _gpus_of_job(settings: Settings) -> list[str]:
    """By UUID, since the job counts its GPUs from 0, and the engine counts the machine's."""
    listed = settings.environ.get("CUDA_VISIBLE_DEVICES", "")
    if listed.startswith("MIG-"):
        return listed.split(",")
    uuids = [device.uuid for device in probes.nvidia(settings[declared.DEVICE_ROOT]).devices]
    if not uuids or not all(uuids):
        raise ContainerError(
            "a container must get only this Slurm job's GPUs, and /proc/driver/nvidia/gpus does "
            "not name them",
            hint="Run without a container, or replace --gpus=all in the backend's "
            "container.device-flags.",
        )
    return uuids
