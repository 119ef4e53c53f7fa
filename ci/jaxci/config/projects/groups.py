"""A project's dependency groups: the standard ones, uv's `dev-dependencies`, and Poetry's."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dependency_groups
from packaging.utils import canonicalize_name

from jaxci.system import ProjectError, tables
from jaxci.system.tables import Table
from .project import Project


def names(project: Project) -> list[str]:
    return [*(standard(project) | _of_poetry(project))]


def defaults(project: Project) -> list[str]:
    """Those that `[tool.uv] default-groups` names."""
    stated = tables.at(project.pyproject, "tool", "uv").get("default-groups", [])
    if stated == "all":
        return names(project)
    return tables.convert(stated, list[str], "tool.uv.default-groups")


def lines(project: Project, name: str) -> list[str]:
    """The requirements of one group."""
    found = of_poetry(project, name)
    if name in standard(project) or name not in _of_poetry(project):
        with _naming(name):
            found += dependency_groups.resolve(standard(project), name)
    return found


def of_poetry(project: Project, name: str) -> list[str]:
    groups = _of_poetry(project)
    with _naming(name):
        return _poetry_lines(groups, name, project.root) if name in groups else []


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, RecursionError) as error:
        raise ProjectError(f"pyproject.toml: dependency group {name}: {error}") from None


def readable(project: Project) -> dict[str, list[str]]:
    """Every group but the faulty ones, which only a cell that needs them refuses."""
    found = {}
    for name in names(project):
        with suppress(ProjectError):
            found[name] = lines(project, name)
    return found


def standard(project: Project) -> Table:
    stated = tables.at(project.pyproject, "dependency-groups")
    groups: Table = {canonicalize_name(name): lines for name, lines in stated.items()}
    older = tables.at(project.pyproject, "tool", "uv").get("dev-dependencies", [])
    older = tables.convert(older, list[str], "tool.uv.dev-dependencies")
    if older:
        groups["dev"] = [*groups.get("dev", ()), *older]
    return groups


def _of_poetry(project: Project) -> dict[str, Table]:
    poetry = tables.at(project.pyproject, "tool", "poetry")
    groups: dict[str, Table] = {
        canonicalize_name(name): tables.at(poetry, "group", name)
        for name in tables.at(poetry, "group")
    }
    if older := tables.at(poetry, "dev-dependencies"):
        groups["dev"] = tables.overlay({"dependencies": older}, groups.get("dev", {}))
    return groups


def _poetry_lines(groups: dict[str, Table], name: str, root: Path) -> list[str]:
    from poetry.core.factory import Factory

    found = []
    for other in groups[name].get("include-groups", ()):
        found += _poetry_lines(groups, canonicalize_name(other), root)
    for package, stated in tables.at(groups[name], "dependencies").items():
        if package != "python":
            for constraint in stated if isinstance(stated, list) else [stated]:
                dependency = Factory.create_dependency(package, constraint, root_dir=root)
                found.append(dependency.to_pep_508())
    return found
