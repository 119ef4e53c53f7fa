"""The part of the environment that a build depends on, for its cache key."""

import os
import platform
import re
import shlex
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from jaxci.config import Settings, declared
from jaxci.system import files

_TOOL_VARIABLES = re.compile(
    r"CC|CXX|AR|LD|LDSHARED|FC|(C|CXX|CPP|LD|F|RUST|NVCC_\w+_)FLAGS|CPATH|\w*_INCLUDE_PATH"
    r"|LIBRARY_PATH|PKG_CONFIG_PATH|SOURCE_DATE_EPOCH|(CUDA|ROCM|HIP)_(HOME|PATH)|CUDA(CXX|ARCHS)"
    r"|(CMAKE|SKBUILD|MESON|MATURIN|SETUPTOOLS|HATCH|PDM_BUILD|FLIT)_\w+"
)
# For each toolkit: the variables that can name its folder, its usual one, and its file of versions.
_TOOLKITS = (
    (("ROCM_PATH", "ROCM_HOME"), "opt/rocm", ".info/version"),
    (("CUDA_HOME", "CUDA_PATH"), "usr/local/cuda", "version.json"),
    (("ONEAPI_ROOT",), "opt/intel/oneapi", "compiler/latest/env/vars.sh"),
)
SCRIPTS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "hatch_build.py", "build.py"),
    *("CMakeLists.txt", "meson.build", "Makefile", "build.rs"),
)


def fingerprint(environ: Mapping[str, str], patterns: Collection[str]) -> object:
    """The variables and compilers that count in a build's key. The build sees the whole
    environment, most of which differs from run to run to no effect.

    What compilers and build backends read always counts, as does what `patterns` match. `observed`
    has the variables that a build turns out to read.
    """
    names = (n for n in environ if _TOOL_VARIABLES.fullmatch(n) or files.matches(n, *patterns))
    compilers = (environ.get("CC") or "cc", environ.get("CXX") or "c++")
    programs = [_identity(word, environ) for command in compilers for word in command.split()]
    return {name: environ[name] for name in names}, platform.libc_ver(), programs


def toolkits(settings: Settings) -> object:
    """The releases of ROCm, CUDA and oneAPI that are installed, and that are asked for."""
    environ, root = settings.environ, settings[declared.DEVICE_ROOT]
    found: list[object] = []
    for names, usual, versions in _TOOLKITS:
        home = next((Path(environ[name]) for name in names if environ.get(name)), root / usual)
        versions_text = files.read_end(home / versions, 1 << 16)
        # Path's own method raises where a folder above it cannot be searched.
        found.append(os.path.isdir(home) and (home.resolve().name, versions_text))  # noqa: PTH112
    asked = (declared.ROCM_VERSION, declared.CUDA_VERSION, declared.ONEAPI_VERSION)
    compilers = [_identity(name, environ) for name in ("nvcc", "hipcc")]
    return found, compilers, [settings[setting] for setting in asked]


def without_paths(environ: Mapping[str, str], folders: Mapping[Path, str]) -> str:
    """CPPFLAGS that keep these folders' names out of compiled code, so that it is reproducible."""
    flags = [f"-ffile-prefix-map={folder}={stand_in}" for folder, stand_in in folders.items()]
    return f"{environ.get('CPPFLAGS', '')} {shlex.join(flags)}".strip()


def _identity(program: str, environ: Mapping[str, str]) -> object:
    found = shutil.which(program, path=environ.get("PATH"))
    return found and (Path(found).resolve(), Path(found).stat().st_size)
