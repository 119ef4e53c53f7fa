"""Notes what a build's Python reads: variables, and files of the source. It is a build venv's only
file of jaxci, and a `.pth` file imports it.

Each line that it appends is `variable NAME`, `opened PATH` or `executed PATH`.
"""

import os
import sys
from collections.abc import Iterator
from typing import Any

LOG_VARIABLE = "_JAXCI_BUILD_LOG"
SOURCE_VARIABLE = "_JAXCI_BUILD_SOURCE"


def install() -> None:
    log, source = os.environ.get(LOG_VARIABLE), os.environ.get(SOURCE_VARIABLE, "") + os.sep
    if not log:
        return
    noted: set[str] = set()
    copying: list[str] = []

    def note(line: str) -> None:
        if line not in noted:
            noted.add(line)
            with open(log, "ab") as file:  # noqa: PTH123 (pathlib is not imported yet)
                file.write(os.fsencode(f"{line}\n"))

    class Watched(os._Environ):  # type: ignore[type-arg]
        def __iter__(self) -> Iterator[str]:
            copying[:] = reversed(names := list(super().__iter__()))
            return iter(names)

        def __getitem__(self, name: str) -> Any:
            # A copy of the whole environment reads every variable, in order, and uses none yet.
            if copying and copying[-1] == name:
                copying.pop()
            else:
                copying.clear()
                note(f"variable {name}")
            return super().__getitem__(name)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], (str, os.PathLike)):
            kind, name = "opened", os.fsdecode(arguments[0])
        elif event == "exec":
            kind, name = "executed", getattr(arguments[0], "co_filename", "")
        else:
            return
        try:
            path = os.path.abspath(name)  # noqa: PTH100
        except OSError:
            return
        if path.startswith(source):
            note(f"{kind} {path.removeprefix(source)}")

    os.environ.__class__ = Watched
    sys.addaudithook(audit)
