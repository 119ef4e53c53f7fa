"""Which functions run, and which paths are asked about, from `sys.monitoring` (3.12 on).

Each event is switched off after its first few times, so the tests run at their usual speed.
"""

import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from types import CodeType
from typing import Any

# One of the two that Python sets aside for no kind of tool.
_TOOL = 4
_PROBES = (os.stat, os.lstat, os.access, os.readlink)
# Enough to learn of a few tests that call a function, for `watch` to try first.
_CALLS_NOTED = 32


class Calls:
    def __init__(self, is_tracked: Callable[[str], bool], probed: Callable[[Any], None]) -> None:
        self._is_tracked, self._probed = cache(is_tracked), probed
        self._callers: dict[int, tuple[CodeType, list[str]]] = {}
        self.is_on = False
        self.test = ""
        """The one that is running."""

    def install(self) -> None:
        monitoring: Any = getattr(sys, "monitoring", None)
        if monitoring is None or monitoring.get_tool(_TOOL):
            return
        disable = monitoring.DISABLE

        def on_start(code: CodeType, offset: int) -> object:
            return None if self.note(code) else disable

        def on_call(code: CodeType, offset: int, function: object, first: object) -> object:
            if not any(function is probe for probe in _PROBES):
                return disable
            self._probed(first)
            return None

        monitoring.use_tool_id(_TOOL, "jaxci")
        monitoring.register_callback(_TOOL, monitoring.events.PY_START, on_start)
        monitoring.register_callback(_TOOL, monitoring.events.CALL, on_call)
        monitoring.set_events(_TOOL, monitoring.events.PY_START | monitoring.events.CALL)
        self.is_on = True

    def note(self, code: CodeType) -> bool:
        """Counts `code` as run. Returns whether its later runs are of interest."""
        if not (code.co_flags & inspect.CO_OPTIMIZED and self._is_tracked(code.co_filename)):
            return False
        # By identity, since code in two files can be equal.
        _, tests = self._callers.setdefault(id(code), (code, []))
        if len(tests) < _CALLS_NOTED:
            tests.append(self.test)
        return len(tests) < _CALLS_NOTED

    def functions(self) -> dict[str, dict[str, set[str]]]:
        """For each tracked file, the outermost functions that ran, with some of their tests."""
        found: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for code, tests in list(self._callers.values()):
            name = code.co_qualname.partition(".<locals>")[0]
            found[code.co_filename][name].update(filter(None, tests))
        return found
