"""How many pytest workers the hardware can take, and which device each one gets."""

from collections.abc import Mapping, Sequence

from jaxci.config import Backend
from jaxci.config.backends import hardware
from jaxci.config.backends.schema import WorkerPolicy
from jaxci.system.resources import Resources

_GIB = 2**30
# For a device that does not say.
_ASSUMED_MEMORY = 16 * _GIB


def count(
    policy: WorkerPolicy,
    resources: Resources,
    devices: int,
    memory: int,
    per_device: int = 0,
    environ: Mapping[str, str] | None = None,
) -> int:
    """How many workers fit. `devices` is 0 on the CPU, and `memory` is the smallest one's."""
    limits = [resources.cores]
    if policy.max:
        limits.append(policy.max)
    if policy.host_gib:
        limits.append(int(resources.memory / _GIB / policy.host_gib))
    # The name that JAX's scripts read.
    if environ and environ.get("MAX_PROCESSES", "").isdecimal():
        limits.append(int(environ["MAX_PROCESSES"]))
    if devices:
        fitting = 1
        if policy.device_gib:
            fitting = int((memory or _ASSUMED_MEMORY) / _GIB / policy.device_gib)
        each = per_device or max(fitting, policy.min_per_device)
        limits.append(devices * min(each, policy.max_per_device or each))
    return max(min(limits), 1)


def slots(
    backend: Backend, numbers: Sequence[str], env: Mapping[str, str | None] | None = None
) -> list[dict[str, str | None]]:
    """The variables that give a worker one device. Worker N takes slot N, round and round.

    Those that the controller has changed get their values in `env` back.
    """
    if not backend.visible_devices:
        return []
    restored = {name: env.get(name) for name in backend.controller_env} if env else {}
    return [{**restored, **hardware.variables(backend, [n]), **backend.pinned_env} for n in numbers]
