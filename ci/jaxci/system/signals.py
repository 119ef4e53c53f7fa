"""Turns the signals that end a job into an exception, so that cleanup and the record happen."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Superseded(KeyboardInterrupt):
    """Ends a run as Ctrl-C does, but for another to take its place, so nothing need be said."""


@contextmanager
def as_interrupts() -> Iterator[None]:
    """Raises KeyboardInterrupt at the first signal. Later ones must not cut the cleanup short."""
    received = False

    def interrupt(number: int, _: FrameType | None) -> None:
        nonlocal received
        if not received:
            received = True
            raise KeyboardInterrupt(name(number))

    ending = [signal.SIGINT, signal.SIGTERM]
    # Under `nohup` a hangup is ignored, and stays so.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        ending.append(signal.SIGHUP)
    previous = {number: signal.signal(number, interrupt) for number in ending}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def describe_exit(status: int) -> str:
    """A `returncode` in words."""
    return name(-status) if status < 0 else f"exit status {status}"
