"""The groups of a project that declares none, and of a backend that its groups leave out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from jaxci.config import Project, declared
from jaxci.config.projects import discovery
from jaxci.system import console
from jaxci.system.tables import Table
from . import builds, chain
from .schema import CHAIN, DEFAULT_ARCH, Layer, Matrix
from .table_reader import WHERE, TableReader

# The one that every vendor has plugin wheels for.
_FOR_PLUGINS = "3.12"


@dataclass(frozen=True)
class Requested:
    """What the command line names. That is taken to mean that there is a machine for it."""

    enabled: Sequence[str]
    backends: Sequence[str]
    archs: Sequence[str]


def completed(matrix: Matrix, project: Project, asked: Requested) -> Matrix:
    groups = dict(matrix.groups)
    if not groups and matrix.top.axes.keys() & {"backend", "job"}:
        groups["all"] = Layer()
    listed = [matrix.top.under(group).axes.get("backend") for group in groups.values()]
    covered = {name for names in listed for name in names or [project.default_backend]}
    tables: dict[str, Table] = {}
    for backend in project.backends:
        if backend in covered:
            continue
        if groups and backend not in asked.enabled:
            if project.config.backends:
                console.warn(
                    f"{backend} has no rows: groups replace the usual ones, and none has it"
                )
            continue
        is_named = project.config.backends or backend in (*asked.enabled, *asked.backends)
        make = _tested if is_named or backend == "cpu" else _checked
        tables |= make(backend, matrix, project)
    if not any("images" in matrix.top.under(g).axes.get("job", ()) for g in groups.values()):
        named = [name for name in project.backends if name in (*asked.enabled, *asked.backends)]
        for backend in named or [project.default_backend]:
            tables |= chain.groups(backend, for_plugins(project)[0])
    reader = TableReader(project, matrix.named, tables)
    # What the user has written for every group outranks these.
    written = {
        key: found for key, found in matrix.top.axes.items() if key not in ("backend", "job")
    }
    archs = [arch for arch in matrix.named["arch"] if arch in asked.archs] or [DEFAULT_ARCH]
    for name, table in tables.items():
        layer = reader.layer({"arch": archs, **table}, WHERE, ())
        allowed = written.get("channel", layer.axes["channel"])
        channels = [channel for channel in layer.axes["channel"] if channel in allowed]
        axes = {**layer.axes, **written, "channel": channels}
        if python := chain.ONLY_PYTHON.get(table.get(declared.IMAGE_LINKS.key, "")):
            if discovery.states_pythons(project) and python not in project.pythons:
                continue
            axes["python"] = [python]
            # Without that Python, the project has no `build` session for it.
            layer = layer if python in project.pythons else replace(layer, builds_apart=False)
        groups.setdefault(name, replace(layer, axes=axes))
    return replace(matrix, groups=groups)


def _tested(backend: str, matrix: Matrix, project: Project) -> dict[str, Table]:
    few, every = ["oldest", "newest"], list(project.pythons)
    if backend != "cpu":
        few, every = for_plugins(project)[:1], sorted(for_plugins(project))
    return {
        f"{backend}-presubmit": {"backend": backend, "channel": "presubmit", "python": few},
        backend: {"backend": backend, "channel": _after_presubmit(matrix), "python": every},
    }


def _checked(backend: str, matrix: Matrix, project: Project) -> dict[str, Table]:
    """GitHub's own runners have no accelerator."""
    table: Table = {
        "job": "check",
        "backend": backend,
        "channel": _after_presubmit(matrix),
        "python": for_plugins(project)[:1],
        "exclude": [{"arch": [arch for arch in matrix.named["arch"] if arch != DEFAULT_ARCH]}],
    }
    # A native wheel that is built for a check alone would be a rival of the one that is tested.
    return {backend: table if builds.is_pure(project) else table | {"build": False}}


def _after_presubmit(matrix: Matrix) -> list[str]:
    return [name for name in matrix.named["channel"] if name not in ("presubmit", CHAIN)]


def for_plugins(project: Project) -> list[str]:
    """The surest first."""
    ordinary = [python for python in project.pythons if not python.endswith("t")]
    return sorted(ordinary or project.pythons, key=lambda python: python != _FOR_PLUGINS)
