"""Reads what the project's present workflows run, and lists what cannot be told from them."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jaxci.config import Project
from jaxci.system import Runner, tables
from jaxci.system.redaction import is_secret
from . import commands, expressions, scripts
from .commands import NotInstalled
from .jobs import Job, Work
from .scripts import Call, Unreadable

_PYTHON_ACTIONS = ("actions/setup-python", "astral-sh/setup-uv")
_NEEDLESS_ACTIONS = ("actions/cache", "snok/install-poetry", "abatilo/actions-poetry")
COVERAGE_ACTIONS = {"codecov/codecov-action": "files", "coverallsapp/github-action": "file"}
"""Each with its input for the report."""
_SYSTEMS: dict[str, dict[str, object]] = {
    r"ubuntu-[\w.]+": {},
    r"ubuntu-[\w.]+-arm": {"arch": "arm64"},
    r"macos-(latest|1[4-9]|[2-9]\d)": {"os": "macos"},
}
_OF_INSTALLERS = re.compile(r"(UV_(?!PYTHON$)|PIP_|POETRY_).*|HOME|PATH|PYTHONPATH|VIRTUAL_ENV")
_UNREAD_KEYS = ("uses", "container", "services", "if", "environment")
_MAY_PREPARE = re.compile(r"(python[\d.]*|bash|sh|make) ")
_OF_THE_RUN = re.compile(r"\$\{\{\s*(secrets|vars|github)\.[\w.]+\s*\}\}")


@dataclass
class Present:
    files: list[str] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    """Those whose values only a run has, such as secrets."""
    has_lfs: bool = False
    coverage_step: dict[str, Any] = field(default_factory=dict)
    left: dict[str, None] = field(default_factory=dict)
    """What was not carried over, in order."""


def read(workflows: Mapping[str, Any], project: Project, folder: Path, runner: Runner) -> Present:
    """`workflows` are by file name, and `folder` is the project's within the repository."""
    reader = _Reader(project, folder, runner)
    for name, workflow in workflows.items():
        with reader.listing(name):
            if workflow is None:
                raise Unreadable("it is not valid YAML")
            if _tests_changes(workflow):
                reader.read_workflow(name, workflow)
    return reader.found


def _steps(job: Any) -> list[dict[str, Any]]:
    return [step for step in job.get("steps", ()) if isinstance(step, dict)]


def _events(workflow: Any) -> Any:
    events = workflow.get("on", ())
    return [events] if isinstance(events, str) else events


def _is_for_pull_requests(workflow: Any) -> bool:
    return any(event in _events(workflow) for event in ("pull_request", "workflow_call"))


def _tests_changes(workflow: Any) -> bool:
    """Raises for one that is not read, and that a reader of the list would miss."""
    jobs = tables.at(workflow, "jobs").values()
    text = "\n".join(str(step.get("run", "")) for job in jobs for step in _steps(job))
    text += "\n".join(str(job.get("uses", "")) for job in jobs)
    runs_tests = bool(commands.RUNS_TESTS.search(text))
    if _is_for_pull_requests(workflow):
        if not runs_tests:
            raise Unreadable("none of its commands seems to run tests")
        return True
    events = _events(workflow)
    push = tables.at(events, "push") if isinstance(events, dict) else {}
    is_for_branches = "push" in events and ("tags" not in push or "branches" in push)
    if runs_tests and not (is_for_branches or "schedule" in events):
        raise Unreadable("it runs for no pull request, branch or schedule")
    return runs_tests


def _may_fail(job: Any, context: Any) -> bool:
    stated = expressions.filled(job.get("continue-on-error", ""), context)
    return expressions.holds(stated, context) if "${{" in stated else stated == "true"


