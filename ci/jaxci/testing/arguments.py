"""What the user's pytest arguments mean for the way that jaxci runs pytest."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

_INTERACTIVE = re.compile(r"--(pdb|trace)")
_UNCAPTURED = re.compile(r"-[qvxl]*s[qvxl]*|--capture=(no|tee-sys)")
_WANTS_OUTPUT = re.compile(
    r"-[qxl]*v[qvxl]*|-r\w*|--(verbose|co|collect-only|fixtures|markers|setup-\w+|durations.*|cov.*)"
)
_FILTERS = re.compile(
    r"-[qvxls]*[km].*|--(lf|last-failed|deselect.*|ignore.*|sw|stepwise|jaxci-only.*)"
)
_LISTS = re.compile(r"--(co|collect-only|setup-only|setup-plan|fixtures.*|markers)")
_WORKERS = re.compile(r"(?:^| )(?:-n[ =]?|--numprocesses[ =])(\d+|auto|logical)(?= |$)")


def is_interactive(args: Sequence[str]) -> bool:
    return any(map(_INTERACTIVE.fullmatch, args))


def wants_output(args: Sequence[str]) -> bool:
    return any(_UNCAPTURED.fullmatch(arg) or _WANTS_OUTPUT.fullmatch(arg) for arg in args)


def filters_tests(args: Sequence[str]) -> bool:
    return any(map(_FILTERS.fullmatch, args))


def only_lists(args: Sequence[str]) -> bool:
    return any(map(_LISTS.fullmatch, args))


def workers_asked(args: Sequence[str]) -> int | None:
    """0 is none at all. A worker's output does not reach the terminal, so `-s` asks for none."""
    if is_interactive(args) or any(arg.endswith("no:xdist") for arg in args):
        return 0
    if stated := _WORKERS.findall(" ".join(args)):
        return int(stated[-1]) if stated[-1].isdigit() else None
    return 0 if any(map(_UNCAPTURED.fullmatch, args)) else None


def without_workers(args: Sequence[str]) -> list[str]:
    """jaxci passes the count itself, since a phase on all devices must have no workers."""
    kept: list[str] = []
    for arg in args:
        if kept and kept[-1] in ("-n", "--numprocesses") and _WORKERS.fullmatch(f"-n{arg}"):
            kept.pop()
        elif not _WORKERS.fullmatch(arg):
            kept.append(arg)
    return kept


def split(args: Sequence[str], root: Path) -> tuple[list[str], str, list[str]]:
    """The paths, the `-k` expression, and the other arguments that could bear on collection."""
    paths, expression, others = [], "", []
    remaining = iter(args)
    for arg in remaining:
        if keyword := re.fullmatch(r"-[qvxls]*k=?(.*)", arg, re.DOTALL):
            expression = keyword[1] or next(remaining, "")
        elif not arg.startswith("-") and os.path.lexists(root / arg.partition("::")[0]):
            paths.append(os.path.normpath(arg.removeprefix(f"{root}/")))
        elif not re.fullmatch(r"-[qvxls]+", arg):
            others.append(arg)
    return paths, expression, others


def anchored(args: Sequence[str], start: Path, root: Path) -> list[str]:
    """Pytest runs in `root`. A path that exists only from `start`, where it was typed, follows."""

    def moved(arg: str) -> bool:
        path = arg.partition("::")[0]
        try:
            return bool(path) and not (root / path).exists() and (start / path).exists()
        except OSError:
            return False

    takes_text = [False, *(arg in ("-k", "-m", "-p") for arg in args)]
    return [
        f"{start}/{arg}" if not is_text and moved(arg) else arg
        for arg, is_text in zip(args, takes_text, strict=False)
    ]
