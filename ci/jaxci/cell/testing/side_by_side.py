"""Runs several commands at once, each from a thread that follows it."""

import time
from collections.abc import Callable, Collection, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Protocol, TypeVar

from jaxci.cell.context import Context

_TICK_SECONDS = 0.1


class Task(Protocol):
    context: Context
    """With a runner of its own, through which it can be stopped."""


T = TypeVar("T", bound=Task)


def run(
    work: Callable[[T], None], tasks: Sequence[T], size: int, tick: Callable[[Collection[T]], None]
) -> Generator[T]:
    """Starts `work` on each task in order, `size` at a time, and yields each as it ends.

    `tick` gets those that have yet to end, several times a second. Closing this stops them.
    """
    with ThreadPoolExecutor(size) as threads:
        pending = {threads.submit(work, task): task for task in tasks}
        ticked = 0.0
        try:
            while pending:
                for future in wait(pending, _TICK_SECONDS, FIRST_COMPLETED).done:
                    future.result()
                    yield pending.pop(future)
                if pending and time.monotonic() - ticked >= _TICK_SECONDS:
                    ticked = time.monotonic()
                    tick(pending.values())
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for task in pending.values():
                task.context.runner.stop()
