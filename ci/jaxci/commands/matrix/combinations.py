"""Multiplies out each group's axes, less what is excluded or filtered."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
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
    axes = {name: _axes(layer, project, channel, only) for name, layer in groups.items()}
    _refuse_absurd(groups, axes)
    legs = []
    for name, layer in groups.items():
        unwanted = [{k: set(v) for k, v in rule.items()} for rule in (*layer.exclude, *without)]
        for leg in _legs(name, matrix, axes[name], project):
            facts = _facts(leg, matrix)
            is_excluded = any(_matches(rule, facts) for rule in unwanted)
            if not is_excluded and all(_matches(rule, facts) for rule in only):
                legs.append(leg)
    refuse_too_many(sum(leg.shards for leg in legs))
    return legs


def refuse_too_many(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ProjectError(
            f"the matrix has {rows:,} rows or more, and GitHub runs at most {MAX_ROWS}",
            hint="Exclude some, or split it over several calls with --backend, --python or --only.",
        )


def _axes(
    layer: Layer, project: Project, channel: str, only: Sequence[Rule]
) -> dict[str, Sequence[str]]:
    axes: dict[str, Sequence[str]] = {
        "channel": [channel],
        "job": ["test"],
        "backend": [project.default_backend],
        "python": project.pythons,
        "arch": [DEFAULT_ARCH],
        **layer.axes,
    }
    for rule in ({"channel": [channel]}, *only):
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
    tables = [replace(table, axes={}, exclude=()) for table in (matrix.top, matrix.groups[name])]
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
        own, words = _chosen(choices, suite, matrix)
        channel, arch = (matrix.named[key][choices[key]] for key in _BUILT_IN)
        usual = Layer(JobConfig(_usual_host(choices["job"], choices["backend"])))
        layer = reduce(Layer.under, [channel, arch, usual, *tables, *own])
        job = _for_fork(layer.job, matrix)
        build = _for_fork(_of_suite(layer, project, suite).under(layer.build), matrix)
        shared = channel.under(arch).under(tables[0])
        builder = _on_own_runner(shared.job.host.under(shared.build.host), matrix)
        if job.host.runner != []:
            yield Combination(name, choices, replace(layer, job=job, build=build), builder, words)


def _chosen(
    choices: Mapping[str, str], suite: str, matrix: Matrix
) -> tuple[list[Layer], list[str]]:
    """The tables that the chosen settings and own axes stand for, and their words in a name."""
    settings = {}
    own = []
    words = [suite]
    for key, value in choices.items():
        is_setting = key in SETTINGS and key not in matrix.named
        if is_setting:
            settings[SETTINGS[key].name] = value
        elif key in matrix.named and key not in _BUILT_IN:
            own.append(matrix.named[key][value])
        if key not in (*_IN_THE_SESSION, *NAMING) and (key, value) != ("os", DEFAULT_OS):
            words.append(f"{key}-{value}" if is_setting else value)
    if suite:
        settings[declared.SUITE.name] = suite
    return [Layer(JobConfig(settings=settings)), *own], words


def _usual_host(job: str, backend: str) -> Host:
    needs_device = job in ("test", "run", "perf") and backend != "cpu"
    host = Host(runner=["self-hosted", backend]) if needs_device else Host()
    # They start containers of their own.
    return host.under(Host(container="")) if job in TOOLS else host


def _job(group: str, job: str, project: Project) -> str:
    """A suite with a command is a `run`."""
    if job == "run" and not project.suite.command:
        raise ProjectError(
            f"the group {group} has `run` rows with no command",
            hint="Give it a `suite` that has a `command`.",
        )
    return "run" if project.suite.command else job


def _of_suite(layer: Layer, project: Project, suite: str) -> JobConfig:
    """The suite's settings for its build, which does not know of the suite."""
    given = project.suites[suite][1] if suite else {}
    settings = {name: given[name].value for name in given if name not in layer.job.settings}
    return JobConfig(settings=settings)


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
    settings = {key: leg.settings.get(s.name, s.default) for key, s in SETTINGS.items()}
    settings["suite"] = settings["suite"] or NO_SUITE
    settings = {key: value for key, value in settings.items() if key not in matrix.named}
    return {"os": DEFAULT_OS, **leg.choices, **settings, "group": leg.group}


def _matches(rule: Mapping[str, Collection[str]], facts: Mapping[str, str]) -> bool:
    return all(facts.get(key) in values for key, values in rule.items())
