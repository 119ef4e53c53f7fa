"""Training workloads: the bundled ones, with the project's tables laid over them.
docs/configuration.md describes each key."""

import math
import re
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

from msgspec import Meta

from jaxci.system import ProjectError, SettingsError, bundled, did_you_mean, tables
from jaxci.system.tables import Declaration, Table
from .backends.schema import Variables
from .projects.project import Project
from .settings.kinds import VERSION_PATTERN

# The three metrics that JAX-Toolbox's files hold.
LOSS, SPEED, WALL_TIME = "loss", "speed", "wall-time"

Positive = Annotated[int, Meta(ge=1)]


class Metric(Declaration, frozen=True):
    better: Literal["higher", "lower", "same"]
    """It has no default, since a guess is how a gate comes to be inverted."""
    tag: str = ""
    of: Literal["mean", "median", "last", "each"] = "mean"
    tolerance: Annotated[float, Meta(ge=0, lt=1)] | None = None
    min: float | None = None
    max: float | None = None
    falls: bool = False
    """The last value is below the first, which can be asked without a baseline."""
    warm_up: Annotated[int, Meta(ge=0)] = 0
    """The last step that is left out."""
    unit: str = ""


class Workload(Declaration, frozen=True):
    """A workload's table, with one of its cases laid over it."""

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
    as_of: date | None = None
    """No package that was published after this day is installed."""
    requires: list[str] = []
    sources: dict[str, str] = {}
    """Packages to import from a checkout, each with the `url#ref` to take if nothing names one."""
    mounts: list[str] = []


FOLDER = bundled.BUILD / "workloads"
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_ONLY_CASE = "default"


@dataclass(frozen=True)
class WorkloadCase:
    name: str
    case: str
    workload: Workload


def declared(project: Project) -> dict[str, Table]:
    found = {path.stem: tables.read(path) for path in sorted(FOLDER.glob("*.toml"))}
    return _named_tables(tables.overlay(found, project.config.perf), "tool.jaxci.perf")


def cases(project: Project, name: str) -> dict[str, Table]:
    known = declared(project)
    if name not in known:
        raise SettingsError(
            f"there is no workload {name}",
            hint=did_you_mean(name, known) or f"There are {', '.join(known)}.",
        )
    listed = known[name].get("cases") or {_ONLY_CASE: {}}
    return _named_tables(listed, f"tool.jaxci.perf.{name}.cases")


def choose(project: Project, name: str, case: str, *, any_case: bool = False) -> WorkloadCase:
    """Loads one case. With `any_case`, an undeclared one gets the workload's own rules."""
    known = cases(project, name)
    case = case or next(iter(known))
    if case not in known and not (any_case and _NAME.fullmatch(case)):
        raise SettingsError(
            f"the workload {name} has no case {case}", hint=f"It has {', '.join(known)}."
        )
    where = f"tool.jaxci.perf.{name}"
    shared = {key: value for key, value in declared(project)[name].items() if key != "cases"}
    table = tables.overlay(shared, known.get(case, {}))
    if table.get("as-of") is False:
        del table["as-of"]
    if isinstance(metrics := table.get("metrics"), dict):
        table["metrics"] = {key: _switched_on(m) for key, m in metrics.items() if m is not False}
    workload = tables.convert(table, Workload, where, also_known=("cases",))
    _check(workload, where)
    return WorkloadCase(name, case, workload)


def _switched_on(metric: Any) -> Any:
    """TOML has no null, so `false` is what takes a bundled bound away."""
    if not isinstance(metric, dict):
        return metric
    return {key: value for key, value in metric.items() if value is not False}


def _named_tables(found: object, where: str) -> dict[str, Table]:
    if not isinstance(found, dict):
        raise ProjectError(f"{where} must be a table")
    for name, table in found.items():
        if not isinstance(table, dict):
            raise ProjectError(f"{where}.{name} must be a table", hint="See docs/configuration.md.")
        if not _NAME.fullmatch(name):
            raise ProjectError(
                f"{where} cannot have the name {name!r}",
                hint="It becomes part of a folder's name. Use letters, digits, `-`, `_` and `.`.",
            )
    return found


def _check(workload: Workload, where: str) -> None:
    if not workload.metrics:
        raise ProjectError(
            f"{where} has no metrics, so its gate could not fail",
            hint=f"Declare one under [{where}.metrics.NAME].",
        )
    for name, metric in workload.metrics.items():
        bounds = (metric.tolerance, metric.min, metric.max)
        if not any(bound is not None and math.isfinite(bound) for bound in bounds):
            raise ProjectError(
                f"{where}.metrics.{name} could not fail",
                hint="Give it a tolerance, a min or a max.",
            )
        if any(bound is not None and math.isnan(bound) for bound in bounds):
            raise ProjectError(f"{where}.metrics.{name} has a bound that is not a number")
        if bool(metric.tag) == (name == WALL_TIME):
            raise ProjectError(
                f"{where}.metrics.{name} {'takes no' if metric.tag else 'needs a'} tag",
                hint=f"Every metric but {WALL_TIME} is read from a TensorBoard tag.",
            )
    words = [*workload.command, *workload.args, *workload.env.values()]
    needs_events = workload.command and set(workload.metrics) != {WALL_TIME}
    if needs_events and not any("{output}" in word for word in words):
        raise ProjectError(
            f"{where} does not tell its command where to write its events",
            hint="Put {output} in its command, args or env.",
        )
