"""Finds a Python where people keep them, whether or not it is selected or on PATH.

python-discovery asks each candidate what it is, and searches PATH and uv's folders. It does not
look at the versions that pyenv, mise and asdf have not selected, or at conda's environments.
"""

import itertools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging import tags
from packaging.requirements import Requirement
from python_discovery import PythonInfo, get_interpreter

from jaxci.system import Command, InterpreterError, Runner


@dataclass(frozen=True)
class Interpreter:
    executable: Path
    version: str
    free_threaded: bool
    platform: str
    build: str
    found_at: str = field(default="", repr=False, compare=False)
    """The name that it was started by, which can be a venv's."""

    @property
    def name(self) -> str:
        """Its version as in a session's name: 3.12, or 3.14t."""
        return self.version.rpartition(".")[0] + ("t" if self.free_threaded else "")

    def tags(self) -> list[tags.Tag]:
        """The wheel tags that it accepts, best first."""
        version = tuple(map(int, self.version.split(".")[:2]))
        short = "cp" + self.name.replace(".", "")
        return [
            *tags.cpython_tags(version, [short]),
            *tags.compatible_tags(version, short.rstrip("t")),
        ]

    def described(self) -> dict[str, str]:
        facts = {"name": self.name, "version": self.version, "platform": self.platform}
        return facts | {"executable": str(self.executable), "build": self.build}

    def markers(self) -> dict[str, str]:
        return {
            "python_version": self.name.rstrip("t"),
            "python_full_version": self.version,
            "implementation_version": self.version,
        }

    def needs(self, requirement: Requirement, extras: Iterable[str] = ()) -> bool:
        """Whether its marker holds for this Python, with none or one of these extras."""
        marker, facts = requirement.marker, self.markers()
        return not marker or any(marker.evaluate(facts | {"extra": e}) for e in ("", *extras))


def canonical(name: str) -> str:
    """The usual spelling of a version: 3.14t for 3.14-ft and 3.14-nogil."""
    return re.sub(r"-(ft|nogil)$", "t", name)


def describe(executable: str, runner: Runner) -> Interpreter | None:
    """The CPython with this name or path, if it runs."""
    path = shutil.which(executable, path=runner.environ.get("PATH"))
    info = PythonInfo.from_exe(path, raise_on_error=False, env=runner.environ) if path else None
    return _interpreter(info, os.path.abspath(path or ""))  # noqa: PTH100


def find(name: str, runner: Runner, preferred: str = "") -> Interpreter | None:
    """An interpreter of the version `name`: the `preferred` one, if it is of that version."""
    # A free-threaded build is also called python3.14.
    programs = dict.fromkeys((f"python{name}", f"python{name.rstrip('t')}"))
    # Before python-discovery's search, which would put jaxci's own Python ahead of an active venv.
    paths = (str(folder / program) for folder in _folders(runner.environ) for program in programs)
    for path in itertools.chain([preferred] if preferred else [], paths):
        if (found := describe(path, runner)) and found.name == name:
            return found
    found = _interpreter(get_interpreter(f"cpython{name}", env=runner.environ))
    return found if found and found.name == name else None


def _interpreter(info: PythonInfo | None, found_at: str = "") -> Interpreter | None:
    if not info or info.implementation != "CPython":
        return None
    base = Path(info.system_executable or info.executable).resolve()
    platform, name = info.sysconfig_platform or "", found_at or info.executable
    return Interpreter(base, info.version_str, info.free_threaded, platform, info.version, name)


def require(name: str, runner: Runner, *, preferred: str, uv: Path) -> Interpreter:
    """Finds the Python, or has `uv` download it."""
    if preferred:
        found = describe(preferred, runner)
        if found and found.name == name:
            return found
        what = f"Python {found.name}" if found else "not a Python that runs"
        runner.journal.note(f"JAXCI_PYTHON={preferred} is {what}, so it is not used for {name}")
    if found := find(name, runner):
        return found
    output = ""
    if runner.environ.get("UV_PYTHON_DOWNLOADS") not in ("never", "manual", "false", "0"):
        output = runner.run(Command([uv, "python", "install", "--no-bin", name], Path.cwd())).tail
        if runner.dry_run:
            version = name.rstrip("t") + ".0"
            return Interpreter(Path(f"python{name}"), version, name.endswith("t"), "", "")
        if found := find(name, runner):
            return found
    conda = f"python={name.rstrip('t')}" + (" python-freethreading" if name.endswith("t") else "")
    raise InterpreterError(
        f"Python {name} is not on PATH, and not among those of uv, pyenv, conda, mise or asdf",
        hint=f"Install it with `uv python install {name}`, `pyenv install {name}` or "
        f"`conda create -n py{name} {conda}`, or set JAXCI_PYTHON to its path.",
        output=output,
    )


def _folders(environ: Mapping[str, str]) -> Iterator[Path]:
    on_path = [Path(folder) for folder in environ.get("PATH", "").split(os.pathsep) if folder]
    # A shim is slow, and fails for a version that is not selected. What it leads to comes below.
    shims = [folder for folder in on_path if folder.name == "shims"]
    yield from (folder for folder in on_path if folder not in shims)
    yield Path(sys.base_prefix, "bin")

    home = Path(environ.get("HOME") or Path.home())

    def place(variable: str, default: Path) -> Path:
        return Path(environ.get(variable) or default)

    data = place("XDG_DATA_HOME", home / ".local/share")
    conda_roots = [
        place("MAMBA_ROOT_PREFIX", home / "micromamba"),
        place("CONDA_EXE", Path("/opt/conda/bin/conda")).parent.parent,
        data / "mamba",
        *(home / name for name in (".conda", "miniconda3", "miniforge3", "anaconda3")),
    ]
    for parent in (
        place("PYENV_ROOT", home / ".pyenv") / "versions",
        place("MISE_DATA_DIR", data / "mise") / "installs/python",
        place("ASDF_DATA_DIR", home / ".asdf") / "installs/python",
        *(root / "envs" for root in conda_roots),
        Path("/opt/python"),
    ):
        with suppress(OSError):
            yield from (path / "bin" for path in sorted(parent.iterdir(), key=_newest_first))
    yield from (root / "bin" for root in conda_roots)
    with suppress(OSError):
        listed = (home / ".conda/environments.txt").read_text(errors="replace").splitlines()
        yield from (Path(line, "bin") for line in listed if line)
    yield from shims


def _newest_first(path: Path) -> tuple[list[int], str]:
    return [-int(number) for number in re.findall(r"\d+", path.name)], path.name
