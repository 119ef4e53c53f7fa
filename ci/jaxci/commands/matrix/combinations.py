"""Multiplies out each group's axes, less what is excluded or filtered."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from jaxci.config import Project, declared
from jaxci.config.projects.project import NO_SUITE
from jaxci.system import ProjectError, files
from .chain import NAMING
from .schema import (
    DEFAULT_ARCH,
    DEFAULT_OS,
    MACOS,
    MAX_ROWS,
    TOOLS,
    Combination,
    Host,
    JobConfig,
    Layer,
    Matrix,
    Rule,
)
from .table_reader import SETTINGS, WHERE

# Exclusions could leave few rows of any number of combinations, so the work has its own limits.
_MAX_COMBINATIONS = 20_000
_MAX_COMPARISONS = 2_000_000
_BUILT_IN = ("channel", "arch")
_IN_THE_SESSION = (*_BUILT_IN, "job", "python", "backend")


def select(
    matrix: Matrix, project: Project, channel: str, only: Sequence[Rule], without: Sequence[Rule]
) -> list[Combination]:
    """The legs of `channel` that match every rule of `only`, and none of `without`."""
    groups = {name: matrix.top.under(group) for name, group in matrix.groups.items()}
    axes = {
        name: _axes(layer, project, [{"channel": [channel]}, *only], list(matrix.named["channel"]))
        for name, layer in groups.items()
    }
    _refuse_absurd(groups, axes)
    legs, rows = [], 0
    for name, layer in groups.items():
        rules = [{k: set(v) for k, v in rule.items()} for rule in (*layer.exclude, *without)]
        for leg in _legs(name, matrix, axes[name], project):
            facts = _facts(leg, matrix)
            if all(_matches(rule, facts) for rule in only) and not any(
                _matches(rule, facts) for rule in rules
            ):
                legs.append(leg)
                rows += shards(leg)
    if rows > MAX_ROWS:
        raise too_many(rows)
    return legs


def shards(leg: Combination) -> int:
    """Its number of shards. Only a `test` job can be cut, whatever the table says."""
    return leg.layer.shards or 1 if leg.cell.job == "test" else 1


def too_many(rows: int) -> ProjectError:
    return ProjectError(
        f"the matrix has {rows:,} rows or more, and GitHub runs at most {MAX_ROWS}",
        hint="Exclude some, or split it over several calls with --backend, --python or --only.",
    )


def _axes(
    layer: Layer, project: Project, only: Sequence[Rule], channels: Sequence[str]
) -> dict[str, Sequence[str]]:
    axes: dict[str, Sequence[str]] = {
        "channel": channels,
        "job": ["test"],
        "backend": [project.default_backend],
        "python": project.pythons,
        "arch": [DEFAULT_ARCH],
        **layer.axes,
    }
    for rule in only:
        # These are compared later, since a named value, a suite or macOS can change them.
        for key in rule.keys() & axes.keys() - {*SETTINGS, "job", "arch"}:
            axes[key] = [value for value in axes[key] if value in rule[key]]
    return axes


def _refuse_absurd(
    groups: Mapping[str, Layer], axes: Mapping[str, Mapping[str, Sequence[str]]]
) -> None:
    sizes = {name: math.prod(map(len, found.values())) for name, found in axes.items()}
    work = sum(size * (len(groups[name].exclude) + len(axes[name])) for name, size in sizes.items())
    if sum(sizes.values()) > _MAX_COMBINATIONS or work > _MAX_COMPARISONS:
        largest = max(sizes, key=sizes.__getitem__)
        raise ProjectError(
            f"{WHERE} has too many combinations to go through, most of them in the group {largest},"
            f" and GitHub runs at most {MAX_ROWS} rows",
            hint="Several small groups say the same as a large one with many exclusions.",
        )


def _legs(
    name: str, matrix: Matrix, axes: Mapping[str, Sequence[str]], project: Project
) -> Iterator[Combination]:
    top, group = (replace(t, axes={}, exclude=()) for t in (matrix.top, matrix.groups[name]))
    for values in itertools.product(*axes.values()):
        choices = dict(zip(axes, values, strict=True))
        suite = "" if "suite" in matrix.named else choices.pop("suite", "")
        if choices["job"] not in ("test", "run") or suite == NO_SUITE:
            suite = ""
        choices["job"] = _job(name, choices["job"], project.with_suite(suite))
        if choices.get("os") == MACOS:
            # JAX runs on Apple's own processors alone, and has no plugin for them.
            if choices["backend"] != "cpu":
                continue
            choices["arch"] = "arm64"
        channel, arch = (matrix.named[key][choices[key]] for key in _BUILT_IN)
        base = channel.under(arch)
        shared = base.under(top)
        if choices["job"] in ("test", "run", "perf") and choices["backend"] != "cpu":
            base = base.under(Layer(JobConfig(Host(runner=["self-hosted", choices["backend"]]))))
        if choices["job"] in TOOLS:
            # They start containers of their own.
            base = base.under(Layer(JobConfig(Host(container=""))))
        keys = [key for key in choices if key in SETTINGS and key not in matrix.named]
        varied = {SETTINGS[key].name: choices[key] for key in keys}
        varied |= {declared.SUITE.name: suite} if suite else {}
        words = [suite] + [
            f"{key}-{value}" if key in keys else value
            for key, value in choices.items()
            if key not in (*_IN_THE_SESSION, *NAMING) and (key, value) != ("os", DEFAULT_OS)
        ]
        own = [
            matrix.named[key][value]
            for key, value in choices.items()
            if key in matrix.named and key not in _BUILT_IN
        ]
        layer = reduce(Layer.under, [base, top, group, Layer(JobConfig(settings=varied)), *own])
        layer = _with_suite(layer, project, suite)
        builder = _on_own_runner(shared.job.host.under(shared.build.host), matrix)
        layer = replace(
            layer, job=_for_fork(layer.job, matrix), build=_for_fork(layer.build, matrix)
        )
        if layer.job.host.runner != []:
            yield Combination(name, choices, layer, builder, [*filter(None, words)])


def _job(group: str, job: str, project: Project) -> str:
    """A suite with a command is a `run`."""
    if job == "run" and not project.suite.command:
        raise ProjectError(
            f"the group {group} has `run` rows with no command",
            hint="Give it a `suite` that has a `command`.",
        )
    return "run" if project.suite.command else job


def _with_suite(layer: Layer, project: Project, suite: str) -> Layer:
    """Gives the suite's settings to its build, which does not know of the suite."""
    given = project.suites[suite][1] if suite else {}
    settings = {name: given[name].value for name in given if name not in layer.job.settings}
    return replace(layer, build=JobConfig(settings=settings).under(layer.build))


