"""Asks Bash which commands a step's script would start, and starts none of them."""

import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.system import Command, Runner

# With no PATH, every program ends up in the handler. A restricted shell can write no file, and
# can start no program by its path.
_TRACER = r"""
command_not_found_handle() {
  local name
  for name in $(compgen -e); do builtin printf '%s=%s\0' "$name" "${!name}"; done
  builtin printf '\1'; builtin printf '%s\0' "$@"; builtin printf '\2'
}
echo() { :; }; printf() { :; }; source() { [[ $1 == */activate ]]; }; enable -n kill
script=$1; shift; set -efur; eval "$script"
"""
# What these do depends on a program's output or status, or on the workflow's run.
_UNKNOWABLE = re.compile(r"\$\(|`|\||\$\{\{|\b(if|elif|while|until) +(?!\[|test\b)")
_OF_BASH = ("PATH", "PWD", "OLDPWD", "SHLVL", "_")
_PATTERN = re.compile(r"[\w./*?-]+")
_SECONDS = 5


class Unreadable(Exception):
    """Says, in a few words, why something is not carried over."""


class Call(NamedTuple):
    argv: list[str]
    env: dict[str, str]


def calls_of(script: str, env: Mapping[str, str], folder: Path, runner: Runner) -> list[Call]:
    """Any variable that is not in `env` makes it unreadable."""
    script = re.sub(r"(?m)^\s*#.*", "", script)
    if _UNKNOWABLE.search(re.sub(r"\] *\|\| *\[", "", script)):
        raise Unreadable("what it runs depends on another command, or on the run")
    script = re.sub(r"(?m)^\s*\./(\S+\.sh)\b", r"bash \1", script)
    variables = [f"{name}={value}" for name, value in env.items()]
    bash = [shutil.which("bash") or "bash", "--norc", "--noprofile", "-c", _TRACER, "step", script]
    command = Command(["env", "-i", "--", *variables, "PATH=/nonexistent", *bash], folder)
    finished = runner.query(command, timeout=_SECONDS)
    if finished.status:
        raise Unreadable("it does more than start programs, or uses the runner's variables")
    calls = []
    for traced in finished.stdout.split("\2")[:-1]:
        assignments, _, words = traced.partition("\1")
        pairs = (text.partition("=") for text in assignments.split("\0")[:-1])
        seen = {name: value for name, _, value in pairs if name not in _OF_BASH}
        calls.append(Call(words.split("\0")[:-1], seen))
    return calls


def as_line(argv: Sequence[str]) -> str:
    """A pattern for files stays one, since the tracer has expanded none."""
    return " ".join(word if _PATTERN.fullmatch(word) else shlex.quote(word) for word in argv)
