"""Counts what JAX compiles, or loads from the compilation cache, from its public events."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from . import after_import
from .events import EventWriter
from .protocol import CompiledOften

_EVENT = "/jax/core/compile/backend_compile_duration"
_OFTEN = 10


class Compilations:
    def __init__(self, events: EventWriter) -> None:
        self._events = events
        self._of_test: dict[str, list[float]] = defaultdict(list)
        self._count = 0
        self._seconds = 0.0
        after_import.of_jax(self._install)

    def _install(self, jax: Any) -> None:
        with suppress(AttributeError):
            jax.monitoring.register_event_duration_secs_listener(self._listen)

    def _listen(self, event: str, duration_secs: float, **details: object) -> None:
        if event == _EVENT:
            # Old releases do not say which function it was.
            self._of_test[str(details.get("fun_name", ""))].append(duration_secs)

    def end_test(self, test: str) -> int:
        """Returns how many programs it has compiled."""
        compiled, self._of_test = self._of_test, defaultdict(list)
        for function, times in list(compiled.items()):
            self._count += len(times)
            self._seconds += sum(times)
            if function and len(times) >= _OFTEN:
                self._events.send(CompiledOften(test, function, len(times), sum(times)))
        return sum(map(len, compiled.values()))

    def end_file(self) -> tuple[int, float]:
        """How many programs its tests have compiled, and in what time."""
        totals = self._count, self._seconds
        self._count, self._seconds = 0, 0.0
        return totals
