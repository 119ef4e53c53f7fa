"""Which files of a working tree are source: what git tracks or would add, less old build output."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from jaxci.sources import git
from jaxci.system import files
from jaxci.system.runner import Runner

# setuptools copies whatever an earlier build left in build/lib into the next wheel.
_LEFTOVERS = re.compile(
    r"(^|/)(\.git|\.hg|\.nox|\.tox|\.eggs|\.hypothesis|__pycache__|[^/]*\.egg-info"
    r"|build/(lib|bdist|temp|scripts)([.-][^/]*)?|[^/]*\.py[co]|\.coverage[^/r]*|coverage\.xml|htmlcov)(/|$)"
)


def source_files(
    runner: Runner, root: Path, outputs: Collection[Path], *, use_git: bool
) -> list[str]:
    """Names relative to `root`, sorted. A tracked file that was deleted is still among them."""
    listed = git.list_files(runner, root) if use_git else None
    if listed is None:
        return sorted(_walk(root, outputs))
    tracked, untracked = listed
    skipped = {
        folder
        for folder in {parent for name in untracked for parent in Path(name).parents[:-1]}
        if _is_generated(root / folder, outputs)
    }
    names = {*tracked}
    names.update(
        name
        for name in untracked
        if not _LEFTOVERS.search(name) and skipped.isdisjoint(Path(name).parents)
    )
    return sorted(names)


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
