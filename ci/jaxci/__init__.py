"""Build, audit and test JAX wheels: Nox sessions for each Python version and backend."""

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxci.cell.spec import CellSpec
    from jaxci.executors.dispatch import run_cell
    from jaxci.results.record import Record
    from jaxci.system.errors import JaxciError

__all__ = ["CellSpec", "JaxciError", "Record", "register", "run_cell"]
__version__ = "0.2.0"

# Imported on first use, since every command starts here and most need none of them.
_MODULES = {
    "CellSpec": "jaxci.cell.spec",
    "JaxciError": "jaxci.system.errors",
    "Record": "jaxci.results.record",
    "run_cell": "jaxci.executors.dispatch",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def register(project_dir: str | os.PathLike[str] | None = None) -> None:
    """Adds jaxci's sessions to the noxfile that calls it.

    The project is `JAXCI_PROJECT_DIR`, or `project_dir`, or the noxfile's folder. A name that the
    noxfile has already given to a session stays its own.
    """
    from jaxci.cli import registry

    registry.register(project_dir)
