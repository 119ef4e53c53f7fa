"""The packages that a project takes from a folder, a git repository or a URL, and not an index."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from jaxci.system import tables
from jaxci.system.tables import Table
from . import discovery
from .project import Project, static_name

_HATCH_ROOT = re.compile(r"\{root((?::parent)*)(:uri|:real)?\}")
_BY_FOLDER = re.compile(r"([\w.-]+)[^@]*@\s*file://([^\s;]+)")


def of_uv(project: Project) -> Iterator[tuple[str, Path | str | None]]:
    """Each name in `[tool.uv.sources]` with its folder or wheel, or else its requirement by URL.

    None stands for a source that jaxci does not follow, such as an index.
    """
    for name, stated in tables.at(project.pyproject, "tool", "uv", "sources").items():
        name = canonicalize_name(name)
        match stated:
            case {"path": path}:
                yield name, (project.root / str(path)).resolve()
            case {"workspace": True}:
                yield name, _member(project.root, name)
            case _:
                sources = stated if isinstance(stated, list) else [stated]
                yield from ((name, _by_url(name, source)) for source in sources)


def _by_url(name: str, source: object) -> str | None:
    if not isinstance(source, dict) or not source.keys() & {"git", "url"}:
        return None
    url = source.get("url") or f"git+{str(source['git']).removeprefix('git+')}"
    url += "".join(f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source)
    url += f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    return f"{name} @ {url}" + (f" ; {source['marker']}" if "marker" in source else "")


def _member(start: Path, name: str) -> Path | None:
    for root in (start, *start.parents):
        if workspace := tables.at(discovery.read_pyproject(root), "tool", "uv", "workspace"):
            folders = [root, *(p for glob in workspace.get("members", []) for p in root.glob(glob))]
            names = (canonicalize_name(static_name(discovery.read_pyproject(f))) for f in folders)
            return dict(zip(names, folders, strict=True)).get(canonicalize_name(name))
    return None


def with_root(line: str, root: Path) -> str:
    """The requirement with Hatch's `{root:uri}` filled in."""

    def fill(blank: re.Match[str]) -> str:
        folder = root.joinpath(*[".."] * blank[1].count(":")).resolve()
        return folder.as_uri() if blank[2] == ":uri" else str(folder)

    return _HATCH_ROOT.sub(fill, line)


def relative_to(folder: Path) -> dict[str, Path]:
    """The dependencies that the project in `folder` names by a path from there.

    Its wheel has their paths in the copy that it was built from, which is gone.
    """
    pyproject = discovery.read_pyproject(folder)
    metadata = tables.at(pyproject, "project")
    lists = [metadata.get("dependencies"), *tables.at(metadata, "optional-dependencies").values()]
    lines = (str(line) for each in lists if isinstance(each, list) for line in each)
    matches = (_BY_FOLDER.match(with_root(line, folder)) for line in lines if "{root" in line)
    found = {match[1]: Path(unquote(match[2])) for match in matches if match}
    of_poetry: Table = tables.at(pyproject, "tool", "poetry", "dependencies")
    for name in of_poetry:
        if path := tables.at(of_poetry, name).get("path"):
            found[name] = folder / str(path)
    return {canonicalize_name(name): path.resolve() for name, path in found.items()}
