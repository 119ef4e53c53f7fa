"""The groups of the matrix that `init` adds to `pyproject.toml`."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from jaxci.commands.matrix import checkout, default_groups
from jaxci.config import Project
from jaxci.system import files
from jaxci.system.tables import Table

_LONGEST_LINE = 100


def pythons_that_can_pass(project: Project, lock: Path | None) -> list[str]:
    """Every kind of lock file has the names of its wheels."""
    text = files.read_or_empty(lock) if lock else ""
    tags = re.findall(r"\bjaxlib-[\w.]+-cp3(\d+)-cp3\d+(t?)-", text)
    locked = {f"3.{minor}{suffix}" for minor, suffix in tags}
    return [python for python in project.pythons if python in locked] or list(project.pythons)


def choose(
    project: Project, pythons: Sequence[str], carried: Sequence[Table], *, has_lock: bool
) -> dict[str, Table]:
    """The first has the plain names. The `carried` ones are for pull requests too."""
    backend = project.default_backend
    # Many packages have no free-threaded wheel, and take minutes to fail to compile.
    ordinary = [python for python in pythons if not python.endswith("t")] or list(pythons)
    ends = {"oldest": ordinary[0], "newest": ordinary[-1]}
    base: Table = {} if backend == "cpu" else {"backend": backend}
    nightly = base | {"channel": "nightly"}
    groups: dict[str, Table] = {backend: {"channel": ["nightly", "release"], "python": ordinary}}
    for table in carried:
        named = list(dict.fromkeys(ends.get(python, python) for python in table["python"]))
        groups[_name_of(table, groups)] = base | table | {"python": named}
    if project.suites:
        groups["suites"] = base | {"python": ends["oldest"], "suite": [*project.suites]}
    resolutions = {table.get("resolution") for table in carried}
    if "oldest" not in resolutions:
        # Few projects' lower bounds are true until somebody has tested them.
        oldest = {"python": ends["oldest"], "resolution": "oldest", "blocking": False}
        groups["oldest-jax"] = nightly | oldest
    # Without a lock file, the first group has the newest JAX.
    if has_lock and "highest" not in resolutions:
        groups["newest-jax"] = nightly | {"python": ends["newest"], "resolution": "highest"}
    groups["nightly-jax"] = nightly | {"python": ends["newest"], "jax-from": "nightly"}
    if has_lock:
        groups["nightly-jax"]["resolution"] = "highest"
    if others := default_groups.checked_backends(project):
        python = next(
            (p for p in default_groups.for_plugins(project) if p in ordinary), ordinary[0]
        )
        groups["accelerators"] = nightly | {"job": "check", "backend": others, "python": python}
        if has_lock:
            # A locked JAX may be too old to compile without the device.
            groups["accelerators"]["resolution"] = "highest"
        if not checkout.is_pure(project):
            groups["accelerators"]["build"] = False
    return groups


def _name_of(table: Table, taken: dict[str, Table]) -> str:
    words = [table[key] for key in ("os", "arch", "resolution") if key in table]
    name = "-".join(words) or "tests"
    numbered = (f"{name}-{number}" for number in range(2, len(taken) + 3))
    return next(each for each in (name, *numbered) if each not in taken)


def as_toml(tables: dict[str, Table]) -> str:
    """`tables` are by their full names."""
    lines = []
    for name, table in tables.items():
        lines.append(f"\n[{name}]\n")
        for key, value in table.items():
            inner = value.items() if isinstance(value, dict) else ()
            lines += [f"{key}.{variable} = {_value(text)}\n" for variable, text in inner]
            if not inner:
                lines.append(f"{key} = {_value(value)}\n")
    return "".join(lines)


def _value(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) < _LONGEST_LINE else json.dumps(value, ensure_ascii=False, indent=2)
