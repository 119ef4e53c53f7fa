"""Has coverage.py take each installed file of the wheels for the source file that it was made from.

Coverage resolves every file's name through one function, before it applies `source`, `include` and
`omit`, and before it stores or reports anything. So all of those work as in an editable install.
Its public way to rename files, a tracer plugin, does not work with `sys.monitoring`, and leaves a
data file that cannot be read without the plugin.
"""

from collections.abc import Callable
from typing import Any

MODULE = "coverage.files"


def translate(module: Any, source_file: Callable[[str], str]) -> None:
    """Patches `MODULE`, which has just been imported."""
    if resolve := getattr(module, "abs_file", None):
        module.abs_file = lambda path: source_file(resolve(path))
