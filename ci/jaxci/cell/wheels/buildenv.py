"""What a build gets from this machine: variables, compilers and system packages."""

import os
import platform
import shlex
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from jaxci.config import Settings, declared
from jaxci.system import files

# These differ from one command, terminal or job to the next, so no wheel would ever be reused.
_HIDDEN = (
    *("_", "_JAXCI_*", "PWD", "OLDPWD", "SHLVL", "HOSTNAME", "COLUMNS", "LINES", "WINDOWID"),
    *("TERM_*", "TMUX*", "STY", "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY", "XDG_SESSION_*"),
    *("GITHUB_ACTION", "GITHUB_ACTION_*", "GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH"),
    *("GITHUB_STATE", "GITHUB_STEP_SUMMARY", "SLURM_*", "SLURMD_*", "PYTEST_*"),
)
# jaxci's other settings say how to test, and not what to build.
_SETTINGS_OF_BUILDS = (
    *("*_ARTIFACT_TYPE", "*_BUILD_DATE", "*_RC_VERSION"),
    *("*_CUDA_*", "*_ROCM_*", "*_ONEAPI_*"),
)
# Installing or upgrading a system header or library changes one of these.
_PACKAGE_DATABASES = (
    *("/var/lib/dpkg/status", "/var/lib/rpm/rpmdb.sqlite", "/var/lib/rpm/Packages"),
    *("/var/lib/pacman/local", "/lib/apk/db/installed"),
)
# For each toolkit: the variables that can name its folder, its usual one, and its file of versions.
_TOOLKITS = (
    (("ROCM_PATH", "ROCM_HOME"), "opt/rocm", ".info/version"),
    (("CUDA_HOME", "CUDA_PATH"), "usr/local/cuda", "version.json"),
    (("ONEAPI_ROOT",), "opt/intel/oneapi", "compiler/latest/env/vars.sh"),
)


@dataclass(frozen=True)
class BuildEnvironment:
    """Each variable is either hidden from a build or a part of its key."""

    hidden: Mapping[str, None]
    key: str

    @classmethod
    def of(
        cls, environ: Mapping[str, str], wanted: Collection[str], settings: Settings
    ) -> "BuildEnvironment":
        """The variables that match `wanted`, and those of env files, are never hidden."""
        hidden, visible = [], {}
        for name, value in environ.items():
            is_wanted = name in settings.exported or files.matches(name, *wanted)
            if _is_incidental(name) and not is_wanted:
                hidden.append(name)
            else:
                visible[name] = value
        tools = [compilers(environ), toolkits(settings), _system_packages(environ)]
        return cls(dict.fromkeys(sorted(hidden)), files.digest([visible, tools]))


def _is_incidental(name: str) -> bool:
    if name.startswith("JAXCI_") and name in declared.SETTINGS:
        return not files.matches(name, *_SETTINGS_OF_BUILDS)
    return files.matches(name, *_HIDDEN)


def compilers(environ: Mapping[str, str]) -> object:
    """The C and C++ compilers, and the C library."""
    commands = (environ.get("CC") or "cc", environ.get("CXX") or "c++")
    programs = [_identity(word, environ) for command in commands for word in command.split()]
    return platform.libc_ver(), programs


def _system_packages(environ: Mapping[str, str]) -> object:
    databases = [Path(name) for name in _PACKAGE_DATABASES]
    if prefix := environ.get("CONDA_PREFIX"):
        databases.append(Path(prefix, "conda-meta/history"))
    return [path.stat().st_mtime for path in databases if os.access(path, os.F_OK)]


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
    programs = [_identity(name, environ) for name in ("nvcc", "hipcc")]
    return found, programs, [settings[setting] for setting in asked]


def without_paths(environ: Mapping[str, str], folders: Mapping[Path, str]) -> str:
    """CPPFLAGS that keep these folders' names out of compiled code, so that it is reproducible."""
    flags = [f"-ffile-prefix-map={folder}={stand_in}" for folder, stand_in in folders.items()]
    return f"{environ.get('CPPFLAGS', '')} {shlex.join(flags)}".strip()


def _identity(program: str, environ: Mapping[str, str]) -> object:
    found = shutil.which(program, path=environ.get("PATH"))
    return found and (Path(found).resolve(), Path(found).stat().st_size)
