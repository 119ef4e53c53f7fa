"""Follows one job from step to step: what it has installed so far, and what it runs with that."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from . import scripts
from .commands import Meaning
from .scripts import Unreadable

GroupKeys = tuple[tuple[str, object], ...]
_PACKAGE = re.compile(r"\w[\w.-]*(?=$|[<>=!~ ])")


class Work(NamedTuple):
    """A pytest, or the commands of one step."""

    name: str
    pytest: tuple[str, ...] | None
    lines: tuple[str, ...]
    requires: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    python: str
    keys: GroupKeys
    """Those of a group that would run it, such as its system, resolution and setup."""


@dataclass
class Job:
    """For one combination of its matrix."""

    keys: dict[str, object]
    python: str = ""
    requires: list[str] = field(default_factory=list)
    work: list[Work] = field(default_factory=list)
    lacks_packages: bool = False

    def follow(self, title: str, script: str, meaning: Meaning, env: Mapping[str, str]) -> None:
        """Takes in one command of a step. `env` has its variables, of which none is a secret."""
        for added in meaning.requires:
            self.requires = [each for each in self.requires if _name(each) != _name(added)]
            self.requires.append(added)
        python = meaning.python or env.get("UV_PYTHON") or self.python
        keys = self.keys | ({"resolution": meaning.resolution} if meaning.resolution else {})
        line = scripts.as_line(meaning.command, script)
        if meaning.is_setup:
            self.keys["setup"] = f"{keys.get('setup', '')}\n{line}".strip()
        elif line or meaning.pytest is not None:
            args = None if meaning.pytest is None else tuple(meaning.pytest)
            variables = tuple(sorted((k, v) for k, v in env.items() if k != "UV_PYTHON"))
            lines, requires = (line,) if line else (), tuple(self.requires)
            self.work.append(
                Work(title, args, lines, requires, variables, python, tuple(keys.items()))
            )
        else:
            self.python, self.keys = python, keys

    def join_commands(self, first: int) -> None:
        """Those of one step, which begin at `first`, can depend on each other."""
        of_step = self.work[first:]
        del self.work[first:]
        joined: list[Work] = []
        for work in of_step:
            if not (joined and joined[-1].lines and work.lines):
                joined.append(work)
                continue
            last = joined.pop()
            if (last.env, last.python, last.keys) != (work.env, work.python, work.keys):
                raise Unreadable("its commands differ in their variables, Pythons or versions")
            joined.append(work._replace(lines=last.lines + work.lines))
        self.work += joined


def _name(requirement: str) -> str:
    found = _PACKAGE.match(requirement)
    return found[0].lower() if found else requirement
