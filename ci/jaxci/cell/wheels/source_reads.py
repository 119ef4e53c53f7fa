"""Which files of its copy of the sources a build has read, by any program.

A copy's access time is its time of change, and the first read moves it.
"""

import os
from pathlib import Path

from jaxci.cell.sources.tree import Tree
from jaxci.guest.build_inputs import EVERY_FILE
from . import verbatim
from .wheel_cache import InputLog

# Among a build's inputs, whether git calls the tree dirty. No file can have this name.
DIRTY = "/dirty"


def prepare(copy: Path, epoch: int) -> None:
    """Makes git's index in the copy look unread, too."""
    if (index := copy / ".git/index").exists():
        os.utime(index, (epoch, epoch))


def inputs_of(wheel: Path, tree: Tree, copy: Path, log: InputLog) -> set[str]:
    """The files to build the wheel again for: those read, less those that `verbatim` puts in."""
    names, root = {file.name for file in tree.files}, tree.place_in(copy)
    keeps_times = _keeps_access_times(copy.parent / "probe", tree.epoch)
    if EVERY_FILE in log.examined or (log.programs - {"git"} and not keeps_times):
        return names | {DIRTY}
    prefix = f"{root.resolve()}/"
    read = {name for name in names if prefix + name in log.examined}
    if keeps_times:
        read |= {
            file.name for file in tree.files if file.mode and _was_read(root / file.name, tree)
        }
    asks_git = _was_read(copy / ".git/index", tree) if keeps_times else "git" in log.programs
    put_in = verbatim.store(wheel, tree, log.copied - read, log.examined)
    return ((read | log.copied) & names) - put_in | ({DIRTY} if asks_git else set())


def _was_read(path: Path, tree: Tree) -> bool:
    try:
        return path.stat().st_atime_ns != tree.epoch * 10**9
    except OSError:
        return True


def _keeps_access_times(probe: Path, epoch: int) -> bool:
    probe.write_text("probe")
    os.utime(probe, (epoch, epoch))
    probe.read_bytes()
    return probe.stat().st_atime_ns != epoch * 10**9
