"""Where the user started Nox. This needs the standard library only."""

import sys
from pathlib import Path
from types import FrameType


def folder() -> Path:
    """Nox changes to the noxfile's folder before it loads it, and tells only running sessions
    where it came from. The names of the sessions already depend on that, so ask its loader."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals.get("__name__") == "nox.tasks" and "global_config" in frame.f_locals:
            return Path(frame.f_locals["global_config"].invoked_from)
        frame = frame.f_back
    return Path.cwd()
