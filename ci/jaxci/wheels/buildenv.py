"""The part of the environment that a build depends on, for its cache key."""

import re
import shlex
import shutil
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

_TOOL_VARIABLES = re.compile(
    r"CC|CXX|AR|LD|LDSHARED|FC|(C|CXX|CPP|LD|F|RUST|NVCC_\w+_)FLAGS|CPATH|\w*_INCLUDE_PATH"
    r"|LIBRARY_PATH|PKG_CONFIG_PATH|SOURCE_DATE_EPOCH|(CUDA|ROCM|HIP)_(HOME|PATH)|CUDA(CXX|ARCHS)"
    r"|(CMAKE|SKBUILD|MESON|MATURIN|SETUPTOOLS|HATCH|PDM_BUILD|FLIT)_\w+"
)
_AMBIENT = ("PATH", "HOME", "PWD", "USER", "TMPDIR", "TERM")
SCRIPTS = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "hatch_build.py",
    "build.py",
    "CMakeLists.txt",
    "meson.build",
    "Makefile",
    "build.rs",
)


def fingerprint(environ: Mapping[str, str], scripts: str, declared: Collection[str]) -> object:
    """The build sees the whole environment, most of which differs from run to run to no effect.

    What counts is what compilers and build backends read, what the build `scripts` name, and what
    the project has `declared`.
    """
    named = set(re.findall(r"[\"'{(]([A-Z][A-Z0-9_]+)[\"'})]", scripts)).difference(_AMBIENT)
    variables = {
        name: value
        for name, value in environ.items()
        if _TOOL_VARIABLES.fullmatch(name)
        or name in named
        or any(fnmatchcase(name, pattern) for pattern in declared)
    }
    compilers = (environ.get("CC") or "cc", environ.get("CXX") or "c++")
    return variables, [
        _identity(word, environ) for command in compilers for word in command.split()
    ]


def without_paths(environ: Mapping[str, str], folders: Mapping[Path, str]) -> str:
    """CPPFLAGS that keep these folders' names out of compiled code, so that it is reproducible."""
    flags = [f"-ffile-prefix-map={folder}={stand_in}" for folder, stand_in in folders.items()]
    return f"{environ.get('CPPFLAGS', '')} {shlex.join(flags)}".strip()


def _identity(program: str, environ: Mapping[str, str]) -> object:
    found = shutil.which(program, path=environ.get("PATH"))
    return found and (Path(found).resolve(), Path(found).stat().st_size)
