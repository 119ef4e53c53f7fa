"""Notes what a process uses, so that `--changed` can tell what would reach it."""

import itertools
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

from . import PLACES_VARIABLE, imports, monitoring
from .protocol import EVERY_VARIABLE, Usage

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
# They take only the name, the place and the parameters from a function's code.
_READ_SIGNATURES = {*_RUNNERS, "jax", "inspect", "functools", "typing", "doctest", "unittest"}
_READ_BODIES = ("getclosurevars", "_getmembers", "getmembers")
_MOCK = "unittest.mock"
_STANDARD_LIBRARY = sys.stdlib_module_names

active: "UsageTracker | None" = None


def start() -> "UsageTracker":
    """Starts tracking, once. A `.pth` file calls this, so that it comes before every plugin."""
    global active
    places = os.environ.pop(PLACES_VARIABLE, "{}")
    if active is None:
        active = UsageTracker(json.loads(places))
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
        self.always_runs = ""
        self.variables: set[str] = set()
        self.calls = monitoring.Calls(self.is_tracked, self._probed)
        self.executions: list[str] = []
        """The tracked files whose code has been executed, each time that it was."""
        self._opened_to_import: set[str] = set()
        self.handlers: dict[str, Callable[..., None]] = {}
        """By audit event. One hook has them all, since each hook slows every call of `id`."""
        self._paths: dict[str, set[str]] = {"read": set(), "listed": set(), "probed": set()}
        self._searched: set[tuple[str, str]] = set()
        self._made: set[str] = set()

    def install(self) -> None:
        handlers = self.handlers
        handlers |= {
            "open": self._opened,
            "exec": self._executed,
            "object.__getattr__": self._got_attribute,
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
        ran = self.calls.functions()
        modules = {}
        for path in sorted({*self.executions, *filter(os.path.isfile, ran)}):
            if not self._is_own(path):
                modules[path] = {name: sorted(tests) for name, tests in ran.get(path, {}).items()}
        # Such a file did not compile, or was opened for another purpose.
        read = self._paths["read"] | (self._opened_to_import - {*self.executions})
        guard = imports.install()
        wheels = guard.wheels if guard else {}
        if not self.always_runs and any(name.endswith(_SPAWNERS) for name in list(sys.modules)):
            self.always_runs = "it starts processes"
        return {
            "modules": modules,
            "wheels": sorted({wheels[root] for root in wheels if root in sys.modules}),
            "read": sorted(path for path in read if not self._is_own(path)),
            "listed": sorted(self._paths["listed"]),
            "probed": sorted(self._paths["probed"]),
            "searched": sorted(self._searched),
            "variables": sorted(self.variables),
            "sees_calls": self.calls.is_on,
            "always_runs": self.always_runs,
        }

    def note_read(self, path: str) -> None:
        if self.is_tracked(path):
            self._note("read", path)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Notes where an import looks, since a new file there would change what it finds."""
        for folder in sys.path if path is None else path:
            if isinstance(folder, str) and self.is_tracked(folder := os.path.abspath(folder)):
                self._searched.add((folder, name.rpartition(".")[2]))

    def _executed(self, code: object) -> None:
        path = code.co_filename if isinstance(code, CodeType) else ""
        if os.path.isabs(path) and self.is_tracked(path) and os.path.isfile(path):
            self.executions.append(path)

    def _got_attribute(self, owner: Any, name: str) -> None:
        """Whoever takes a function's code, as numba and cloudpickle do, has used its body."""
        if name != "__code__" or not self.calls.is_on:
            return
        caller = sys._getframe(2)
        package = _module_of(caller).partition(".")[0]
        if package not in _READ_SIGNATURES or caller.f_code.co_name in _READ_BODIES:
            self.calls.note(owner.__code__)

    def _opened(self, name: Any, mode: object = None, flags: int = 0) -> None:
        if isinstance(name, int) or not self.is_tracked(path := _absolute(name)):
            return
        if mode is None and _caller(but="shutil") == "shutil":
            # `rmtree` opens folders, by names that are relative to other folders.
            return
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._made.add(path)
            return
        if flags & os.O_WRONLY or path.endswith(".pyc"):
            return
        if path.endswith(".py") and _is_importing():
            self._opened_to_import.add(path)
        else:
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
            self.always_runs = "it starts a process"

    def _connected(self, *_: object) -> None:
        self.always_runs = "it opens a connection"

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


def _is_importing() -> bool:
    """An import, or pytest's rewriting of one, is no reading of the text."""
    caller = _caller(but="linecache")
    if caller == "importlib":
        callers = [frame.f_code.co_name for frame in itertools.islice(_stack(), 2)]
        return "get_code" in callers
    return caller in _RUNNERS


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
