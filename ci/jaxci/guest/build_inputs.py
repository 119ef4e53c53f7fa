"""Notes what a build's Python reads: variables, and files of the source. It is a build venv's only
file of jaxci, and a `.pth` file imports it.

Each line that it appends is a kind and a name: `variable`, `opened` or `executed`; `copied` for a
source file that was read only to be copied, and `examined` for a file that was read otherwise;
`spawned` for another program.

What other programs read shows in the files' access times. So a copy's read is taken back from
those before another program starts, and at the end.
"""

import atexit
import os
import sys
from collections.abc import Iterator
from typing import Any

LOG_VARIABLE = "_JAXCI_BUILD_LOG"
SOURCE_VARIABLE = "_JAXCI_BUILD_SOURCE"
EVERY_FILE = "*"

# The ends of the names of the modules that put a file into a wheel as it is.
_COPIERS = (
    *("shutil", "zipfile", "wheelfile", "distutils.file_util"),
    *("flit_core.wheel", "builders.wheel", "pdm.backend.wheel"),
)


def install() -> None:
    if log := os.environ.get(LOG_VARIABLE):
        watch = _Watch(log, os.environ.get(SOURCE_VARIABLE, "") + os.sep)
        watch.watch_variables()
        atexit.register(watch.take_back_reads)
        sys.addaudithook(watch.audit)


class _Watch:
    def __init__(self, log: str, source: str) -> None:
        self._log, self._source = log, source
        self._noted: set[str] = set()
        self._copied: set[str] = set()

    def note(self, line: str) -> None:
        if line not in self._noted:
            self._noted.add(line)
            with open(self._log, "ab") as file:
                file.write(os.fsencode(f"{line}\n"))

    def watch_variables(self) -> None:
        copying: list[str] = []
        note = self.note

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

        os.environ.__class__ = Watched

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        try:
            if event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike)):
                self._opened(os.path.abspath(os.fsdecode(arguments[0])), arguments[2])
            elif event == "exec":
                self._of_source("executed", getattr(arguments[0], "co_filename", ""))
            elif event == "subprocess.Popen":
                self._spawned([os.fsdecode(word) for word in arguments[1]])
            elif event in ("os.system", "os.exec", "os.posix_spawn"):
                self._spawned(["sh"])
        except OSError:
            return

    def take_back_reads(self) -> None:
        while self._copied:
            if os.path.exists(path := self._copied.pop()):
                modified = os.stat(path).st_mtime_ns
                os.utime(path, ns=(modified, modified))

    def _of_source(self, kind: str, name: str) -> None:
        if (path := os.path.abspath(name)).startswith(self._source):
            self.note(f"{kind} {path.removeprefix(self._source)}")

    def _opened(self, path: str, flags: int) -> None:
        self._of_source("opened", path)
        if flags & os.O_WRONLY or path.endswith(".pyc") or path.startswith(sys.prefix + os.sep):
            return
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(
            (__name__, "pathlib")
        ):
            frame = frame.f_back
        path = os.path.realpath(path)
        if not frame.f_globals.get("__name__", "").endswith(_COPIERS):
            self.note(f"examined {path}")
        elif path.startswith(self._source) and path not in self._copied:
            found = os.stat(path)
            self._of_source("copied", path)
            # Otherwise another program has read it first.
            if found.st_atime_ns == found.st_mtime_ns:
                self._copied.add(path)

    def _spawned(self, argv: list[str]) -> None:
        self.take_back_reads()
        if argv[0] != sys.executable:
            self.note(f"spawned {os.path.basename(argv[0])}")
        if os.path.basename(argv[0]) == "git" and "diff" in argv:
            self.note(f"examined {EVERY_FILE}")
