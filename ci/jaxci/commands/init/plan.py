"""Reads a project, and decides what `init` writes."""

from dataclasses import dataclass, field
from pathlib import Path

from jaxci.cell.sources import git
from jaxci.cell.venvs import lock_files, uv_project
from jaxci.commands.matrix import checkout
from jaxci.config import Project
from jaxci.config.projects import discovery, editing, requirements
from jaxci.system import ProjectError, Runner, console, files, tables
from jaxci.system.tables import Table
from . import carried, groups, present, workflow
from .present import Present


@dataclass
class InitPlan:
    choices: dict[str, str]
    """What was found or chosen, by topic."""
    additions: dict[Path, bytes] = field(default_factory=dict)
    """What is added to the end of each file. A workflow is always a new one."""
    left: list[str] = field(default_factory=list)
    """What the present workflows do, and the new one does not."""
    warning: str = ""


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
    folder, workflows = home.relative_to(top), workflow.read_all(top)
    existing = workflow.existing(workflows, folder)
    found = Present() if existing else present.read(workflows, project, folder, runner)
    plan = InitPlan(_found(project, lock), left=list(found.left))
    if found.files:
        plan.choices["read"] = ", ".join(found.files)
    if project.config.matrix:
        plan.choices["matrix"] = "the one that the project has; `nox -s matrix` prints it"
        if found.work:
            plan.left.append("the jobs' commands, since the project has a matrix already")
    else:
        _add_matrix(plan, project, found, lock)
    if existing:
        plan.choices["workflow"] = f"{existing} already runs jaxci"
        return plan
    name = workflow.name_for(folder)
    path = top / workflow.PATH / f"{name}.yml"
    if path.exists() or path.is_symlink():
        hint = "Rename it, and run this again."
        raise ProjectError(f"{console.short_path(path)} exists, and is another workflow", hint=hint)
    origin = workflow.Origin(jaxci) if jaxci else workflow.own_origin(runner)
    branch = workflow.default_branch(top, runner)
    plan.additions[path] = workflow.text(origin.spelling, branch, folder, found).encode()
    if dropped := workflow.dropped_inputs(found.coverage_step):
        plan.left.append(f"the coverage upload's {', '.join(dropped)}")
    plan.choices |= _of_workflow(found) | {"required check": workflow.check_of(name)}
    plan.warning = _warning(origin)
    return plan


def _add_matrix(plan: InitPlan, project: Project, found: Present, lock: Path | None) -> None:
    pythons = groups.pythons_that_can_pass(project, lock)
    if lacking := [name for name in project.pythons if name not in pythons]:
        plan.choices["Pythons"] += f"; the locked jaxlib has no wheel for {', '.join(lacking)}"
    has_table = bool(tables.at(project.pyproject, "tool", "jaxci"))
    taken = carried.of_work(found.work, project, pythons, has_table=has_table)
    chosen = groups.choose(project, pythons, taken.groups, has_lock=bool(lock))
    added: dict[str, Table] = {"tool.jaxci": taken.usual} if taken.usual else {}
    added |= {f"tool.jaxci.suite.{name}": table for name, table in taken.suites.items()}
    added |= {f"tool.jaxci.matrix.group.{name}": table for name, table in chosen.items()}
    path = project.home / "pyproject.toml"
    plan.additions[path] = editing.appended(path, groups.as_toml(added))
    plan.left += taken.left
    if requires := taken.usual.get("test-requires"):
        plan.choices["test requirements"] = ", ".join(requires)
    if taken.suites:
        plan.choices["suites"] = ", ".join(taken.suites)
    presubmit = (
        "the jobs that were carried over" if found.work else "the oldest and the newest Python"
    )
    nightly = "also every Python, and the oldest, the newest and the nightly JAX"
    if "accelerators" in chosen:
        nightly += f"; `check` for {', '.join(chosen['accelerators']['backend'])}"
    plan.choices |= {"pull requests": presubmit, "nightly": nightly}


def _of_workflow(found: Present) -> dict[str, str]:
    parts = [f"the variable {name}" for name in found.variables]
    if found.has_lfs:
        parts.append("Git LFS")
    if found.coverage_step:
        parts.append("the coverage upload")
    return {"the workflow keeps": ", ".join(parts)} if parts else {}


def _warning(origin: workflow.Origin) -> str:
    if origin.spelling == workflow.UNKNOWN:
        return (
            "this jaxci did not come from GitHub, so the workflow cannot run yet. Push jaxci "
            "there, and replace OWNER and COMMIT in it."
        )
    if not origin.is_pushed:
        return f"{origin.spelling} is not pushed, so the workflow cannot run until it is."
    return ""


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
