"""The pytest plugin that jaxci loads with `-p`. Each of its jobs is a plugin of its own.

Without a plan it does nothing, so that the command in a record can be run by hand.
"""

import json
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from . import ONLY_OPTION, PLAN_VARIABLE, imports, isolation, memory, targets
from .backend_watch import BackendWatch
from .compilation_cache import CompilationCache
from .coverage_report import CoverageReport
from .events import EventWriter
from .frames import LargeStackFrame
from .known_failures import KnownFailures
from .options import OptionOverrides, yield_workers
from .portability import PortabilityCheck
from .protocol import PytestPlan, SessionFacts
from .pytest_imports import ImportGuardPlugin
from .reporter import Reporter
from .scheduler import SchedulerPlugin
from .selection import Selection
from .setting_leaks import SettingLeaks

_PLAN: PytestPlan | None = None
# At import, which is before any conftest: by then, JAX may have looked for its devices.
if PLAN_VARIABLE in os.environ:
    _PLAN = PytestPlan(**json.loads(Path(os.environ[PLAN_VARIABLE]).read_bytes()))
    _EVENTS = EventWriter(Path(_PLAN.events))
    isolation.begin(_PLAN, _EVENTS)
    if _PLAN.file:
        from .one_file import OneFile

        _ONE_FILE = OneFile(_PLAN.file, _EVENTS.folder)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(ONLY_OPTION, metavar="FILE", help="run only the ids in this JSON list")


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None, Any, None]:
    """Registers jaxci's plugins. As a wrapper, it comes before any other that acts this early."""
    if not _PLAN:
        yield
        return
    if yield_workers(_PLAN, early_config, parser, args):
        _EVENTS.send(SessionFacts(yielded=True))
    if not early_config.pluginmanager.has_plugin("cacheprovider"):
        # jaxci sets it, and --strict-config would refuse an unknown one.
        parser.addini("cache_dir", "unused")
    guard = imports.install()
    if guard is None:
        raise pytest.UsageError("jaxci's import guard is not active in this Python")
    early_config.stash[targets.PLAN] = _PLAN
    if _PLAN.file:
        _ONE_FILE.before_overrides(early_config)
    selection = Selection(_PLAN, _EVENTS)
    known = KnownFailures(_PLAN, _EVENTS)
    reporting = Reporter(_EVENTS, selection, known, retries=_PLAN.retries)
    programs = CompilationCache(_PLAN.compilation_cache, _EVENTS)
    for plugin in (
        selection,
        known,
        reporting,
        ImportGuardPlugin(guard, _EVENTS, early_config),
        BackendWatch(_PLAN.expected, _EVENTS),
        isolation.WorkerSupervisor(_EVENTS),
        programs,
        SchedulerPlugin(_PLAN, early_config),
        LargeStackFrame(),
        CoverageReport(_EVENTS.folder),
        OptionOverrides(_PLAN, _EVENTS, early_config),
        *_observers(_PLAN, guard, programs),
    ):
        early_config.pluginmanager.register(plugin, f"jaxci-{type(plugin).__name__}")
    if _PLAN.file:
        early_config.pluginmanager.register(_ONE_FILE, "jaxci-OneFile")
    # Projects ask for this name, to tell whether the fixture is there.
    early_config.pluginmanager.register(targets, "jaxci")
    outcome = yield
    if outcome.excinfo:
        reporting.failed_to_start(outcome.excinfo[1])


def _observers(
    plan: PytestPlan, guard: imports.ImportGuard, programs: CompilationCache
) -> Iterator[object]:
    """They come last, so that their hooks are around those of the others."""
    leaks = SettingLeaks(guard, _EVENTS)
    yield leaks
    if plan.checks_portability:
        yield PortabilityCheck(guard, _EVENTS, plan.expected["platform"])
    if plan.memory and memory.is_measurable():
        yield memory.MemoryWatch(plan.memory, _EVENTS, leaks, programs.after_freeing)
