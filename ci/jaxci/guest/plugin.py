"""The pytest plugin that jaxci loads with `-p`. Each of its jobs is a plugin of its own.

Without a plan it does nothing, so that the command in a record can be run by hand.
"""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from . import ONLY_OPTION, PLAN_VARIABLE, imports, isolation
from .compiling import CompilationCache
from .events import Events
from .frames import RoomForFrames
from .options import Options, yield_workers
from .origins import Origins
from .reporting import Reporting
from .scheduling import Scheduling
from .selection import Selection
from .targets import TargetFixture
from .watching import BackendWatch

_PLAN: dict[str, Any] = {}
# At import, which is before any conftest: by then, JAX may have looked for its devices.
if PLAN_VARIABLE in os.environ:
    _PLAN = json.loads(Path(os.environ[PLAN_VARIABLE]).read_bytes())
    _EVENTS = Events(Path(_PLAN["folder"]))
    isolation.begin(_PLAN, _EVENTS)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(ONLY_OPTION, metavar="FILE", help="run only the ids in this JSON list")


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, Any, None]:
    """A wrapper, so as to come before every plugin that acts this early."""
    if not _PLAN:
        yield
        return
    if yield_workers(_PLAN, early_config, parser, args):
        _EVENTS.send("yielded")
    if not early_config.pluginmanager.has_plugin("cacheprovider"):
        # jaxci sets it, and --strict-config would refuse an unknown one.
        parser.addini("cache_dir", "unused")
    guard = imports.install()
    if guard is None:
        raise pytest.UsageError("jaxci's import guard is not active in this Python")
    selection = Selection(_PLAN, _EVENTS)
    reporting = Reporting(_EVENTS, selection, retries=_PLAN["retries"])
    for plugin in (
        selection,
        reporting,
        Origins(guard, _EVENTS, early_config),
        BackendWatch(_PLAN["expected"], _EVENTS),
        isolation.Supervision(_EVENTS),
        CompilationCache(_PLAN["compiled"], _EVENTS),
        Scheduling(_PLAN, early_config),
        RoomForFrames(),
        Options(_PLAN, _EVENTS, early_config),
    ):
        early_config.pluginmanager.register(plugin, f"jaxci-{type(plugin).__name__}")
    # Projects ask for this name, to tell whether the fixture is there.
    early_config.pluginmanager.register(
        TargetFixture(_PLAN["target"], _PLAN["expected"]["platform"]), "jaxci"
    )
    outcome = yield
    if outcome.excinfo:
        reporting.failed_to_start(outcome.excinfo[1])
