"""Reads what the project's present workflows run, and lists what cannot be told from them."""

import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jaxci.config import Project
from jaxci.system import Runner, tables
from jaxci.system.redaction import is_secret
from . import commands, expressions, scripts
from .commands import Meaning, NotInstalled
from .scripts import Call, Unreadable

_RUNS_TESTS = re.compile(
    r"(?<![a-z])(py|unit)?test|\b[tn]ox\b|\b(task|poe|just|make) (ci|check|all)\b"
)
_PYTHON_ACTIONS = ("actions/setup-python", "astral-sh/setup-uv")
_NEEDLESS_ACTIONS = ("actions/cache", "snok/install-poetry", "abatilo/actions-poetry")
COVERAGE_ACTIONS = {"codecov/codecov-action": "files", "coverallsapp/github-action": "file"}
"""Each with its input for the report."""
_SYSTEMS = {
    r"ubuntu-[\w.]+": {},
    r"ubuntu-[\w.]+-arm": {"arch": "arm64"},
    r"macos-(latest|1[4-9]|[2-9]\d)": {"os": "macos"},
}
_OF_INSTALLERS = ("UV_", "PIP_", "POETRY_")
_OF_THE_RUN = re.compile(r"\$\{\{\s*(secrets|vars|github)\.[\w.]+\s*\}\}")


class Work(NamedTuple):
    """A pytest, or the commands of one step."""

    name: str
    pytest: tuple[str, ...] | None
    commands: tuple[tuple[str, ...], ...]
    requires: tuple[str, ...]
    env: tuple[tuple[str, str], ...]


@dataclass
class Job:
    """One job, for one combination of its matrix."""

    keys: dict[str, str]
    """Those of a group that would run it: its system, resolution and setup."""
    python: str = ""
    requires: list[str] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    lacks_packages: bool = False


@dataclass
class Present:
    files: list[str] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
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


def _tests_changes(workflow: Any) -> bool:
    events = workflow.get("on", ())
    events = [events] if isinstance(events, str) else events
    jobs = tables.at(workflow, "jobs").values()
    text = "\n".join(str(step.get("run", "")) for job in jobs for step in _steps(job))
    text += "\n".join(str(job.get("uses", "")) for job in jobs)
    if "pull_request" in events or "workflow_call" in events:
        if text.strip() and not _RUNS_TESTS.search(text):
            raise Unreadable("none of its commands seems to run tests")
        return bool(text.strip())
    is_for_tags = isinstance(events, dict) and "tags" in tables.at(events, "push")
    return "pytest" in text and not is_for_tags and ("push" in events or "schedule" in events)


class _Reader:
    def __init__(self, project: Project, folder: Path, runner: Runner) -> None:
        self.found = Present()
        self._project, self._folder, self._runner = project, folder, runner
        self._calls = functools.cache(self._trace)

    @contextmanager
    def listing(self, place: str) -> Iterator[None]:
        try:
            yield
        except Unreadable as reason:
            self.found.left[f"{place}: {reason}"] = None
        except (AttributeError, TypeError):
            self.found.left[f"{place}: it is not laid out as GitHub documents"] = None

    def read_workflow(self, file: str, workflow: Any) -> None:
        for name, job in tables.at(workflow, "jobs").items():
            defaults = tables.overlay(tables.at(workflow, "defaults"), tables.at(job, "defaults"))
            steps = [{**tables.at(defaults, "run"), **step} for step in _steps(job)]
            if self._folder.parts and not any(map(self._is_in_project, steps)):
                continue
            if file not in self.found.files:
                self.found.files.append(file)
            place = f"{file}, job {name}"
            with self.listing(place):
                if keys := [key for key in ("uses", "container", "services", "if") if key in job]:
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
        job = Job(dict(keys))
        for step in steps:
            title = step.get("name") or step.get("uses") or str(step.get("run", "")).strip()
            title = title.partition("\n")[0].partition("@")[0]
            with self.listing(f"{place}, step “{title}”"):
                self._read_step(job, title, step, context)
        if job.lacks_packages:
            values = ", ".join(v for k, v in context["matrix"].items() if "python" not in k)
            raise Unreadable(f"it would lack those packages{f' (with {values})' if values else ''}")
        if job.work:
            self.found.jobs.append(job)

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
            job.python = expressions.filled(given.get("python-version", job.python), context)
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
        known = {name: value for name, value in env.items() if "${{" not in value}
        script = expressions.filled(step["run"], {**context, "env": known})
        try:
            calls = self._calls(script, tuple(known.items()))
        except Unreadable:
            job.lacks_packages |= bool(re.search(r"(pip3?|poetry) install|uv sync", script))
            raise
        meanings = []
        for call in calls:
            try:
                meanings.append((commands.meaning_of(call.argv, self._project), call.env))
            except Unreadable as reason:
                job.lacks_packages |= isinstance(reason, NotInstalled)
                raise
        earlier = len(job.work)
        for meaning, seen in meanings:
            self._add(job, title, meaning, seen, follows_a_command=len(job.work) > earlier)
        for name in sorted(env.keys() - known.keys()) if job.work[earlier:] else ():
            if _OF_THE_RUN.fullmatch(env[name]):
                self.found.variables[name] = env[name]
            else:
                self.found.left[f"the variable {name}: its value is made during the run"] = None

    def _add(
        self,
        job: Job,
        title: str,
        meaning: Meaning,
        env: dict[str, str],
        *,
        follows_a_command: bool,
    ) -> None:
        job.requires += [line for line in meaning.requires if line not in job.requires]
        job.python = meaning.python or env.get("UV_PYTHON") or job.python
        if meaning.resolution:
            job.keys["resolution"] = meaning.resolution
        if meaning.is_setup:
            earlier = job.keys.get("setup", "")
            job.keys["setup"] = f"{earlier}\n{scripts.as_line(meaning.command)}".strip()
        elif meaning.command or meaning.pytest is not None:
            is_pytest = meaning.pytest is not None
            done = [] if is_pytest else [tuple(meaning.command)]
            # Commands of one step can depend on each other.
            if follows_a_command and not is_pytest and job.work[-1].pytest is None:
                done = [*job.work.pop().commands, *done]
            args = None if meaning.pytest is None else tuple(meaning.pytest)
            job.work.append(Work(title, args, tuple(done), tuple(job.requires), self._plain(env)))

    def _plain(self, env: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
        kept = []
        for name, value in sorted(env.items()):
            if name != "UV_PYTHON" and (name.startswith(_OF_INSTALLERS) or is_secret(name, value)):
                self.found.left[f"the variable {name}: it is an installer's, or a secret"] = None
            elif name != "UV_PYTHON":
                kept.append((name, value))
        return tuple(kept)

    def _trace(self, script: str, env: tuple[tuple[str, str], ...]) -> list[Call]:
        return scripts.calls_of(script, dict(env), self._project.root, self._runner)
