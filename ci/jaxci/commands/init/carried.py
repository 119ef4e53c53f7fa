"""Turns the present workflows' jobs into `[tool.jaxci]`: its usual tests, suites and groups."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.cell.testing import arguments
from jaxci.config import Project
from jaxci.config.projects import requirements
from jaxci.config.projects.project import NO_SUITE
from jaxci.system import files, tables
from jaxci.system.tables import Table
from .commands import RUNS_TESTS
from .jobs import GroupKeys, Work

_VERSION = re.compile(r"(3\.\d+)(?:\.[\dx]+)?(t?)(?:-dev)?")
_BOUND_ON_JAX = re.compile(r"jax(lib)?(\[.*\])? *[<=~]")
_LAUNCHERS = re.compile(r"python[\d.]*|-m|bash|sh|make|task")


@dataclass
class Carried:
    usual: Table = field(default_factory=dict)
    """The keys of `[tool.jaxci]` itself."""
    suites: dict[str, Table] = field(default_factory=dict)
    groups: list[Table] = field(default_factory=list)
    left: dict[str, None] = field(default_factory=dict)


def of_work(
    everything: Sequence[Work], project: Project, pythons: Collection[str], *, has_table: bool
) -> Carried:
    """`pythons` can pass. A project that `has_table` keeps its own, and gets suites instead."""
    found = Carried()
    everything = _with_pytest(everything)
    tests = [work for work in everything if work.pytest is not None]
    if tests and not has_table:
        found.usual = _usual(tests, project)
    names_packages = any(work.requires for work in tests)
    rows: dict[tuple[str, GroupKeys], list[str]] = {}
    for work in everything:
        python = _python_of(work, project)
        if python is None:
            found.left[f"Python {work.python}: jaxci cannot tell which, and took the oldest"] = None
        elif python not in (*pythons, "oldest", "newest"):
            reason = "the project or its locked jaxlib does not support it"
            found.left[f"Python {work.python}: {reason}"] = None
            continue
        is_minimal = names_packages and work.pytest is not None and not work.requires
        suite = _suite_for(work, found, project, is_minimal=is_minimal)
        rows.setdefault((suite, work.keys), []).append(python or "oldest")
    if all("command" in found.suites.get(suite, ()) for suite, _ in rows):
        rows[NO_SUITE, ()] = ["oldest", "newest"]
    found.groups = _groups(rows)
    return found


def _with_pytest(everything: Sequence[Work]) -> Sequence[Work]:
    """Where only a script runs the tests, plain pytest gets its Pythons and packages too."""
    if any(work.pytest is not None for work in everything):
        return everything
    running_tests = [work for work in everything if RUNS_TESTS.search(work.lines[0])]
    return [*(work._replace(pytest=(), lines=()) for work in running_tests), *everything]


def _python_of(work: Work, project: Project) -> str | None:
    """None if only the workflow's run can tell."""
    stated = work.python
    if stated == ".python-version":
        stated = files.read_or_empty(project.root / stated).strip() or stated
    if found := _VERSION.fullmatch(stated):
        return found[1] + found[2]
    return {"": "oldest", "3": "newest", "3.x": "newest"}.get(stated)


def _split(work: Work, project: Project) -> tuple[list[str], list[str]]:
    """Pytest's paths, and its other arguments."""
    args = list(work.pytest or ())
    parsed = arguments.parse(args)
    paths = [] if "pyargs" in parsed.options else list(parsed.paths)
    # The value of `--cov` can be a folder too.
    paths += [word for word in parsed.doubtful if re.search(r"test.*(\.py|/)|^tests?$", word)]
    paths = [path for path in paths if _exists(path, project.root)]
    return paths, arguments.without(args, paths)


def _exists(path: str, root: Path) -> bool:
    name = path.partition("::")[0].rstrip("/")
    return name == "." or (not name.startswith("/") and any(root.glob(name)))


def _usual(tests: Sequence[Work], project: Project) -> Table:
    """What all the pytests share, with the requirements that most of them have."""
    counts = Counter(work.requires for work in tests)
    commonest = max(counts, key=lambda lines: (bool(lines), counts[lines]))
    selections = [_split(work, project) for work in tests if work.requires == commonest]
    # The nightly tries other versions of JAX.
    requires = [line for line in commonest if not _BOUND_ON_JAX.match(line)]
    options = {tuple(_split(work, project)[1]) for work in tests}
    paths = [path for of_one, _ in selections for path in of_one]
    table = {
        "test-requires": requires if _differs(requires, _stated(project)) else None,
        "tests": list(dict.fromkeys(paths)) if all(of_one for of_one, _ in selections) else None,
        "pytest-args": list(options.pop()) if len(options) == 1 else None,
        "env": dict(sorted(set.intersection(*({*work.env} for work in tests)))),
    }
    return {key: value for key, value in table.items() if value}


def _stated(project: Project) -> list[str]:
    extras = tables.at(project.pyproject, "project", "optional-dependencies")
    stated = project.config.test_requires
    return requirements.customary(project, extras) if stated is None else stated


def _differs(requires: Sequence[str], usual: Iterable[str]) -> bool:
    """A job that has named no requirement leaves them to jaxci."""
    return bool(requires) and set(requires) != set(usual)


def _suite_for(work: Work, found: Carried, project: Project, *, is_minimal: bool) -> str:
    """The name of the suite that does the same, which it adds if there is none."""
    usual = found.usual
    table: Table = {"env": {k: v for k, v in work.env if usual.get("env", {}).get(k) != v}}
    if _differs(work.requires, usual.get("test-requires") or _stated(project)):
        table["test-requires"] = list(work.requires)
    if work.pytest is None:
        table["command"] = "\n".join(work.lines)
        words = [word for word in shlex.split(work.lines[0]) if not _LAUNCHERS.fullmatch(word)]
    else:
        paths, options = _split(work, project)
        if paths != usual.get("tests", []):
            table["tests"] = paths or ["."]
        if "pytest-args" not in usual:
            table["pytest-args"] = options
        words = table.get("tests") or [work.name]
    table = {key: value for key, value in table.items() if value}
    if is_minimal:
        table["test-requires"] = []
    if not table:
        return NO_SUITE
    if same := next((name for name, other in found.suites.items() if other == table), ""):
        return same
    name = _unused(words, {*found.suites, *project.suites, NO_SUITE})
    found.suites[name] = table
    return name


def _unused(words: Sequence[str], taken: Collection[str]) -> str:
    """Named after the first word, or else the first two."""
    stems = [re.sub(r"^test_|_test$", "", Path(word).stem) for word in words[:2]]
    stems = [re.sub(r"[^A-Za-z0-9_]+", "-", stem).strip("-_").lower() for stem in stems]
    first = "".join(stems[:1]) or "suite"
    numbered = (f"{first}-{number}" for number in range(2, len(taken) + 3))
    names = (first, "-".join(filter(None, stems)) or first, *numbered)
    return next(name for name in names if name not in taken)


def _groups(rows: dict[tuple[str, GroupKeys], list[str]]) -> list[Table]:
    """Suites that run in the same way share a group."""
    shared: dict[tuple[object, ...], Table] = {}
    for (suite, keys), named in rows.items():
        pythons = list(dict.fromkeys(named))
        group = shared.setdefault((keys, *pythons), {"python": pythons, "suite": [], **dict(keys)})
        group["suite"].append(suite)
    for group in shared.values():
        if group["suite"] == [NO_SUITE]:
            del group["suite"]
    return list(shared.values())
