"""What a backend's TOML declares. docs/backends.md describes each key."""

from typing import Literal

from jaxci.system.tables import Declaration


class Package(Declaration, frozen=True):
    requirement: str
    follows_jaxlib: bool = False
    """It must be of the same release as jaxlib."""
    index: str = ""
    """It comes from this index alone, and nothing else does."""
    prerelease: bool = False


class Phase(Declaration, frozen=True):
    """One run of pytest."""

    devices: Literal["each", "all"] = "each"
    """Workers with a device each, or one process with them all."""
    marker: str = ""
    without_marker: str = ""
    tests: list[str] = []
    pytest_args: list[str] = []
    env: dict[str, str] = {}


class WorkerPolicy(Declaration, frozen=True):
    host_gib: float = 0
    """The RAM that one worker needs."""
    most: int = 0


class Backend(Declaration, frozen=True):
    name: str
    hardware: str
    """What it needs, as in "test-3.12-rocm needs an AMD GPU"."""
    platform: str
    """JAX's name for it."""
    vendor: str = ""
    """A pattern that the device's kind or its client's version must match."""
    keep_proof: bool = False
    """One proof lasts until the packages change or the machine restarts."""
    packages: list[Package] = []
    requirements: list[str] = []
    jax_extras: list[str] = []
    vendor_libraries: list[str] = []
    env: dict[str, str] = {}
    core_dumps: bool = True
    pytest_args: list[str] = []
    workers: WorkerPolicy = WorkerPolicy()
    phases: dict[str, Phase] = {}
