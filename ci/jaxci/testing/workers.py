"""How many pytest workers the hardware can take, and which device each one gets."""

from collections.abc import Mapping, Sequence

from jaxci.backends import hardware
from jaxci.backends.model import Backend, WorkerPolicy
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
    """`devices` is 0 on the CPU, and `memory` is that of the smallest one."""
    limits = [resources.cores]
    limits += [policy.most] if policy.most else []
    limits += [int(resources.memory / _GIB / policy.host_gib)] if policy.host_gib else []
    # The name that JAX's scripts read.
    limits += [int(cap)] if (cap := (environ or {}).get("MAX_PROCESSES", "")).isdecimal() else []
    if devices:
        fitting = (
            int((memory or _ASSUMED_MEMORY) / _GIB / policy.device_gib) if policy.device_gib else 1
        )
        each = per_device or max(fitting, policy.per_device_least)
        limits.append(devices * min(each, policy.per_device_most or each))
    return max(min(limits), 1)


def slots(backend: Backend, numbers: Sequence[str]) -> list[dict[str, str | None]]:
    """The variables that give a worker one device. Worker N takes slot N, round and round."""
    if not backend.visible_devices:
        return []
    return [{**hardware.variables(backend, [number]), **backend.pinned_env} for number in numbers]
