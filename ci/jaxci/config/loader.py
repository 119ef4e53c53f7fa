"""Loads a project and its settings. Each can change the other, so they are loaded together."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxci.system import console
from jaxci.system.redaction import redact
from .projects import discovery
from .projects.project import Project
from .settings import declared, values
from .settings.envfile import Assignment
from .settings.values import Settings


def project_dir(default: Path, environ: Mapping[str, str] | None = None) -> Path:
    """The project's folder, as far as can be told without evaluating an env file."""
    return values.project_dir(Path.cwd(), os.environ if environ is None else environ) or default


def load(
    default: Path,
    env_files: Sequence[str],
    flags: Mapping[str, Assignment] | None = None,
    environ: Mapping[str, str] | None = None,
) -> tuple[Project, Settings]:
    """The project in the folder `default`, or the one that JAXCI_PROJECT_DIR names."""
    first = project_dir(default, environ)

    def read(home: Path, suite: str = "") -> tuple[Project, Settings]:
        project = discovery.load(home).with_suite(suite)
        for variables in project.config.variable_tables():
            redact.add_environment(variables)
        return project, values.load(
            home=home,
            start=Path.cwd(),
            environ=os.environ if environ is None else environ,
            configured=project.settings,
            env_flags=env_files,
            also_search=first,
            flags=flags,
        )

    project, settings = read(first)
    named = settings.values[declared.PROJECT_DIR.name]
    if Path(named.value) != project.home or settings[declared.SUITE]:
        project, settings = read(Path(named.value), settings[declared.SUITE])
        settings = settings.with_value(declared.PROJECT_DIR, str(project.home), named.origin)
    for warning in settings.warnings:
        console.warn(warning)
    return project, settings
