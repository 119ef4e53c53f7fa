"""The start of a run, before the sessions exist. This needs the standard library only."""

import atexit
import gc
import os
import sys
from pathlib import Path
from types import FrameType

_YOUNG_OBJECTS = 200_000


def open_closed_streams() -> None:
    """Opens /dev/null for a stream that was closed with `>&-`, which Python has as None."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115


def speed_up_imports() -> None:
    """Speeds up the imports, which are most of jaxci's own time in a rerun."""
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)
    _keep_bytecode()


def _keep_bytecode() -> None:
    """Under PYTHONDONTWRITEBYTECODE, Nox and jaxci would be compiled again at every start."""
    if sys.dont_write_bytecode and not sys.pycache_prefix and "--dry-run" not in sys.argv:
        user = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "jaxci")
        cache = Path(os.environ.get("JAXCI_CACHE_DIR") or user).expanduser()
        # Only into a cache that is there, which ignores itself, and which `clean` frees.
        if cache.is_absolute() and (cache / "jaxci-1").is_dir() and _has_room(cache):
            sys.pycache_prefix = str(cache / "jaxci-1" / "bytecode" / "jaxci")
            sys.dont_write_bytecode = False


def _has_room(folder: Path) -> bool:
    """Bytecode that a full disk has cut short would keep jaxci from starting again."""
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize > 1 << 28


def folder() -> Path:
    """The folder that Nox was started in. Nox changes to the noxfile's folder before it loads it,
    and tells only running sessions where it came from. The names of the sessions already depend on
    that, so ask its loader."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") == "nox.tasks" and "global_config" in frame.f_locals:
            return Path(frame.f_locals["global_config"].invoked_from)
        frame = frame.f_back
    return Path.cwd()
