"""Which functions run, and which modules are searched by name, from `sys.monitoring` (3.12 on).

Nearly every event is switched off after its first time, so the tests run at their usual speed.
"""

import dis
import inspect
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection
from types import CodeType, ModuleType
from typing import Any

from .imports import file_of

# One of the two that Python sets aside for no kind of tool.
_TOOL = 4
_BY_NAME = (getattr, hasattr)
_PROBES = (os.stat, os.lstat, os.access, os.readlink)
_READ_DOCSTRINGS = {"inspect.py": "getdoc", "pydoc.py": "getdoc", "doctest.py": "find"}


class Calls:
    def __init__(self, is_tracked: Callable[[str], bool], probed: Callable[[Any], None]) -> None:
        self._is_tracked, self._probed = is_tracked, probed
        self._started: list[CodeType] = []
        self._constants: dict[tuple[CodeType, int], str | None] = {}
        self.is_on = False
        self.exposed: set[str] = set()
        """The files of the modules in which any name may have been looked up."""
        self.names: set[str] = set()
        """Those that were looked up, or are in generated code."""

    def install(self) -> None:
        monitoring: Any = getattr(sys, "monitoring", None)
        if monitoring is None or monitoring.get_tool(_TOOL):
            return
        disable, started = monitoring.DISABLE, self._started

        def on_start(code: CodeType, offset: int) -> object:
            started.append(code)
            return disable

        def on_call(code: CodeType, offset: int, function: object, first: object) -> object:
            if function is getattr or function is hasattr or function is dir or function is vars:
                if issubclass(type(first), ModuleType):
                    self._looked_up(code, offset, function, first)
            elif any(function is probe for probe in _PROBES):
                self._probed(first)
            else:
                return disable
            return None

        monitoring.use_tool_id(_TOOL, "jaxci")
        monitoring.register_callback(_TOOL, monitoring.events.PY_START, on_start)
        monitoring.register_callback(_TOOL, monitoring.events.CALL, on_call)
        monitoring.set_events(_TOOL, monitoring.events.PY_START | monitoring.events.CALL)
        self.is_on = True

    def functions(self) -> dict[str, set[str]]:
        """For each tracked file, the outermost functions that have run."""
        found: dict[str, set[str]] = defaultdict(set)
        for code in list(self._started):
            if code.co_flags & inspect.CO_OPTIMIZED:
                found[code.co_filename].add(code.co_qualname.partition(".<locals>")[0])
        return {
            path: {name for name in names if "<" not in name}
            for path, names in found.items()
            if self._is_tracked(path) and os.path.isfile(path)  # noqa: PTH113
        }

    def names_in_other_packages(self, packages: Collection[str]) -> set[str]:
        """The names in what has run of the untracked files that import one of `packages`."""
        imports = re.compile(rf" ({'|'.join(map(re.escape, packages))})[ .]")
        started = list(self._started)
        found = {c.co_filename for c in started if imports.search(f" {' '.join(c.co_names)} ")}
        found = {path for path in found if not self._is_tracked(path) and path[:1] == "/"}
        return {name for code in started if code.co_filename in found for name in code.co_names}

    @property
    def reads_docs(self) -> bool:
        return any(
            _READ_DOCSTRINGS.get(code.co_filename.rpartition("/")[2]) == code.co_name
            for code in list(self._started)
            if code.co_name in ("getdoc", "find")
        )

    def note_names_in(self, code: CodeType) -> None:
        self.names.update(code.co_names)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self.note_names_in(constant)

    def _looked_up(self, code: CodeType, offset: int, function: object, module: object) -> None:
        path = file_of(module)
        caller = code.co_filename
        # Pytest asks every global of a test file whether it is a test.
        is_collection = "/_pytest/" in caller and not caller.endswith("monkeypatch.py")
        is_import = caller.startswith("<frozen importlib")
        if (
            not path
            or path in self.exposed
            or is_collection
            or is_import
            or not self._is_tracked(path)
        ):
            return
        if (code, offset) not in self._constants:
            name = _constant_name(code, offset) if function in _BY_NAME else None
            self._constants[code, offset] = name
        if name := self._constants[code, offset]:
            self.names.add(name)
        else:
            self.exposed.add(path)


def _constant_name(code: CodeType, offset: int) -> str | None:
    """The second argument of the call at `offset`, if it is written there as a string."""
    *before, call = (each for each in dis.get_instructions(code) if each.offset <= offset)
    loads = before[-(call.arg - 1) :] if call.opname == "CALL" and call.arg in (2, 3) else []
    is_plain = all(each.opname in ("LOAD_CONST", "LOAD_FAST") for each in loads)
    if not loads or not is_plain or any(each.is_jump_target for each in (*loads, call)):
        return None
    return loads[0].argval if loads[0].opname == "LOAD_CONST" else None
