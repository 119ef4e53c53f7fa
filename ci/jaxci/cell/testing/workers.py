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
    limits += [policy.max] if policy.max else []
    limits += [int(resources.memory / _GIB / policy.host_gib)] if policy.host_gib else []
    # The name that JAX's scripts read.
    limits += [int(cap)] if (cap := (environ or {}).get("MAX_PROCESSES", "")).isdecimal() else []
    if devices:
        fitting = (
            int((memory or _ASSUMED_MEMORY) / _GIB / policy.device_gib) if policy.device_gib else 1
        )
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
