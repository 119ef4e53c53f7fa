"""What makes venvs and fills them: uv, or virtualenv and pip where there is no uv."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from jaxci.system import Command, Finished, NoSolutionError, Runner
from .indexes import Indexes
from .interpreters import Interpreter
from .request import Pin, Request

INDEX_HINT = (
    "Check the network, and the index and certificate settings of uv or pip "
    "(`nox -s doctor` shows them)."
)


class Installer(Protocol):
    name: str
    interpreter: Interpreter
    indexes: Indexes
    runner: Runner
    as_of: str
    """If not empty, the time after which the user's indexes are taken to have got nothing."""

    def resolve(self, request: Request, scratch: Path, *, refresh: bool) -> list[Pin]:
        """Raises NoSolutionError when the index has no answer, and InstallError when it fails."""
        ...

    def create(self, venv: Path) -> Command: ...

    def install_pins(self, venv: Path, requirements: Path, refresh: bool = False) -> Command:
        """Installs exactly these, without their dependencies."""
        ...

    def install_wheels(self, venv: Path, wheels: Sequence[Path]) -> Command:
        """Installs private copies of these files over any namesakes, with no network."""
        ...


def no_solution(resolver: Finished) -> NoSolutionError:
    error = NoSolutionError("no set of versions meets the requirements", output=resolver.tail)
    error.explanation = resolver.recent
    return error


def find_uv(environ: Mapping[str, str]) -> Path | None:
    """The uv that was installed with jaxci, whose version is known to do, or else the user's."""
    try:
        from uv import find_uv_bin

        return Path(find_uv_bin())
    except (ImportError, FileNotFoundError):
        found = shutil.which("uv", path=environ.get("PATH"))
        return Path(found) if found else None
