"""Reads a project, and decides what `init` writes."""

import re
from dataclasses import dataclass
from pathlib import Path

from jaxci.cell.sources import git
from jaxci.cell.venvs import lock_files, uv_project
from jaxci.commands.matrix import checkout
from jaxci.config import Project
from jaxci.config.projects import discovery, requirements
from jaxci.system import ProjectError, Runner, console, files, tables
from . import groups, workflow


@dataclass(frozen=True)
class InitPlan:
    choices: dict[str, str]
    """What was found or chosen, by topic."""
    additions: dict[Path, bytes]
    """What is added to the end of each file. A workflow is always a new one."""
    lacks_origin: bool = False


def make(project: Project, jaxci: str, runner: Runner) -> InitPlan:
    """`jaxci` is where the workflow finds it, if the user has said."""
    home = project.home
    top = files.repository_of(home) or home
    if not discovery.holds_project(home):
        hint = "Run it in the folder that has the pyproject.toml or setup.py."
        raise ProjectError(f"{home} holds no project", hint=hint)
    lock = lock_files.find(uv_project.find(project.root, runner.environ))
    if lock and git.ask(runner, lock.parent, "check-ignore", lock.name):
        lock = None
    choices = _found(project, lock)
    additions = {}
    if project.config.matrix:
        choices["matrix"] = "the one that the project has; `nox -s matrix` prints it"
    else:
        on_macos = any(re.search(r"(?i)\bmacos-", text) for text in workflow.texts(top).values())
        chosen = groups.choose(project, has_lock=bool(lock), on_macos=on_macos)
        path = home / "pyproject.toml"
        additions[path] = groups.appended(path, groups.as_toml(chosen))
        choices |= _in_words(chosen)
    folder = home.relative_to(top)
    if present := workflow.existing(top, folder):
        choices["workflow"] = f"{console.short_path(present)} already runs jaxci"
        return InitPlan(choices, additions)
    name = re.sub(r"[^\w.-]+", "-", "-".join(["jaxci", *folder.parts]))
    path = top / workflow.PATH / f"{name}.yml"
    if path.exists() or path.is_symlink():
        hint = "Rename it, and run this again."
        raise ProjectError(f"{console.short_path(path)} exists, and is another workflow", hint=hint)
    jaxci = jaxci or workflow.own_origin(runner)
    additions[path] = workflow.text(
        name, jaxci, workflow.default_branch(top, runner), folder
    ).encode()
    return InitPlan(choices, additions, lacks_origin=jaxci == workflow.UNKNOWN)


def _in_words(chosen: dict[str, tables.Table]) -> dict[str, str]:
    presubmit = "the oldest and the newest Python"
    if "suites" in chosen:
        presubmit += "; each suite"
    if "macos" in chosen:
        presubmit += "; macOS, as you have now"
    nightly = "also the oldest, the newest and the nightly JAX"
    if "accelerators" in chosen:
        nightly += f"; `check` for {', '.join(chosen['accelerators']['backend'])}"
    return {"pull requests": presubmit, "nightly": nightly}


def _found(project: Project, lock: Path | None) -> dict[str, str]:
    stated = project.config.test_requires
    if stated is None:
        extras = tables.at(project.pyproject, "project", "optional-dependencies")
        stated = requirements.customary(project, extras)
    needs = {
        "the full history, for the version": checkout.needs_history(project),
        "the submodules": checkout.needs_submodules(project),
    }
    found = {
        "project": project.name,
        "Pythons": ", ".join(project.pythons),
        "test requirements": ", ".join(stated) or "none found; `test-requires` can name some",
        "versions": f"those of {lock.name}" if lock else "the newest",
        "builds get": "; ".join(text for text, is_needed in needs.items() if is_needed),
    }
    return {topic: text for topic, text in found.items() if text}