def _for_fork(job: JobConfig, matrix: Matrix) -> JobConfig:
    """The job on the project's own runners, and without RBE if it has none."""
    name = declared.RBE.name
    local = {name: "0"} if name in job.settings and not matrix.rbe else {}
    return JobConfig(_on_own_runner(job.host, matrix), {**job.settings, **local})


def _on_own_runner(host: Host, matrix: Matrix) -> Host:
    """The first pattern that matches one of its labels decides."""
    labels = [host.runner] if isinstance(host.runner, str) else host.runner or []
    for pattern, runner in matrix.runners.items():
        if any(files.matches(label, pattern) for label in labels):
            return host.under(Host(runner=runner))
    return host


def _facts(leg: Combination, matrix: Matrix) -> dict[str, str]:
    given = leg.layer.job.settings
    settings = {key: given.get(s.name, s.default) for key, s in SETTINGS.items()}
    settings["suite"] = settings["suite"] or NO_SUITE
    settings = {key: value for key, value in settings.items() if key not in matrix.named}
    return {"os": DEFAULT_OS, **leg.choices, **settings, "group": leg.group}


def _matches(rule: Mapping[str, Sequence[str] | set[str]], facts: Mapping[str, str]) -> bool:
    return all(facts.get(key) in values for key, values in rule.items())
