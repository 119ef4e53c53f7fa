"""Finds a Python where people keep them, whether or not it is selected or on PATH."""

import itertools
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging import tags

from jaxci.system.errors import InterpreterError
from jaxci.system.runner import Command, Runner

# The name of the file proves nothing: a free-threaded build is also called python3.14.
_DESCRIBE = """
import json, os, sys, sysconfig
print(json.dumps([
    sys.implementation.name,
    os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
    "%d.%d.%d" % sys.version_info[:3],
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    sysconfig.get_platform(),
    sys.version,
]))
"""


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
        """As in a session's name: 3.12, or 3.14t."""
        return self.version.rpartition(".")[0] + "t" * self.free_threaded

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


def canonical(name: str) -> str:
    """3.14t, from any of its spellings."""
    return re.sub(r"-(ft|nogil)$", "t", name)


def describe(executable: str | Path, runner: Runner) -> Interpreter | None:
    # Every run asks, so it starts no Python where it can, and otherwise one without `site`.
    lines: list[str] = []
    if os.path.realpath(executable) == os.path.realpath(sys.executable):
        exec(_DESCRIBE, {"print": lines.append})
    else:
        command = Command([executable, "-ISBc", _DESCRIBE], Path.cwd())
        lines += runner.query(command).stdout.splitlines()
    with suppress(ValueError, IndexError):
        implementation, path, *facts = json.loads(lines[-1])
        if implementation == "cpython":
            return replace(Interpreter(Path(path), *facts), found_at=str(executable))
    return None


def find(name: str, runner: Runner, preferred: str = "") -> Interpreter | None:
    first = [Path(preferred)] if preferred else []
    for path in itertools.chain(first, _candidates(name, runner.environ)):
        if (found := describe(path, runner)) and found.name == name:
            return found
    return None


def require(name: str, runner: Runner, *, preferred: str, uv: Path | None) -> Interpreter:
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
    if uv and runner.environ.get("UV_PYTHON_DOWNLOADS", "") not in (
        "never",
        "manual",
        "false",
        "0",
    ):
        output = runner.run(Command([uv, "python", "install", "--no-bin", name], Path.cwd())).tail
        if runner.dry_run:
            version = name.rstrip("t") + ".0"
            return Interpreter(Path(f"python{name}"), version, name.endswith("t"), "", "")
        if found := find(name, runner):
            return found
    conda = f"python={name.rstrip('t')}" + " python-freethreading" * name.endswith("t")
    raise InterpreterError(
        f"Python {name} is not on PATH, and not among those of uv, pyenv, conda, mise or asdf",
        hint=f"Install it with `uv python install {name}`, `pyenv install {name}` or "
        f"`conda create -n py{name} {conda}`, or set JAXCI_PYTHON to its path.",
        output=output,
    )


def _candidates(name: str, environ: Mapping[str, str]) -> Iterator[Path]:
    names = [f"python{name}"]
    if name.endswith("t"):
        names += [f"python{name[:-1]}{suffix}" for suffix in ("-nogil", "-ft", "")]
    seen = set()
    for folder in _folders(environ):
        for path in (folder / name for name in names):
            if os.access(path, os.X_OK) and path.resolve() not in seen:
                seen.add(path.resolve())
                yield path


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
        place("UV_PYTHON_INSTALL_DIR", data / "uv/python"),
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