class _Reader:
    def __init__(self, project: Project, folder: Path, runner: Runner) -> None:
        self.found = Present()
        self._project, self._folder, self._runner = project, folder, runner
        self._calls = functools.cache(self._trace)
        self._takes_commands = False
        """Those that no pull request runs today may deploy something."""

    @contextmanager
    def listing(self, place: str) -> Iterator[None]:
        try:
            yield
        except Unreadable as reason:
            self.found.left[f"{place}: {reason}"] = None
        except (AttributeError, TypeError):
            self.found.left[f"{place}: it is not laid out as GitHub documents"] = None

    def read_workflow(self, file: str, workflow: Any) -> None:
        self._takes_commands = _is_for_pull_requests(workflow)
        for name, job in tables.at(workflow, "jobs").items():
            defaults = tables.overlay(tables.at(workflow, "defaults"), tables.at(job, "defaults"))
            steps = [{**tables.at(defaults, "run"), **step} for step in _steps(job)]
            if self._folder.parts and str(self._folder) not in str(steps):
                continue
            if file not in self.found.files:
                self.found.files.append(file)
            place = f"{file}, job {name}"
            with self.listing(place):
                if keys := [key for key in _UNREAD_KEYS if key in job]:
                    raise Unreadable(f"it has `{keys[0]}`")
                env = {**tables.at(workflow, "env"), **tables.at(job, "env")}
                for matrix in expressions.combinations(job.get("strategy", {}).get("matrix", {})):
                    with self.listing(place):
                        self._read_job(place, job, steps, {"matrix": matrix, "env": env})

    def _is_in_project(self, step: Mapping[str, Any]) -> bool:
        return "run" in step and Path(step.get("working-directory", ".")) == self._folder

    def _read_job(self, place: str, stated: Any, steps: list[Any], context: Any) -> None:
        runner = expressions.filled(stated.get("runs-on", ""), context)
        systems = (keys for label, keys in _SYSTEMS.items() if re.fullmatch(label, runner.lower()))
        if (keys := next(systems, None)) is None:
            raise Unreadable(
                f"jaxci cannot tell what the runner {runner} is, or does not run there"
            )
        job = Job(keys | ({"blocking": False} if _may_fail(stated, context) else {}))
        for step in steps:
            title = step.get("name") or step.get("uses") or str(step.get("run", "")).strip()
            title = title.partition("\n")[0].partition("@")[0]
            with self.listing(f"{place}, step “{title}”"):
                self._read_step(job, title, step, context)
        if job.lacks_packages:
            values = ", ".join(v for k, v in context["matrix"].items() if "python" not in k)
            raise Unreadable(f"it would lack those packages{f' (with {values})' if values else ''}")
        for work, later in itertools.combinations(job.work, 2):
            if later.pytest is not None and any(map(_MAY_PREPARE.match, work.lines)):
                reason = "it has a job of its own now, so pytest gets no file that it makes"
                self.found.left[f"{place}, step “{work.name}”: {reason}"] = None
        if job.work and "timeout-minutes" in stated:
            self.found.left[f"{place}: its time limit, since a cold cache needs longer"] = None
        self.found.work += job.work

    def _read_step(self, job: Job, title: str, step: Any, context: Any) -> None:
        action, given = str(step.get("uses", "")).partition("@")[0], tables.at(step, "with")
        # The first two hold for every job alike, so their conditions do not matter.
        if action in COVERAGE_ACTIONS:
            self.found.coverage_step = step
        elif str(step.get("run")).strip() in ("git lfs pull", "git lfs install && git lfs pull"):
            self.found.has_lfs = True
        elif action.startswith(_NEEDLESS_ACTIONS) or not expressions.holds(
            step.get("if", ""), context
        ):
            pass
        elif action == "actions/checkout" and "repository" not in given:
            self.found.has_lfs |= given.get("lfs") == "true"
        elif action in _PYTHON_ACTIONS:
            stated = given.get("python-version") or given.get("python-version-file") or job.python
            job.python = expressions.filled(stated, context)
        elif action:
            raise Unreadable("it is an action")
        elif step.get("continue-on-error") == "true":
            raise Unreadable("it may fail")
        elif not self._is_in_project(step) or not step.get("shell", "bash").startswith("bash"):
            raise Unreadable("it runs in another folder or another shell")
        else:
            self._read_script(job, title, step, context)

    def _read_script(self, job: Job, title: str, step: Any, context: Any) -> None:
        stated = {**context["env"], **tables.at(step, "env")}
        env = {name: expressions.filled(value, context) for name, value in stated.items()}
        known = {k: v for k, v in env.items() if "${{" not in v and not is_secret(k, v)}
        script = expressions.filled(step["run"], {**context, "env": known})
        try:
            calls = self._calls(script, tuple(known.items()))
        except Unreadable:
            job.lacks_packages |= bool(re.search(r"(pip3?|poetry) install|uv sync", script))
            raise
        if not calls and re.search(r"\bthen\b|&&", script) and "matrix." not in step["run"]:
            raise Unreadable("its condition does not hold here")
        try:
            meanings = [commands.meaning_of(call.argv, self._project) for call in calls]
        except NotInstalled:
            job.lacks_packages = True
            raise
        if not self._takes_commands and any(m.command and not m.is_setup for m in meanings):
            raise Unreadable("it is not pytest, and no pull request runs it")
        first = len(job.work)
        for call, meaning in zip(calls, meanings, strict=True):
            job.follow(title, script, meaning, self._plain(call.env))
        job.join_commands(first)
        if job.work[first:]:
            self._keep_variables({name: env[name] for name in sorted(env.keys() - known.keys())})

    def _keep_variables(self, env: Mapping[str, str]) -> None:
        for name, value in env.items():
            if not _OF_THE_RUN.fullmatch(value):
                reason = "it is a secret, or its value is made during the run"
            elif self.found.variables.setdefault(name, value) != value:
                reason = "it has several values, and every job gets the first"
            else:
                continue
            self.found.left[f"the variable {name}: {reason}"] = None

    def _plain(self, env: Mapping[str, str]) -> dict[str, str]:
        kept = dict(env)
        for name, value in sorted(env.items()):
            if _OF_INSTALLERS.fullmatch(name) or is_secret(name, value):
                self.found.left[f"the variable {name}: it is for installing, or a secret"] = None
                del kept[name]
        return kept

    def _trace(self, script: str, env: tuple[tuple[str, str], ...]) -> list[Call]:
        return scripts.calls_of(script, dict(env), self._project.root, self._runner)
