"""Reports what other platforms could not lower, in each program that the tests lower here."""

import functools
import sys
import traceback
from collections import defaultdict
from typing import Any

import pytest

from . import after_import
from .call_sites import CallSites
from .events import EventWriter
from .imports import ImportGuard
from .lowering_rules import Lookup
from .protocol import OF_A_TEST, PINNED, MissingRule, ProgramsChecked

_CALLBACK_FILES = ("/jax/_src/callback.py", "/jax/_src/debugging.py")


class PortabilityCheck:
    def __init__(self, guard: ImportGuard, events: EventWriter, platform: str) -> None:
        self._sites, self._events, self._platform = CallSites(guard), events, platform
        self._test = ""
        self._programs = 0
        self._sent: set[MissingRule] = set()
        after_import.of_jax(self._install)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        self._test = collector.nodeid.partition("::")[0]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._send_count()
        self._test = nodeid
        self._sent.clear()

    def pytest_sessionfinish(self) -> None:
        self._send_count()

    def _send_count(self) -> None:
        if self._programs:
            self._events.send(ProgramsChecked(self._programs))
            self._programs = 0

    def _install(self, jax: Any) -> None:
        try:
            mlir: Any = sys.modules["jax._src.interpreters.mlir"]
            lower = mlir.lower_jaxpr_to_module
            # Or JAX would take the wrapper for the user's code, in errors and in locations.
            for name in ("source_info_util", "traceback_util"):
                sys.modules[f"jax._src.{name}"].register_exclusion(__file__)
        except (KeyError, AttributeError) as error:
            self._give_up(error)
            return

        @functools.wraps(lower)
        def lower_and_check(*args: Any, **named: Any) -> Any:
            __tracebackhide__ = True
            lowered = lower(*args, **named)
            try:
                jaxpr = args[1] if args[1:] else named["jaxpr"]
                self._check(jax, mlir, jaxpr, named["platforms"])
            except Exception as error:
                self._give_up(error)
            return lowered

        mlir.lower_jaxpr_to_module = lower_and_check

    def _check(self, jax: Any, mlir: Any, jaxpr: Any, lowered_for: Any) -> None:
        for gap in Lookup(mlir, self._sites).gaps(jaxpr):
            frames = gap.frames + self._sites.of_stack()
            site = self._sites.site(frames)
            if site.is_of_a_test:
                of_lines = dict.fromkeys(gap.platforms, OF_A_TEST)
            else:
                of_lines = self._sites.excuses(frames, self._platform)
            of_program = gap.excuse or (PINNED if self._is_pinned(jax, lowered_for) else "")
            excused: dict[str, list[str]] = defaultdict(list)
            for name in sorted(gap.platforms):
                excused[of_lines.get(name, of_program)].append(name)
            for excuse, platforms in excused.items():
                found = MissingRule(gap.primitive, tuple(platforms), *site[:3], excuse, self._test)
                if found not in self._sent:
                    self._sent.add(found)
                    self._events.send(found)
        self._programs += 1

    def _is_pinned(self, jax: Any, lowered_for: Any) -> bool:
        if self._platform != "cpu":
            return list(lowered_for) == ["cpu"]
        if jax.config.jax_default_device is None:
            return False
        # JAX makes the CPU the default device for a callback. A conftest may choose any device.
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        return any(file.endswith(_CALLBACK_FILES) for file in files)

    def _give_up(self, error: Exception) -> None:
        self._events.send(ProgramsChecked(0, f"{type(error).__name__}: {error}"))
