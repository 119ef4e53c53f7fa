"""Has a build's compilers go through ccache, so that an edit compiles only the files it reaches."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from jaxci.system import Cache

TIP = "tip: with ccache installed, the next build compiles only the files that have changed"
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc")


def find(environ: Mapping[str, str]) -> str | None:
    return shutil.which("ccache", path=environ.get("PATH"))


def variables(environ: Mapping[str, str], cache: Cache, scratch: Path) -> dict[str, str]:
    """Puts ccache on PATH under the compilers' names, which works with any build system."""
    if not (program := find(environ)):
        return {}
    (folder := scratch / "compilers").mkdir()
    for name in _COMPILERS:
        if shutil.which(name, path=environ["PATH"]):
            (folder / name).symlink_to(program)
    return {
        "PATH": f"{folder}{os.pathsep}{environ['PATH']}",
        "CCACHE_DIR": environ.get("CCACHE_DIR") or str(cache.folder("ccache", "")),
        # A compiler's time, which is the default, differs between two installs of it.
        "CCACHE_COMPILERCHECK": "content",
        **({"CCACHE_RECACHE": "1"} if cache.fresh else {}),
    }
