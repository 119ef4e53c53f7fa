"""The groups of a project that declares none, and of a backend that its groups leave out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from jaxci.config import Project, declared
from jaxci.config.projects import discovery
from jaxci.config.projects.project import NO_SUITE
from jaxci.system import console
from jaxci.system.tables import Table
from . import chain, checkout
from .schema import CHAIN, DEFAULT_ARCH, Layer, Matrix
from .table_reader import WHERE, TableReader

# The one that every vendor has plugin wheels for.
_FOR_PLUGINS = "3.12"


def completed(
    matrix: Matrix,
    project: Project,
    *,
    enabled: Sequence[str],
    backends: Sequence[str],
    archs: Sequence[str],
) -> Matrix:
    """What the command line names is taken to mean that there is a machine for it."""
    groups = dict(matrix.groups)
    if not groups and matrix.top.axes.keys() & {"backend", "job"}:
        groups["all"] = Layer()
    axes_of_groups = [matrix.top.under(group).axes for group in groups.values()]
    named = [name for name in project.backends if name in (*enabled, *backends)]
    tables: dict[str, Table] = {}
    for backend in project.backends:
        own = [
            axes
            for axes in axes_of_groups
            if backend in (axes.get("backend") or [project.default_backend])
        ]
        if backend in enabled:
            covered = {
                channel for axes in own for channel in axes.get("channel", matrix.named["channel"])
            }
            tables |= _for_other_channels(_tested(backend, matrix, project), covered, groups)
        elif not groups and (project.config.backends or backend in ("cpu", *named)):
            tables |= _tested(backend, matrix, project)
        elif not groups and backend in checked_backends(project):
            tables |= _checked(backend, matrix, project)
        elif groups and not own and project.config.backends:
            console.warn(f"{backend} has no rows: groups replace the usual ones, and none has it")
    of_chain = (axes for axes in axes_of_groups if CHAIN in axes.get("channel", [CHAIN]))
    if not any("images" in axes.get("job", ()) for axes in of_chain):
        for backend in named or [project.default_backend]:
            tables |= chain.groups(backend, for_plugins(project)[0])
    archs = [arch for arch in matrix.named["arch"] if arch in archs] or [DEFAULT_ARCH]
    for name, table in tables.items():
        if layer := _layer({"arch": archs, **table}, matrix, project):
            groups.setdefault(name, layer)
    reader = TableReader(project, matrix.named, ())
    for name, table in _without_pins(project).items():
        groups.setdefault(name, reader.layer(table, "tool.jaxci.pin", table))
    return replace(matrix, groups=groups)


def _for_other_channels(
    tables: Mapping[str, Table], covered: Collection[str], taken: Collection[str]
) -> dict[str, Table]:
    """The groups, for the channels in which the project has none of its own for their backend."""
    found = {}
    for name, table in tables.items():
        if channels := [channel for channel in table["channel"] if channel not in covered]:
            found[f"{name}-enabled" if name in taken else name] = table | {"channel": channels}
    return found


def _without_pins(project: Project) -> dict[str, Table]:
    """For each pin, a nightly row that shows whether it can go."""
    groups = {}
    for pin in (pin for pin in project.config.pin if pin.nightly):
        groups[f"without-{pin.requirement}"] = {
            "channel": "nightly",
            "python": pin.python if pin.python in project.pythons else "newest",
            "backend": project.default_backend,
            "job": "test",
            "suite": pin.suite if pin.suite in project.suites else NO_SUITE,
            "blocking": False,
            "build": False,
            declared.RESOLUTION.key: "highest",
            declared.UNPIN.key: [pin.requirement],
        }
    return groups


def _layer(table: Table, matrix: Matrix, project: Project) -> Layer | None:
    """None for a group whose image needs a Python that the project rules out."""
    layer = TableReader(project, matrix.named, ()).layer(table, WHERE, ())
    # What the user has written for every group outranks the table.
    written = {key: own for key, own in matrix.top.axes.items() if key not in ("backend", "job")}
    allowed = written.get("channel", layer.axes["channel"])
    channels = [channel for channel in layer.axes["channel"] if channel in allowed]
    axes = {**layer.axes, **written, "channel": channels}
    if python := chain.ONLY_PYTHON.get(table.get(declared.IMAGE_LINKS.key, "")):
        axes["python"] = [python]
        if python not in project.pythons:
            if discovery.states_pythons(project):
                return None
            # Without that Python, the project has no `build` session for it.
            layer = replace(layer, builds_apart=False)
    return replace(layer, axes=axes)


def _tested(backend: str, matrix: Matrix, project: Project) -> dict[str, Table]:
    few, every = ["oldest", "newest"], list(project.pythons)
    if backend != "cpu":
        few, every = for_plugins(project)[:1], sorted(for_plugins(project))
    return {
        f"{backend}-presubmit": {"backend": backend, "channel": ["presubmit"], "python": few},
        backend: {"backend": backend, "channel": _after_presubmit(matrix), "python": every},
    }


def checked_backends(project: Project) -> list[str]:
    """Those whose `check` can pass on GitHub's own runners, which lack Level Zero for XPU."""
    return [name for name in project.backends if name not in ("cpu", "xpu")]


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
    return {backend: table if checkout.is_pure(project) else table | {"build": False}}


def _after_presubmit(matrix: Matrix) -> list[str]:
    return [name for name in matrix.named["channel"] if name not in ("presubmit", CHAIN)]


def for_plugins(project: Project) -> list[str]:
    """The surest first."""
    ordinary = [python for python in project.pythons if not python.endswith("t")]
    return sorted(ordinary or project.pythons, key=lambda python: python != _FOR_PLUGINS)
