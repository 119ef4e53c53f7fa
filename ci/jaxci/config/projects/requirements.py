"""What a project's tests need installed, as lines of a requirements file."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import dependency_groups
from packaging.utils import canonicalize_name

from jaxci.system import ProjectError, files
from jaxci.system.tables import Table
from . import discovery
from .project import Project, static_name

# The first row with a match is taken: development requirements only stand in for test ones.
_CUSTOMARY_NAMES = (("test", "tests", "testing"), ("dev",))
_FILE_PATTERNS = (
    *("{}-requirements.txt", "{}_requirements.txt", "requirements-{}.txt", "requirements_{}.txt"),
    *("requirements/{}.txt", "requirements/requirements-{}.txt", "{}/requirements.txt"),
)
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(\S.*)")
_LOCAL = re.compile(
    r"(?:(?:-e|--editable)[\s=]*|[\w.-]+ *@ *)?(?:file:(?://)?|(?=[./]))([^\[]+)(?:\[(.*)\])?"
)
_LINKS = re.compile(r"(?:-f|--find-links)[\s=]*([^:]+)")
_DEEPEST_INCLUDE = 16


@dataclass
class TestRequirements:
    __test__ = False

    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    extras: set[str] = field(default_factory=set)
    """Of the wheels that are built here."""
    paths: list[Path] = field(default_factory=list)
    """Other folders and wheels. An installer would build them in place, and only once."""


def for_tests(
    project: Project,
    extras_offered: Collection[str],
    more: Iterable[str] = (),
    stated: list[str] | None = None,
) -> TestRequirements:
    """The `stated` lines, or `test-requires`, or the customary test group, extra and files."""
    stated = project.config.test_requires if stated is None else stated
    found = TestRequirements()
    lines = _customary(project, extras_offered) if stated is None else stated
    _add(found, found.lines, [*lines, *more], project, project.root, depth=0)
    return found


def limits_on_jax(project: Project) -> list[str]:
    """What `pyproject.toml` says of jax and jaxlib, which is known before anything is built."""
    stated = map(str, project.pyproject.get("project", {}).get("dependencies", []))
    return [re.sub(r"\[.*?\]", "", s) for s in stated if re.match(r"jax(lib)?(?![\w.-])", s)]


def _customary(project: Project, extras_offered: Collection[str]) -> list[str]:
    groups = {name.lower() for name in project.pyproject.get("dependency-groups", {})}
    for names in _CUSTOMARY_NAMES:
        paths = (pattern.format(name) for name in names for pattern in _FILE_PATTERNS)
        if lines := [
            *(f"--group {name}" for name in names if name in groups),
            *(f".[{name}]" for name in names if name in extras_offered),
            *(f"-r {path}" for path in paths if (project.root / path).is_file()),
        ]:
            return lines
    return []


def _add(
    found: TestRequirements,
    into: list[str],
    lines: Iterable[str],
    project: Project,
    folder: Path,
    depth: int,
) -> None:
    """Flattens includes, so that a change in any of them is a change of the resolver's input."""
    for line in filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)):
        if line.startswith("--group "):
            _add(found, into, _group(project, line.split()[1]), project, folder, depth)
        elif local := _LOCAL.fullmatch(line):
            found.extras.update(re.findall(r"[\w.-]+", local[2] or ""))
            path = (project.root / unquote(local[1].strip())).resolve()
            if not path.exists():
                raise ProjectError(f"the tests require {line}, and there is no {path}")
            found.paths += [path] if path != project.root else []
        elif links := _LINKS.fullmatch(line):
            into.append(f"--find-links {(folder / links[1]).resolve().as_uri()}")
        elif (include := _INCLUDE.fullmatch(line)) and "://" not in line:
            path = folder / include[2].strip("\"'")
            if depth >= _DEEPEST_INCLUDE:
                raise ProjectError(f"{path}: requirement files include each other in a circle")
            text = files.read_text(path, ProjectError).replace("\\\n", " ")
            target = found.constraints if "-c" in include[1] else into
            _add(found, target, text.splitlines(), project, path.parent, depth + 1)
        else:
            # One file's hashes would make the installer demand them of every other package.
            into.append(re.sub(r"\s+--hash[=\s]\S+", "", line))


def _group(project: Project, name: str) -> tuple[str, ...]:
    try:
        return dependency_groups.resolve(project.pyproject.get("dependency-groups", {}), name)
    except (LookupError, TypeError, ValueError) as error:
        raise ProjectError(f"pyproject.toml: dependency group {name}: {error}") from None


def local_sources(project: Project) -> Iterator[tuple[str, Path | None]]:
    """Each name in `[tool.uv.sources]` with its folder or wheel; None for git and the like."""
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
