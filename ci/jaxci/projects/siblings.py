"""Packages that a project takes from folders of its own repository, by `[tool.uv.sources]`."""

from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from jaxci.projects import discovery
from jaxci.projects.model import Project, static_name
from jaxci.system.tables import Table


def local_sources(project: Project) -> Iterator[tuple[str, Path | None]]:
    """Each name with its folder or wheel; None for a source of another kind, such as git."""
    for name, source in _uv(project.pyproject).get("sources", {}).items():
        name = canonicalize_name(name)
        if isinstance(source, dict) and "path" in source:
            yield name, (project.root / str(source["path"])).resolve()
        elif isinstance(source, dict) and source.get("workspace"):
            yield name, _member(project.root, name)
        else:
            yield name, None


def _member(start: Path, name: str) -> Path | None:
    for root in (start, *start.parents):
        workspace = _uv(discovery.read_pyproject(root)).get("workspace")
        if isinstance(workspace, dict):
            folders = [root, *(p for glob in workspace.get("members", []) for p in root.glob(glob))]
            names = (canonicalize_name(static_name(discovery.read_pyproject(f))) for f in folders)
            return dict(zip(names, folders, strict=True)).get(canonicalize_name(name))
    return None


def _uv(pyproject: Table) -> Table:
    table = pyproject.get("tool", {}).get("uv")
    return table if isinstance(table, dict) else {}
