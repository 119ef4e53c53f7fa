"""What a workload's table declares. docs/perf.md describes each key."""

from typing import Annotated, Literal

from msgspec import Meta

from jaxci.backends.model import Variables
from jaxci.settings.kinds import VERSION_PATTERN
from jaxci.system.tables import Declaration

# The three metrics that JAX-Toolbox's files hold.
LOSS, SPEED, WALL_TIME = "loss", "speed", "wall-time"

Positive = Annotated[int, Meta(ge=1)]


class Metric(Declaration, frozen=True):
    better: Literal["higher", "lower", "same"]
    """It has no default, since a guess is how a gate comes to be inverted."""
    tag: str = ""
    of: Literal["mean", "median", "last", "each"] = "mean"
    tolerance: Annotated[float, Meta(ge=0, lt=1)] | None = None
    least: float | None = None
    most: float | None = None
    warm_up: Annotated[int, Meta(ge=0)] = 0
    """The last step that is left out."""
    unit: str = ""


class Workload(Declaration, frozen=True):
    """With one of its cases laid over it."""

    metrics: dict[str, Metric] = {}
    command: list[str] = []
    args: list[str] = []
    env: Variables = {}
    events: str = ""
    """The folder within the output that has the event files. Default: any."""
    repeats: Positive = 3
    timeout: Annotated[float, Meta(gt=0, le=1e8)] = 1800

    backend: str = ""
    nodes: Positive = 1
    processes: Positive = 1
    devices: Annotated[int, Meta(ge=0)] = 0
    """Like `processes`, on each node. 0 is all that there are."""

    python: Annotated[str, Meta(pattern=r"^(3\.[1-9]\dt?)?$")] = ""
    jax_version: Annotated[str, Meta(pattern=f"^({VERSION_PATTERN})?$")] = ""
    requires: list[str] = []
    sources: dict[str, str] = {}
    """Packages to import from a checkout, each with the `url#ref` to take if nothing names one."""
    mounts: list[str] = []
