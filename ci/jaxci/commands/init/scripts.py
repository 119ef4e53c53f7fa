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
refuse() { : "${unreadable?}"; }
env() ( while [[ ${1-} == *=* ]]; do export "$1"; shift; done; [[ ${1-} != -* ]] || refuse; "$@" )
echo() { :; }; printf() { :; }; source() { [[ $1 == */activate ]] || refuse; }; enable -n kill
script=$1; shift; set -efur; eval "$script"
"""
# What these do depends on a program's output, status or input, or on the workflow's run.
_SUBSTITUTION = re.compile(r"\$\(|`|\$\{\{|\$\{\w+:?[-+=]")
_OUTSIDE_QUOTES = re.compile(r"[|<]|\bfor \w+ in\b|\b(if|elif|while|until) +(?!\[|test\b)")
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
# A command that is refused before `&&` does not change the script's status.
_COMPLAINT = re.compile(r": line \d+: ")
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
    unquoted = re.sub(r"\] *\|\| *\[", "", _QUOTED.sub("", script))
    if _SUBSTITUTION.search(script) or _OUTSIDE_QUOTES.search(unquoted):
        raise Unreadable("what it runs depends on another command, or on the run")
    script = re.sub(r"(?m)^\s*\./(\S+\.sh)\b", r"bash \1", script)
    variables = [f"{name}={value}" for name, value in env.items()]
    bash = [shutil.which("bash") or "bash", "--norc", "--noprofile", "-c", _TRACER, "step", script]
    command = Command(["env", "-i", "--", *variables, "PATH=/nonexistent", *bash], folder)
    finished = runner.query(command, timeout=_SECONDS)
    if finished.status or _COMPLAINT.search(finished.recent):
        raise Unreadable("it does more than start programs, or uses the runner's variables")
    calls = []
    for traced in finished.stdout.split("\2")[:-1]:
        assignments, _, words = traced.partition("\1")
        pairs = (text.partition("=") for text in assignments.split("\0")[:-1])
        seen = {name: value for name, _, value in pairs if name not in _OF_BASH}
        calls.append(Call(words.split("\0")[:-1], seen))
    return calls


def as_line(argv: Sequence[str], script: str) -> str:
    """A pattern for files that `script` has without quotes stays one."""
    patterns = set(_PATTERN.findall(_QUOTED.sub("", script)))
    return " ".join(word if word in patterns else shlex.quote(word) for word in argv)
