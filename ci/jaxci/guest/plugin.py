"""The pytest plugin that jaxci loads with `-p`. Each of its jobs is a plugin of its own."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import ONLY_OPTION, PLAN_VARIABLE, imports, isolation
from .collecting import Indexer, QuietCollector
from .compiling import CompilationCache
from .dealing import Dealing
from .events import Events
from .frames import RoomForFrames
from .origins import Origins
from .reporting import Reporting
from .selection import Selection
from .targets import TargetFixture
from .watching import BackendWatch

# At import, which is before any conftest: by then, JAX may have looked for its devices.
_PLAN: dict[str, Any] = json.loads(Path(os.environ[PLAN_VARIABLE]).read_bytes())
_EVENTS = Events(Path(_PLAN["folder"]))
isolation.begin(_PLAN, _EVENTS)
_QUIET = QuietCollector() if "indexed" in _PLAN else None


def _shortcuts() -> list[object]:
    """A test that runs again gets none of them."""
    if _QUIET is None:
        return []
    dealing = Dealing(_PLAN["durations"], _PLAN["failed"])
    return [_QUIET, Indexer(_PLAN["indexed"], _EVENTS), dealing, RoomForFrames()]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(ONLY_OPTION, metavar="FILE", help="run only the ids in this JSON list")


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, args: list[str]
) -> Generator[None, Any, None]:
    """A wrapper, so as to come before every plugin that acts this early."""
    if not hasattr(early_config.known_args_namespace, "numprocesses"):
        # The project's own configuration has switched xdist off.
        args[:] = [arg for arg in args if not re.fullmatch(r"-n\d+|--max-worker-restart=\d+", arg)]
    elif _PLAN["workers"] and not any(re.match(r"--dist\b|-d$", arg) for arg in args):
        args.insert(0, "--dist=worksteal")
    finder = imports.install()
    if finder is None:
        raise pytest.UsageError("jaxci's import guard is not active in this Python")
    selection = Selection(_PLAN, _EVENTS)
    for plugin in (
        selection,
        Reporting(_EVENTS, selection),
        Origins(finder, _EVENTS, early_config),
        BackendWatch(_PLAN["expected"], _EVENTS),
        isolation.Supervision(_EVENTS),
        CompilationCache(_PLAN.get("compiled"), _EVENTS),
        *_shortcuts(),
    ):
        early_config.pluginmanager.register(plugin, f"jaxci-{type(plugin).__name__}")
    # Projects ask for this name, to tell whether the fixture is there.
    early_config.pluginmanager.register(
        TargetFixture(_PLAN["target"], _PLAN["expected"]["platform"]), "jaxci"
    )
    yield
