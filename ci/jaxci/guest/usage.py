"""Notes what a process uses, so that `--changed` can tell what would reach it."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

from . import monitoring
from .imports import attributes_of, file_of
from .protocol import EVERY_VARIABLE, ModuleUsage, Usage

# What they read to do their own work is accounted for otherwise.
_RUNNERS = {"_pytest", "pluggy", "xdist", "execnet", "_jaxci", "importlib"}
# They run programs only to learn about the machine.
_ASK_THE_MACHINE = ("platform", "ctypes.util", "uuid", "numpy.testing._private.utils")
_SPAWNING = (
    *("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn"),
    *("os.fork", "os.forkpty"),
)
# These start processes without an audit event.
_SPAWNERS = ("popen_spawn_posix", "popen_forkserver", "popen_loky_posix")
_MOCK = "unittest.mock"
_STANDARD_LIBRARY = sys.stdlib_module_names

active: "UsageTracker | None" = None


def start(places: Mapping[str, bool]) -> "UsageTracker":
    """Starts tracking, unless the process that this one was forked from has done so."""
    global active
    if active is None:
        active = UsageTracker(places)
        active.install()
    return active


class UsageTracker:
    def __init__(self, places: Mapping[str, bool]) -> None:
        standard = os.path.dirname(os.__file__)
        zipped = os.path.join(os.path.dirname(standard), "python{}{}.zip".format(*sys.version_info))
        places = {**places, f"{standard}/": False, f"{zipped}/": False}
        self._places = sorted(places.items(), key=lambda place: -len(place[0]))
        self.is_listing = False
        """Pytest's own look at the folders counts too."""
        self.doubt = ""
        self.variables: set[str] = set()
        self.calls = monitoring.Calls(self.is_tracked, self._probed)
        self.order: list[str] = []
        """The modules in the order that they became ready, and the tracked files as each began."""
        self.ready: set[str] = set()
        self.handlers: dict[str, Callable[..., None]] = {}
        """By audit event. One hook has them all, since each hook slows every call of `id`."""
        self._within: dict[str, str] = {}
        self._paths: dict[str, set[str]] = {"read": set(), "listed": set(), "probed": set()}
        self._searched: set[tuple[str, str]] = set()
        self._made: set[str] = set()

    def install(self) -> None:
        handlers = self.handlers
        handlers |= {
            "open": self._opened,
            "exec": self._executed,
            "os.mkdir": self._making,
            "socket.connect": self._connected,
            **dict.fromkeys(("os.listdir", "os.scandir"), self._listed),
            **dict.fromkeys(("sqlite3.connect", "ctypes.dlopen"), self._loaded),
            **dict.fromkeys(_SPAWNING, self._spawned),
        }

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                with suppress(OSError, TypeError, ValueError):
                    handlers[event](*arguments)

        sys.addaudithook(audit)
        sys.meta_path.insert(0, self)
        self._watch_variables()
        self.calls.install()

    def is_tracked(self, path: str) -> bool:
        """As the longest of the places says that `path` is in."""
        within = f"{path}/"
        return next((tracked for place, tracked in self._places if within.startswith(place)), False)

    def report(self) -> Usage:
        self.note_ready()
        files = {
            file: attributes_of(module)
            for module in list(sys.modules.values())
            if (file := file_of(module)) in self._within
        }
        ran = self.calls.functions()
        modules: dict[str, ModuleUsage] = {}
        for path in sorted({*self._within, *ran}):
            if not self._is_own(path):
                modules[path] = {
                    "package": files[path].get("__package__") or "" if path in files else "",
                    "within": self._within.get(path, ""),
                    "functions": sorted(ran.get(path, ())),
                    "is_exposed": path not in files or path in self.calls.exposed,
                    "has_loaded": path in files,
                }
        tops = {str(each.get("__name__")).partition(".")[0] for each in files.values()}
        spawner = any(name.endswith(_SPAWNERS) for name in list(sys.modules))
        return {
            "modules": modules,
            "order": list(self.order),
            "names": sorted(self.calls.names | self.calls.names_in_other_packages(tops)),
            "read": sorted(self._paths["read"]),
            "listed": sorted(self._paths["listed"]),
            "probed": sorted(self._paths["probed"]),
            "searched": sorted(self._searched),
            "variables": sorted(self.variables),
            "reads_docs": self.calls.reads_docs,
            # numba compiles a function's bytecode, and never runs it.
            "is_coarse": not self.calls.is_on or "numba" in sys.modules,
            "doubt": self.doubt or ("it starts processes" if spawner else ""),
        }

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Notes where an import looks, since a new file there would change what it finds."""
        for folder in sys.path if path is None else path:
            if isinstance(folder, str) and self.is_tracked(folder := os.path.abspath(folder)):
                self._searched.add((folder, name.rpartition(".")[2]))

    def note_ready(self) -> list[str]:
        """Adds the modules whose import has ended to `order`, and returns the others."""
        loading = []
        for name in sorted(sys.modules.keys() - self.ready):
            attributes = attributes_of(sys.modules.get(name))
            if getattr(attributes.get("__spec__"), "_initializing", False):
                loading.append(name)
            else:
                self.ready.add(name)
                self.order.append(f"{name}/" if "__path__" in attributes else name)
        return loading

    def _executed(self, code: object) -> None:
        if not isinstance(code, CodeType):
            return
        path = code.co_filename
        if not (os.path.isabs(path) and os.path.isfile(path)):
            self.calls.note_names_in(code)
        elif self.is_tracked(path) and path not in self._within:
            self._within[path] = " ".join(self.note_ready())
            self.order.append(path)

    def _opened(self, name: Any, mode: object = None, flags: int = 0) -> None:
        if isinstance(name, int) or not self.is_tracked(path := _absolute(name)):
            return
        if mode is None and _caller(but="shutil") == "shutil":
            # `rmtree` opens folders, by names that are relative to other folders.
            return
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._made.add(path)
            return
        # An import, or pytest's rewriting of one, is no reading of the text.
        is_import = path.endswith(".py") and _caller(but="linecache") in _RUNNERS
        if not (flags & os.O_WRONLY or is_import or path.endswith(".pyc")):
            self._note("read", path)

    def _loaded(self, name: Any) -> None:
        if os.path.isfile(name):
            self._opened(name)

    def _making(self, name: Any, *_: object) -> None:
        if not os.path.lexists(path := _absolute(name)):
            self._made.add(path)

    def _listed(self, name: Any) -> None:
        self._looked_at("listed", "." if name is None else name)

    def _probed(self, name: Any) -> None:
        with suppress(OSError, TypeError, ValueError):
            # Resolving a path asks about each folder above it, which is another on each machine.
            above = _absolute(name).rstrip("/") + "/"
            if not any(place.startswith(above) for place, _ in self._places):
                self._looked_at("probed", name)

    def _looked_at(self, kind: str, name: Any) -> None:
        if not isinstance(name, int) and self.is_tracked(path := _absolute(name)):
            caller = _caller()
            if caller not in _RUNNERS or (self.is_listing and caller == "_pytest"):
                self._note(kind, path)

    def _note(self, kind: str, path: str) -> None:
        if not self._is_own(path):
            self._paths[kind].add(path)

    def _is_own(self, path: str) -> bool:
        """Whether this process has made it, or a folder above it."""
        while path not in self._made:
            if not (path := path.rpartition("/")[0]):
                return False
        return True

    def _spawned(self, *_: object) -> None:
        if not any(_module_of(frame) in _ASK_THE_MACHINE for frame in _stack()):
            self.doubt = "it starts a process"

    def _connected(self, *_: object) -> None:
        self.doubt = "it opens a connection"

    def _watch_variables(self) -> None:
        variables = self.variables

        def note(name: str) -> None:
            # mock copies the environment only to put it back.
            if name not in variables and _caller(but=_MOCK) not in (*_RUNNERS, _MOCK):
                variables.add(name)

        class Watched(os._Environ):  # type: ignore[type-arg]
            def __iter__(self) -> Iterator[str]:
                note(EVERY_VARIABLE)
                return super().__iter__()

            def __getitem__(self, name: str) -> Any:
                note(str(name))
                return super().__getitem__(name)

        os.environ.__class__ = Watched


def _absolute(name: Any) -> str:
    return os.path.abspath(os.fsdecode(name))


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if _module_of(frame) not in (__name__, monitoring.__name__):
            yield frame
        frame = frame.f_back


def _module_of(frame: FrameType) -> str:
    return str(getattr(frame.f_globals.get("__spec__"), "name", frame.f_globals.get("__name__")))


def _caller(but: str = "") -> str:
    """The nearest package that is not the standard library's, or importlib, or the module `but`."""
    for name in map(_module_of, _stack()):
        if name.startswith(("importlib._b", "importlib.metadata", "_frozen_importlib")):
            return "importlib"
        if name == but:
            return name
        if (package := name.partition(".")[0]) not in _STANDARD_LIBRARY:
            return package
    return ""
