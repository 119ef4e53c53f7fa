"""Tells what kind of project a folder holds, and loads its configuration."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from jaxci.config.settings import declared, kinds
from jaxci.config.settings.envfile import Assignment
from jaxci.system import ProjectError, bundled, did_you_mean, files, tables
from jaxci.system.tables import Table
from . import profiles
from .project import NO_SUITE, Project, ProjectConfig, Suite, is_virtual, static_name

DEFAULT_PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.14t", "3.15")
# Offered only to a project that says that it supports it.
_OLDER_PYTHONS = ("3.10",)
_PROJECT_FILES = ("pyproject.toml", "setup.py", "jax_rocm_plugin/build/build.py")
_WHERE = "[tool.jaxci] "
_NOT_KEYS = (declared.PROJECT_DIR, declared.SUITE)
_SETTINGS = {s.key: s for s in declared.SETTINGS.values() if s not in _NOT_KEYS}


def load(home: Path) -> Project:
    if not home.is_dir():
        raise ProjectError(
            f"the project folder {home} does not exist", hint="Check JAXCI_PROJECT_DIR."
        )
    pyproject = read_pyproject(home)
    table = pyproject.get("tool", {}).get("jaxci", {})
    if not isinstance(table, dict):
        raise ProjectError(f"{home / 'pyproject.toml'}: tool.jaxci must be a table")
    profile = _profile_of(home, pyproject)
    table = profile.over(table)
    if is_virtual(pyproject):
        table = {"wheels": [], **table}
    settings, config = _configure(table)
    pythons = config.pythons or DEFAULT_PYTHONS
    root = home
    if profile.uses_bundled_suite:
        root = bundled.BUILD / "example"
        pyproject = read_pyproject(root)
    elif not config.pythons and (bound := _python_bound(root, pyproject)):
        pythons = _supported(bound)
    return Project(
        profile,
        home,
        root,
        pyproject,
        config,
        settings,
        pythons=tuple(dict.fromkeys(pythons)),
        backends=tuple(dict.fromkeys(config.backends or config.known_backends)),
        suites={name: _suite(name, suite) for name, suite in config.suite.items()},
    )


def _profile_of(home: Path, pyproject: Table) -> profiles.Profile:
    if (home / "jax/version.py").is_file() and (home / "build/build.py").is_file():
        return profiles.JAX
    if (home / "jax_rocm_plugin/build/build.py").is_file():
        return profiles.ROCM_JAX
    is_library = holds_project(home) and static_name(pyproject) != "jaxci"
    return profiles.LIBRARY if is_library else profiles.BUNDLED


def holds_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _PROJECT_FILES)


def enclosing(start: Path) -> Path:
    """The nearest project at or above `start`, within its repository; or else `start` itself."""
    for folder in (start, *start.parents):
        if holds_project(folder) and not _only_configures_tools(folder):
            return folder
        if (folder / ".git").exists():
            break
    return start


def _only_configures_tools(folder: Path) -> bool:
    """As a `pyproject.toml` in `tests` or `docs` often does."""
    if any((folder / name).is_file() for name in (*_PROJECT_FILES[1:], "setup.cfg")):
        return False
    try:
        pyproject = read_pyproject(folder)
    except ProjectError:
        return False
    keys = {*pyproject, *pyproject.get("tool", {})}
    is_project = keys & {"project", "build-system", "poetry", "jaxci"} or is_virtual(pyproject)
    return not is_project


def states_pythons(project: Project) -> bool:
    """Whether the project limits its Pythons. If not, it may run on more than jaxci's defaults."""
    if project.profile.uses_bundled_suite:
        return False
    return bool(project.config.pythons or _python_bound(project.root, project.pyproject))


def read_pyproject(folder: Path) -> Table:
    path = folder / "pyproject.toml"
    pyproject = tables.read(path) if path.is_file() else {}
    for name in ("project", "tool", "build-system", "dependency-groups"):
        if not isinstance(pyproject.get(name, {}), dict):
            raise ProjectError(f"{path}: {name} must be a table")
    return pyproject


