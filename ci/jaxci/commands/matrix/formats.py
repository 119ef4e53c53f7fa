"""The rows as JSON for GitHub, as a table, and as commands for a shell."""

import json
import shlex
from collections.abc import Sequence

import msgspec

from jaxci.config import declared
from jaxci.system import console
from .schema import STAGES, Row


def document(entries: Sequence[object]) -> str:
    return json.dumps({"include": msgspec.to_builtins(entries)})


def by_stage(rows: Sequence[Row]) -> dict[str, str]:
    """GitHub fails on a matrix without rows, and a workflow can skip a job for an empty output."""
    stages = {name: [row for row in rows if STAGES[row.job] == name] for name in STAGES.values()}
    return {name: document(part) if part else "" for name, part in stages.items()}


def table(rows: Sequence[Row]) -> str:
    runners = [row.runner if isinstance(row.runner, str) else ",".join(row.runner) for row in rows]
    name_width = max(len(row.name) for row in rows)
    runner_width = max(map(len, runners))
    return "\n".join(
        f"{row.name:<{name_width}}  {runner:<{runner_width}}  {' '.join(row.needs)}".rstrip()
        for row, runner in zip(rows, runners, strict=True)
    )


def shell(rows: Sequence[Row]) -> str:
    """Builds come first. Rows can share a session, so each has a folder of its own."""
    lines = []
    for row in rows:
        folder = f"{declared.ARTIFACTS_DIR.default}/{row.name}"
        settings = {**row.settings, declared.ARTIFACTS_DIR.name: folder}
        if row.job == "perf" and declared.IMAGE_LINKS.name in row.settings:
            link = row.settings[declared.IMAGE_LINKS.name].rpartition(",")[2]
            image = f"localhost/jaxci/{link}:final-{row.backend}-{row.arch}"
            settings[declared.PERF_IMAGE.name] = image
        words = [f"{name}={shlex.quote(value)}" for name, value in settings.items()]
        lines.append(" ".join([*words, console.as_typed(f"nox -s {row.session}")]))
    return "\n".join(lines)
