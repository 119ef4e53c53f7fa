"""Finds the project's own lines in a stack, and says which of them is to be named."""

import os
import sys
import traceback
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from . import usage
from .backend_checks import Source
from .imports import ImportGuard
from .protocol import OF_A_TEST


class Frame(NamedTuple):
    path: str
    line: int


class Site(NamedTuple):
    file: str
    line: int
    function: str
    excuse: str


class CallSites:
    def __init__(self, guard: ImportGuard) -> None:
        self._guard = guard
        self._original = cache(self._find_original)
        self._source = cache(_read)

    def of_traceback(self, traced: Any) -> tuple[Frame, ...]:
        """Of an equation, up to its function's start. What is above that is its first caller's."""
        frames = []
        for frame in traced.frames if traced else ():
            is_tracer = frame.file_name.endswith("/partial_eval.py")
            if is_tracer and frame.function_name.startswith("trace_to_jaxpr"):
                break
            frames.append(Frame(frame.file_name, frame.line_num))
        return self._of_project(frames)

    def of_stack(self) -> tuple[Frame, ...]:
        stack = traceback.walk_stack(sys._getframe())
        return self._of_project(Frame(frame.f_code.co_filename, line) for frame, line in stack)

    def site(self, frames: Sequence[Frame]) -> Site:
        """The innermost line, with any reason why it is no finding."""
        if not frames:
            return Site("", 0, "", OF_A_TEST)
        path, line = frames[0]
        original = self._original(path)
        assert original
        file = str(original.relative_to(self._guard.project))
        module = self._guard.module_at(original)
        function = ".".join([module or original.stem, *self._source(path).names_around(line)])
        if not module or self._guard.is_test_code(original):
            return Site(file, line, function, OF_A_TEST)
        excuses = (self._source(frame.path).excuse(frame.line) for frame in frames)
        return Site(file, line, function, next(filter(None, excuses), ""))

    def _of_project(self, frames: Iterable[Frame]) -> tuple[Frame, ...]:
        return tuple(frame for frame in frames if self._original(frame.path))

    def _find_original(self, path: str) -> Path | None:
        """The file in the project, of which `path` may be the installed copy."""
        original = Path(self._guard.source_file(os.path.realpath(path)))
        # A venv can be inside the project.
        is_ours = original.is_relative_to(self._guard.project) and original.is_file()
        return original if is_ours and "site-packages" not in original.parts else None


def _read(path: str) -> Source:
    if usage.active:
        # A result that `--changed` carries over has this file's line numbers.
        usage.active.note_read(path)
    return Source(Path(path).read_bytes())
