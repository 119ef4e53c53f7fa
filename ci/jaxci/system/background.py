"""Work that fills a cache beside another step, such as a download beside a build."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .errors import JaxciError
from .journal import Journal
from .runner import Runner


@contextmanager
def meanwhile(work: Callable[[], None], quiet: Runner, journal: Journal) -> Iterator[None]:
    """Runs `work` beside the block, and stops its runner, `quiet`, if the block fails.

    It may only fill caches. Its errors are dropped, since the step that needs its result meets
    them again, and reports them in their place.
    """

    def attempt() -> None:
        with suppress(JaxciError, OSError):
            work()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    try:
        yield
        while thread.is_alive():
            journal.progress("downloading")
            thread.join(0.1)
    finally:
        quiet.stop()
        thread.join(10)
