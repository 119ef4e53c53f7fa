"""The groups of the matrix that `init` adds to `pyproject.toml`."""

import json
import tomllib
from pathlib import Path

from jaxci.commands.matrix import checkout, default_groups
from jaxci.config import Project
from jaxci.system import ProjectError, files
from jaxci.system.tables import Table


def choose(project: Project, *, has_lock: bool, on_macos: bool) -> dict[str, Table]:
    backend = project.default_backend
    nightly = {"channel": "nightly"}
    base: Table = {} if backend == "cpu" else {"backend": backend}
    groups: dict[str, Table] = {backend: {"python": ["oldest", "newest"]}}
    if project.suites:
        groups["suites"] = base | {"python": "oldest", "suite": [*project.suites]}
    if on_macos and backend == "cpu":
        groups["macos"] = {"python": "newest", "os": "macos"}
    groups["oldest-jax"] = base | nightly | {"python": "oldest", "env-files": "oldest"}
    # Without a lock file, the first group has the newest JAX.
    if has_lock:
        groups["newest-jax"] = base | nightly | {"python": "newest", "resolution": "highest"}
    groups["nightly-jax"] = base | nightly | {"python": "newest", "env-files": "upstream"}
    if others := [name for name in project.backends if name != "cpu"]:
        python = default_groups.for_plugins(project)[0]
        groups["accelerators"] = nightly | {"job": "check", "backend": others, "python": python}
        if not checkout.is_pure(project):
            groups["accelerators"]["build"] = False
    return groups


def as_toml(groups: dict[str, Table]) -> str:
    lines = []
    for name, table in groups.items():
        lines.append(f"\n[tool.jaxci.matrix.group.{name}]\n")
        lines += [f"{key} = {json.dumps(value)}\n" for key, value in table.items()]
    return "".join(lines)


def appended(path: Path, addition: str) -> bytes:
    """What to append to the file, in its own line ends. Raises if it would no longer load."""
    before = files.read_text(path, ProjectError) if path.exists() else ""
    if not before:
        addition = addition.lstrip()
    elif not before.endswith("\n"):
        addition = f"\n{addition}"
    try:
        tomllib.loads(before + addition)
    except tomllib.TOMLDecodeError as error:
        raise ProjectError(
            f"{path} cannot take a table at its end: {error}",
            hint=f"Write [tool.jaxci] as a table of its own, or add this yourself:\n{addition}",
        ) from None
    content = path.read_bytes() if before else b""
    if b"\0" in content:
        raise ProjectError(f"{path} is in UTF-16", hint="Save it as UTF-8, as build tools need.")
    return addition.replace("\n", "\r\n" if b"\r\n" in content else "\n").encode()
