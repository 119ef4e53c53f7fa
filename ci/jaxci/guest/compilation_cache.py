"""Gives JAX a compilation cache, test by test. JAX's variables for one would reach every test.

A test gets a cached program only if it has passed, as it now stands, while the real compiler made
that program for it. So whatever the compiler prints or costs, the test has already seen.
The one exception is a program that jaxci has freed for lack of memory.
"""

import hashlib
import sys
from collections.abc import Generator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import pytest

from . import UNCACHED_MARKER
from .events import EventWriter
from .program_store import PassedPrograms, Store
from .protocol import CachePlan, CacheUse

_MINIMUM_TIME = "jax_persistent_cache_min_compile_time_secs"
# With these, a test reads what the compiler prints.
_CAPTURING_FIXTURES = {"capfd", "capfdbinary"}


class CompilationCache:
    def __init__(self, plan: CachePlan | None, events: EventWriter) -> None:
        self._plan = plan
        self._failed_with_it = set(plan["failed_with_it"]) if plan else set()
        self._events = events
        self._versions: dict[Path, str] = {}
        self._store: Store | None = None
        self._outcomes: set[str] = set()
        self._loaded: set[str] = set()
        """The programs of the tests that have passed in this process."""
        self._freed: set[str] = set()

    def after_freeing(self) -> None:
        self._freed |= self._loaded

    def pytest_configure(self, config: pytest.Config) -> None:
        text = "examines compilation, so jaxci runs it without the compilation cache"
        config.addinivalue_line("markers", f"{UNCACHED_MARKER}: {text}")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        """Switches the cache on around the whole test: JAX's test class objects to changes."""
        module: Any = sys.modules.get("jax._src.compilation_cache")
        plan = self._plan
        if not (plan and module and self._may_use(item, module, plan)):
            yield
            return
        import jax

        folder = Path(plan["folder"])
        version = self._version_of(item, plan)
        passed = PassedPrograms(folder, plan["scope"], item.nodeid)
        allowed = passed.read(version) if plan["reads"] else []
        module._cache = self._store = store = Store(folder, self._events, allowed, self._freed)
        self._outcomes.clear()
        minimum = jax.config.values[_MINIMUM_TIME]
        jax.config.update(_MINIMUM_TIME, 0)
        self._events.send(CacheUse())
        outcome = yield
        if module._cache is store:
            module._cache = None
        if jax.config.values[_MINIMUM_TIME] == 0:
            jax.config.update(_MINIMUM_TIME, minimum)
        self._store = None
        if store.hits or store.misses:
            self._events.send(CacheUse(hits=store.hits, misses=store.misses))
        has_passed = self._outcomes == {"passed"} and not outcome.excinfo
        if has_passed:
            self._loaded |= store.asked_for
        if has_passed and store.compiled and plan["writes"]:
            passed.write(version, allowed, store.compiled, store.hits + store.misses)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        """Other tests judge what a shared fixture makes, so one test's pass is not enough."""
        store = self._store
        if store is None:
            yield
            return
        store.pauses += fixturedef.argname in _CAPTURING_FIXTURES
        is_shared = fixturedef.scope != "function"
        store.pauses += is_shared
        yield
        store.pauses -= is_shared

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._outcomes.add(report.outcome)

    def _may_use(self, item: pytest.Item, module: Any, plan: CachePlan) -> bool:
        values = getattr(getattr(sys.modules.get("jax"), "config", None), "values", {})
        # A project with a cache of its own keeps it, and an unknown JAX gets none.
        is_free = getattr(module, "_cache", self) is None and _MINIMUM_TIME in values
        return (
            is_free
            and not values.get("jax_compilation_cache_dir")
            and item.path.is_file()
            and item.nodeid not in self._failed_with_it
            and item.get_closest_marker(UNCACHED_MARKER) is None
            and not any(fnmatchcase(item.nodeid, pattern) for pattern in plan["uncached"])
        )

    def _version_of(self, item: pytest.Item, plan: CachePlan) -> str:
        """Changes with an edit to the test's file, or to other test code that it can use."""
        if item.path not in self._versions:
            used = _test_files_used(getattr(item, "module", None), plan["test_files"])
            hashes = [plan["helpers"], *(plan["test_files"][path] for path in sorted(used))]
            content = " ".join(hashes).encode() + item.path.read_bytes()
            self._versions[item.path] = hashlib.sha256(content).hexdigest()
        return self._versions[item.path]


def _test_files_used(start: object, test_files: Mapping[str, str]) -> set[str]:
    """The file of the module `start`, and the test files that it takes code from."""
    found: set[str] = set()
    waiting = [start]
    while waiting:
        value = waiting.pop()
        # Not isinstance, which would wake a lazy proxy.
        if issubclass(type(value), (type, FunctionType)):
            value = sys.modules.get(str(value.__module__))
        if type(value) is not ModuleType:
            continue
        path = str(vars(value).get("__file__"))
        if path in test_files and path not in found:
            found.add(path)
            waiting += vars(value).values()
    return found
