"""The `jaxci_target` fixture, for tests that compile and do not run. See docs/backends.md."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import pytest

from . import COMPILE_MARKER, devices
from .protocol import PytestPlan

PLAN = pytest.StashKey[PytestPlan]()


class Target:
    """What to compile for: described devices in a `check`, and the real ones in a `test`."""

    def __init__(
        self, platform: str, devices: Sequence[Any], memory: int = 0, needs_device: str = ""
    ) -> None:
        self.platform = platform
        self.devices = list(devices)
        self._memory = memory
        self._needs_device = needs_device

    def array(
        self, shape: Sequence[int], dtype: Any = "float32", *, split: int | None = None
    ) -> Any:
        """An argument for `compile`: on the first device, or with axis `split` over them all."""
        used = self.devices[:1] if split is None else self.devices
        return self._described(shape, dtype, used, split)

    def replicated(self, shape: Sequence[int], dtype: Any = "float32") -> Any:
        """An argument for `compile`, of which every device has a copy."""
        return self._described(shape, dtype, self.devices, None)

    def compile(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """Raises what the compiler raises, and fails where the program would not fit in memory."""
        import jax

        try:
            compiled = jax.jit(function).lower(*arrays).compile()
        except RuntimeError as error:
            if self._needs_device and re.search(self._needs_device, str(error)):
                pytest.skip(f"this compiler needs the device for it ({error})")
            raise
        # The TPU compiler refuses such a program itself. The GPU compiler only logs it.
        use = compiled.memory_analysis() if self._memory else None
        if use:
            needed = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
            needed -= use.alias_size_in_bytes
            if needed > self._memory:
                gib = [f"{size / 2**30:.1f} GiB" for size in (needed, self._memory)]
                pytest.fail(f"the program needs {gib[0]} on each device, which has {gib[1]}")
        return compiled

    def _described(
        self, shape: Sequence[int], dtype: Any, devices: Sequence[Any], split: int | None
    ) -> Any:
        import jax
        import numpy
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        axes = [] if split is None else [None] * (split % len(shape)) + ["devices"]
        sharding = NamedSharding(Mesh(numpy.array(devices), ("devices",)), PartitionSpec(*axes))
        return jax.ShapeDtypeStruct(tuple(shape), dtype, sharding=sharding)


def pytest_configure(config: pytest.Config) -> None:
    text = "only compiles, so jaxci's check sessions run it without the device"
    config.addinivalue_line("markers", f"{COMPILE_MARKER}: {text}")


@pytest.fixture(scope="session")
def jaxci_target(pytestconfig: pytest.Config) -> Target:
    import jax

    plan = pytestconfig.stash[PLAN]
    described = plan.target
    if described is None:
        return Target(plan.expected["platform"], jax.devices())
    memory = re.search(r"device_memory_size: *(\d+)", described["config"])
    size = int(memory[1]) if memory else 0
    found = devices.of_target(described)
    return Target(described["platform"], found, size, described["needs_device"])
