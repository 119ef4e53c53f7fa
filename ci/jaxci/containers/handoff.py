"""What the jaxci on the host tells the one in the container, and how either knows where it is."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.settings import declared
from jaxci.settings.envfile import Assignment
from jaxci.settings.values import DEFAULT, Settings

MARKER = "_JAXCI_IN_CONTAINER"
VARIABLE = "_JAXCI_HANDOFF"
_LEFT_BY_ENGINES = (".dockerenv", "run/.containerenv")


@dataclass(frozen=True)
class Request:
    """A cell as it was asked for, without Nox."""

    job: str
    python: str
    backend: str
    args: list[str]
    """All that came after `--`."""
    install_only: bool = False
    verbose: bool = False


@dataclass(frozen=True)
class Handoff:
    request: Request
    pytest_args: list[str]
    """With the container's paths."""
    origins: dict[str, str]
    """Of the settings, and of the other variables that env files set."""
    container: dict[str, str]
    """For the record, which the host may not live to complete."""


def is_inside(settings: Settings, root: Path = Path("/")) -> bool:
    if settings.environ.get(MARKER):
        return True
    # A CI job's container that has been given an engine is meant to use it.
    pointed = any(settings.environ.get(name) for name in ("DOCKER_HOST", "CONTAINER_HOST"))
    if pointed or settings[declared.DOCKER_ENGINE]:
        return False
    return any(os.path.lexists(root / name) for name in _LEFT_BY_ENGINES)


def origins(settings: Settings) -> dict[str, str]:
    found = {**settings.values, **settings.exported}
    return {name: found[name].origin for name in found if found[name].origin != DEFAULT}


def with_origins(settings: Settings, known: Mapping[str, str]) -> Settings:
    """In the container, every value would otherwise seem to come from the environment."""
    restored = {
        name: Assignment(settings.environ[name], origin)
        for name, origin in known.items()
        if name in settings.environ and name not in settings.values
    }
    values = {
        name: replace(found, origin=known.get(name, found.origin))
        if found.origin != DEFAULT
        else found
        for name, found in settings.values.items()
    }
    return replace(settings, values=values, exported=restored)
