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
from .protocol import GUARDED, PINNED, PLATFORMS


class Frame(NamedTuple):
    path: str
    line: int


class Site(NamedTuple):
    file: str
    line: int
    function: str
    is_of_a_test: bool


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
        """The innermost line."""
        if not frames:
            return Site("", 0, "", is_of_a_test=True)
        path, line = frames[0]
        original = self._original(path)
        assert original
        file = original.relative_to(self._guard.project)
        module = self._guard.module_at(original)
        names = [module] if module else file.with_suffix("").parts
        function = ".".join([*names, *self._source(path).names_around(line)])
        # In a project with no wheel, all but the tests is its own code.
        is_helper = bool(self._guard.sources) and not module
        return Site(str(file), line, function, is_helper or self._guard.is_test_code(original))

    def excuses(self, frames: Sequence[Frame], current: str) -> dict[str, str]:
        """By platform, why what these lines lower on the `current` one is no finding there."""
        found: dict[str, str] = {}
        for path, line in frames:
            source = self._source(path)
            if source.is_pinned(line):
                return dict.fromkeys(PLATFORMS, PINNED) | found
            found |= dict.fromkeys(source.kept_from(line, current), GUARDED)
        return found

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
    try:
        return Source(Path(path).read_bytes())
    except SyntaxError:
        # Such as a README whose examples run as tests.
        return Source(b"")
