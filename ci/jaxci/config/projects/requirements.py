"""What a project's tests need installed, as lines of a requirements file."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from jaxci.system import ProjectError, files, tables
from . import groups
from .project import Project

# The first row with a match is taken: development requirements only stand in for test ones.
_CUSTOMARY_NAMES = (("test", "tests", "testing"), ("dev",))
_FILE_PATTERNS = (
    *("{}-requirements.txt", "{}_requirements.txt", "requirements-{}.txt", "requirements_{}.txt"),
    *("requirements/{}.txt", "requirements/requirements-{}.txt", "{}/requirements.txt"),
)
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(\S.*)")
_COMMENT = re.compile(r"(^|\s)#.*")
_LOCAL = re.compile(
    r"(?:(?:-e|--editable)[\s=]*|[\w.-]+ *@ *)?(?:file:(?://)?|(?=[./]))([^\[]+)(?:\[(.*)\])?"
)
_LINKS = re.compile(r"""(?:-f|--find-links)[\s=]*["']?([^:]+?)["']?""")
_DEEPEST_INCLUDE = 16


@dataclass
class TestRequirements:
    __test__ = False

    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    extras: set[str] = field(default_factory=set)
    """Of the wheels that are built here."""
    groups: list[str] = field(default_factory=list)
    groups_for_uv: list[str] = field(default_factory=list)
    """Those that uv reads itself. Poetry's are among the `lines`."""
    in_groups: list[str] = field(default_factory=list)
    """What the groups require."""
    backend_extra: str = ""
    """Its requirements are among the `lines`."""
    stated: list[str] = field(default_factory=list)
    """What all of these came from, as `test-requires` would have it."""

    @property
    def all_extras(self) -> list[str]:
        return sorted({*self.extras, self.backend_extra} - {""})

    @property
    def index_options(self) -> list[str]:
        """Lines such as --find-links, without which a package might not be found."""
        return [line for line in self.lines if line.startswith("-") and line[1] != "e"]


def for_tests(
    project: Project,
    extras_offered: Collection[str],
    more: Iterable[str] = (),
    stated: list[str] | None = None,
) -> TestRequirements:
    """The `stated` lines, or `test-requires`, or the customary test group, extra and files."""
    stated = project.config.test_requires if stated is None else stated
    lines = customary(project, extras_offered) if stated is None else stated
    found = TestRequirements(stated=lines)
    _add(found, found.lines, [*lines, *more], project, project.root, depth=0)
    return found


def limits_on_jax(project: Project) -> list[str]:
    """What `pyproject.toml` says of jax and jaxlib, which is known before anything is built."""
    stated = project.pyproject.get("project", {}).get("dependencies", [])
    return _about_jax(stated) + of_jax_extra(project)


def of_jax_extra(project: Project) -> list[str]:
    """A library for which JAX is optional states its bounds in an extra named `jax`."""
    extras = tables.at(project.pyproject, "project", "optional-dependencies")
    return _about_jax(extras.get("jax", []))


def _about_jax(lines: Iterable[object]) -> list[str]:
    found = (line for line in map(str, lines) if re.match(r"jax(lib)?(?![\w.-])", line))
    return [re.sub(r"\[.*?\]", "", line) for line in found]


def customary(project: Project, extras_offered: Collection[str]) -> list[str]:
    known = groups.names(project)
    for names in _CUSTOMARY_NAMES:
        paths = [pattern.format(name) for name in names for pattern in _FILE_PATTERNS]
        lines = [f"--group {name}" for name in names if name in known]
        lines += [f".[{name}]" for name in names if name in extras_offered]
        lines += [f"-r {path}" for path in paths if (project.root / path).is_file()]
        if lines:
            break
    lines += [f"--group {name}" for name in groups.defaults(project)]
    return list(dict.fromkeys(lines))


def included(line: str) -> tuple[bool, str] | None:
    """For a `-r` or `-c` line: whether it is for constraints, and the file that it names."""
    found = _INCLUDE.fullmatch(_COMMENT.sub("", line).strip())
    return ("-c" in found[1], found[2].strip("\"'")) if found else None


def _add(
    found: TestRequirements,
    into: list[str],
    lines: Iterable[str],
    project: Project,
    folder: Path,
    depth: int,
) -> None:
    """Flattens includes, so that a change in any of them is a change of the resolver's input."""
    for line in filter(None, (_COMMENT.sub("", line).strip() for line in lines)):
        if line.startswith("--group "):
            name: str = canonicalize_name(line.split()[1])
            of_poetry = groups.of_poetry(project, name)
            found.groups.append(name)
            if name in groups.standard(project):
                found.groups_for_uv.append(name)
            found.in_groups += groups.lines(project, name)
            _add(found, into, of_poetry, project, folder, depth)
        elif local := _LOCAL.fullmatch(line):
            path = (project.root / unquote(local[1].strip())).resolve()
            if not path.exists():
                raise ProjectError(f"the tests require {line}, and there is no {path}")
            extras = re.findall(r"[\w.-]+", local[2] or "")
            built_here = {(project.root / w.path).resolve() for w in project.wheel_sources}
            if path == project.root or path in built_here:
                found.extras.update(map(canonicalize_name, extras))
            else:
                into.append(path.as_uri() + (f"[{local[2]}]" if extras else ""))
        elif links := _LINKS.fullmatch(line):
            into.append(f"--find-links {(folder / links[1]).resolve().as_uri()}")
        elif (include := included(line)) and "://" not in line:
            is_constraints, name = include
            path = folder / name
            if depth >= _DEEPEST_INCLUDE:
                raise ProjectError(f"{path}: requirement files include each other in a circle")
            text = files.read_text(path, ProjectError).replace("\\\n", " ")
            target = found.constraints if is_constraints else into
            _add(found, target, text.splitlines(), project, path.parent, depth + 1)
        else:
            # One file's hashes would make the installer demand them of every other package.
            into.append(re.sub(r"\s+--hash[=\s]\S+", "", line))