def _configure(table: Table) -> tuple[dict[str, Assignment], ProjectConfig]:
    """The settings in `[tool.jaxci]`, and its other keys."""
    settings, rest = _split(table, _WHERE)
    if isinstance(table.get("backends"), dict):
        raise ProjectError(
            f"{_WHERE}backends is a list of names",
            hint="A backend is declared or changed under [tool.jaxci.backend.NAME].",
        )
    if isinstance(table.get("suite"), str | list):
        raise ProjectError(
            f"{_WHERE}suite holds a table for each suite, as in [tool.jaxci.suite.NAME]",
            hint="Which ones CI runs is `suite` under [tool.jaxci.matrix].",
        )
    if isinstance(table.get("known-failure"), dict):
        hint = "Begin each with [[tool.jaxci.known-failure]], in double brackets."
        raise ProjectError(f"{_WHERE}known-failure is a list of entries", hint=hint)
    config = tables.convert(rest, ProjectConfig, "tool.jaxci", also_known=tuple(_SETTINGS))
    known = config.known_backends
    named = dict.fromkeys(config.backends or (), "backends")
    named |= {name: "known-failure" for entry in config.known_failure for name in entry.backends}
    for name, key in named.items():
        if name not in known:
            raise ProjectError(
                f"{_WHERE}{key} names {name}, which is no backend",
                hint=did_you_mean(name, known) or f"Declare it under [tool.jaxci.backend.{name}].",
            )
    return settings, config


def _suite(name: str, table: Table) -> tuple[Suite, dict[str, Assignment]]:
    where = f"tool.jaxci.suite.{name}"
    settings, rest = _split(table, f"[{where}] ")
    suite = tables.convert(rest, Suite, where, also_known=tuple(_SETTINGS))
    if name == NO_SUITE:
        raise ProjectError(
            f"a suite cannot be called {name}, which stands for the project's usual tests",
            hint="Put its keys under [tool.jaxci] itself.",
        )
    if "command" in rest and (not suite.command or rest.keys() & {"tests", "pytest-args"}):
        raise ProjectError(f"{where} needs either a `command`, or else `tests` and `pytest-args`")
    return suite, settings


def _split(table: Table, where: str) -> tuple[dict[str, Assignment], Table]:
    """A table's settings, and its other keys."""
    settings = {
        setting.name: Assignment(_as_text(value, setting.kind), f"pyproject.toml {where}{key}")
        for key, value in table.items()
        if (setting := _SETTINGS.get(key))
    }
    return settings, {key: value for key, value in table.items() if key not in _SETTINGS}


def _as_text(value: object, kind: object) -> str:
    if isinstance(value, list):
        words = map(str, value)
        return shlex.join(words) if kind is kinds.WORDS else ",".join(words)
    return str(int(value) if isinstance(value, bool) else value)


class _Bound(NamedTuple):
    text: str
    allows: Callable[[str], bool]


def _python_bound(root: Path, pyproject: Table) -> _Bound | None:
    if text := _requires_python(root, pyproject):
        try:
            return _Bound(text, SpecifierSet(text).contains)
        except InvalidSpecifier:
            hint = 'Write, for one, ">=3.11".'
            raise ProjectError(f"requires-python cannot be {text!r}", hint=hint) from None
    match pyproject.get("tool"):
        case {"poetry": {"dependencies": {"python": str(text)}}}:
            from poetry.core.constraints.version import Version, parse_constraint

            try:
                constraint = parse_constraint(text)
            except ValueError:
                raise ProjectError(f"Poetry's python cannot be {text!r}") from None
            return _Bound(text, lambda version: constraint.allows(Version.parse(version)))
    return None


def _requires_python(root: Path, pyproject: Table) -> str:
    if stated := pyproject.get("project", {}).get("requires-python"):
        return str(stated)
    # Listing sessions runs none of the project's code, so only a literal value is found.
    for path in (root / "setup.py", root / "setup.cfg"):
        text = files.read_text(path, ProjectError) if path.is_file() else ""
        pattern = r"^[^#\n]*python_requires\s*=\s*['\"]?([<>=!~][<>=!~\d.*, ]*\d\.?\*?)"
        if found := re.search(pattern, text, re.MULTILINE):
            return found[1]
    return ""


def _supported(bound: _Bound) -> list[str]:
    pythons = [
        python
        for python in (*_OLDER_PYTHONS, *DEFAULT_PYTHONS)
        if any(bound.allows(f"{python.rstrip('t')}.{patch}") for patch in range(30))
    ]
    if not pythons:
        raise ProjectError(
            f"requires-python is {bound.text}, which allows none of jaxci's default Pythons",
            hint="List the versions to test under [tool.jaxci] pythons.",
        )
    return pythons
