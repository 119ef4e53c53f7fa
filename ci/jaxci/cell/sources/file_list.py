"""Which files of a working tree are source: what git tracks or would add, less old build output."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from jaxci.system import Runner, files
from . import git

# setuptools copies whatever an earlier build left in build/lib into the next wheel.
_LEFTOVERS = re.compile(
    r"(^|/)(\.git|\.hg|\.nox|\.tox|\.eggs|\.hypothesis|__pycache__|[^/]*\.egg-info"
    r"|build/(lib|bdist|temp|scripts)([.-][^/]*)?|[^/]*\.py[co]|\.coverage[^/r]*|coverage\.xml|htmlcov)(/|$)"
)


class FileList(NamedTuple):
    names: list[str]
    """Relative to the root, and sorted. A tracked file that was deleted is still among them."""
    untracked: list[str]


def source_files(
    runner: Runner, root: Path, outputs: Collection[Path], *, use_git: bool
) -> FileList:
    argv = ("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    listed = git.ask(runner, root, *argv) if use_git else None
    if listed is None:
        return FileList(sorted(_walk(root, outputs)), [])
    entries = listed.split("\0")[:-1]
    tracked = [entry[2:] for entry in entries if entry[0] != "?"]
    untracked = [entry[2:].rstrip("/") for entry in entries if entry[0] == "?"]
    new = without_leftovers(root, untracked, outputs)
    return FileList(sorted({*tracked, *new}), new)


def without_leftovers(root: Path, untracked: Iterable[str], outputs: Collection[Path]) -> list[str]:
    @cache
    def is_left_out(folder: str) -> bool:
        parent = folder.rpartition("/")[0]
        return bool(folder) and (is_left_out(parent) or _is_generated(root / folder, outputs))

    return [
        name
        for name in untracked
        if not is_left_out(name.rpartition("/")[0]) and not _LEFTOVERS.search(name)
    ]


def _walk(root: Path, outputs: Collection[Path]) -> Iterator[str]:
    for folder, subfolders, names in os.walk(root):
        prefix = "" if folder == str(root) else f"{Path(folder).relative_to(root)}/"
        links = [name for name in subfolders if Path(folder, name).is_symlink()]
        subfolders[:] = [
            name
            for name in subfolders
            if not _LEFTOVERS.search(prefix + name)
            and not _is_generated(Path(folder, name), outputs)
        ]
        yield from (prefix + n for n in (*names, *links) if not _LEFTOVERS.search(prefix + n))


def _is_generated(folder: Path, outputs: Collection[Path]) -> bool:
    marks = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
    return (
        folder in outputs
        or any(os.path.lexists(folder / mark) for mark in marks)
        or files.is_ignored_folder(folder)
    )
