"""`CellSpec`, which is all that is asked of a cell. docs/sessions.md describes it for users."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

import msgspec

from jaxci.config import Project, Settings, declared, loader
from jaxci.config.settings.envfile import Assignment
from jaxci.system import SettingsError, did_you_mean

JOBS = ("test", "check", "build", "bazel", "run")
VARIABLE = "_JAXCI_SPEC"
"""Carries a spec to a container or a Slurm node, as JSON."""


@dataclass(frozen=True, kw_only=True)
class CellSpec:
    """One job, for one Python and one backend, on one project."""

    job: str = "test"
    python: str = ""
    """A version such as 3.12 or 3.14t. Default: that of the `test` session."""
    backend: str = ""
    """Default: the one that this machine has."""
    project: Path = Path()
    """Its folder, unless JAXCI_PROJECT_DIR names another."""
    args: Sequence[str] = ()
    """For pytest, or for Bazel in a `bazel` job. In a `run` job, the command."""
    env_files: Sequence[str] = ()
    settings: Mapping[str, str] = field(default_factory=dict)
    """By their variables' names. Like flags, they win over the environment and the env files."""
    env: Mapping[str, str | None] = field(default_factory=dict)
    """Changes to this process's environment. None removes a variable."""
    dry_run: bool = False
    fresh: bool = False
    install_only: bool = False
    verbose: bool = False

    # Filled in by the command line and the executors, for the record.
    origins: Mapping[str, str] = field(default_factory=dict)
    """Where each setting was made, such as `--shard`."""
    host: Mapping[str, str] = field(default_factory=dict)
    """The Slurm node and job."""
    container: Mapping[str, str] | None = None
    """The container that has been started for the cell, and that it is now in."""

    def __post_init__(self) -> None:
        if self.job not in JOBS:
            raise SettingsError(f"there is no job {self.job}", hint=f"There are {', '.join(JOBS)}.")
        if not re.fullmatch(r"(3\.\d+t?)?", self.python):
            raise SettingsError(
                f"{self.python} is not a Python version such as 3.12 or 3.14t",
                hint="JAXCI_PYTHON names an interpreter by its path.",
            )
        if not re.fullmatch(r"\w*", self.backend):
            raise SettingsError(f"{self.backend} cannot be the name of a backend")
        if isinstance(self.args, str) or isinstance(self.env_files, str):
            raise SettingsError("a CellSpec takes `args` and `env_files` as lists, not as strings")
        for name in self.settings.keys() - declared.SETTINGS.keys():
            hint = did_you_mean(name, declared.SETTINGS)
            raise SettingsError(f"{name} is not a setting", hint=f"{hint} `env` takes any.".strip())

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=str)

    @classmethod
    def from_json(cls, text: str) -> Self:
        return msgspec.convert(json.loads(text), cls, dec_hook=lambda kind, value: kind(value))

    def with_settings(self, given: Mapping[str, Assignment]) -> Self:
        settings = {**self.settings, **{name: each.value for name, each in given.items()}}
        origins = {**self.origins, **{name: each.origin for name, each in given.items()}}
        return replace(self, settings=settings, origins=origins)

    @property
    def environ(self) -> dict[str, str]:
        """This process's environment, with the changes in `env`."""
        return {k: v for k, v in {**os.environ, **self.env}.items() if v is not None}

    def load(self) -> tuple[Project, Settings]:
        """Reads the project, and evaluates the env files on this machine."""
        flags = {
            name: Assignment(str(value), self.origins.get(name, "CellSpec"))
            for name, value in self.settings.items()
        }
        folder = Path(self.project).resolve()
        project, settings = loader.load(folder, self.env_files, flags, self.environ)
        if self.container:
            settings = settings.with_origins(self.origins)
        return project, settings
