"""Finds the project and its settings, each of which can have a say in the other."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import nox

from jaxci.projects import discovery
from jaxci.projects.model import Project
from jaxci.settings import declared, values
from jaxci.settings.envfile import Assignment
from jaxci.settings.values import Settings
from jaxci.system import console
from jaxci.system.redaction import redact
from jaxci.testing import arguments


@dataclass(frozen=True)
class Place:
    start: Path
    """Where the user is. Paths on the command line and in the environment start here."""
    default_home: Path

    @property
    def home(self) -> Path:
        """The project, as far as can be told without evaluating an env file."""
        return values.project_dir(self.start, os.environ) or self.default_home


def load(
    place: Place, env_flags: Sequence[str], flags: Mapping[str, Assignment] | None = None
) -> tuple[Project, Settings]:
    def read(home: Path) -> tuple[Project, Settings]:
        project = discovery.load(home)
        for variables in project.config.variable_tables():
            redact.add_environment(variables)
        return project, values.load(
            home=home,
            start=place.start,
            environ=os.environ,
            configured=project.settings,
            env_flags=env_flags,
            also_search=place.home,
            flags=flags,
        )

    project, settings = read(place.home)
    named = settings.values[declared.PROJECT_DIR.name]
    if Path(named.value) != project.home:
        project, settings = read(Path(named.value))
        fixed = {declared.PROJECT_DIR.name: Assignment(str(project.home), named.origin)}
        settings = replace(settings, values={**settings.values, **fixed})
    for warning in settings.warnings:
        console.warn(warning)
    return project, settings


def in_subfolder(
    place: Place, project: Project, settings: Settings, pytest_args: Sequence[str]
) -> Settings:
    """Has pytest run where the user is, if that is below the project that was found from there.

    With no path given and no test file in that folder, the whole project is meant.
    """
    start = place.start.resolve()
    is_named = settings.is_set(declared.PROJECT_DIR) or settings.is_set(declared.TEST_DIR)
    if is_named or project.root not in start.parents or project.root != project.home:
        return settings
    parsed = arguments.parse(pytest_args)
    has_paths = parsed.paths or any(map(os.path.lexists, parsed.doubtful))
    if not has_paths and not any(any(start.rglob(name)) for name in ("test_*.py", "*_test.py")):
        return settings
    here = {declared.TEST_DIR.name: Assignment(str(start), "the current folder")}
    return replace(settings, values={**settings.values, **here})


def environment(session: nox.Session, settings: Settings) -> dict[str, str]:
    """For the session's commands. Nox's `--download-python never` holds for uv too."""
    never = session._runner.global_config.download_python == "never"
    return {**settings.environ, **({"UV_PYTHON_DOWNLOADS": "never"} if never else {})}
