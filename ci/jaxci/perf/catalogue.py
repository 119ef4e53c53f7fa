"""The workloads that there are: the bundled ones, with the project's tables laid over them."""

import math
import re
from dataclasses import dataclass
from typing import Any

from jaxci.perf.model import WALL_TIME, Workload
from jaxci.projects.model import Project
from jaxci.system import bundled, tables
from jaxci.system.errors import ProjectError, SettingsError, did_you_mean
from jaxci.system.tables import Table

FOLDER = bundled.BUILD / "workloads"
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_ONLY_CASE = "default"


@dataclass(frozen=True)
class Chosen:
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


def choose(project: Project, name: str, case: str, *, any_case: bool = False) -> Chosen:
    """With `any_case`, one that is not declared gets the rules of the workload itself."""
    known = cases(project, name)
    case = case or next(iter(known))
    if case not in known and not (any_case and _NAME.fullmatch(case)):
        raise SettingsError(
            f"the workload {name} has no case {case}", hint=f"It has {', '.join(known)}."
        )
    where = f"tool.jaxci.perf.{name}"
    shared = {key: value for key, value in declared(project)[name].items() if key != "cases"}
    table = tables.overlay(shared, known.get(case, {}))
    if isinstance(metrics := table.get("metrics"), dict):
        table["metrics"] = {key: _switched_on(m) for key, m in metrics.items() if m is not False}
    workload = tables.convert(table, Workload, where, also_known=("cases",))
    _check(workload, where)
    return Chosen(name, case, workload)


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
            raise ProjectError(f"{where}.{name} must be a table", hint="See docs/perf.md.")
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
        bounds = (metric.tolerance, metric.least, metric.most)
        if not any(bound is not None and math.isfinite(bound) for bound in bounds):
            raise ProjectError(
                f"{where}.metrics.{name} could not fail",
                hint="Give it a tolerance, a least or a most.",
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
