"""Has pdb take each installed file of the wheels for the source file that it was made from.

Tracebacks name the source tree, so that is where people set their breakpoints.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

MODULE = "bdb"


def translate(module: Any, source_file: Callable[[str], str]) -> None:
    """Patches `MODULE`, which has just been imported. Every debugger on it compares these names."""
    canonic = module.Bdb.canonic

    @functools.cache
    def in_sources(name: str) -> str:
        return name if name.startswith("<") else source_file(os.path.realpath(name))

    module.Bdb.canonic = lambda debugger, filename: in_sources(canonic(debugger, filename))
