"""What `watch` keeps from one run of a cell to the next, in its own process."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .first_look import FirstLook
    from .fork_server import ForkServer

_current: "Watching | None" = None


@dataclass
class Watching:
    servers: "dict[str, ForkServer]" = field(default_factory=dict)
    first_look: "FirstLook | None" = None
    carried: set[tuple[str, str]] = field(default_factory=set)
    """The phase and the file of each pass that the last run has carried over."""
    is_background: bool = False
    """This run is to repeat those, at low priority."""


@contextmanager
def session() -> Iterator[Watching]:
    """That of the enclosing block, or else one that lasts for this block."""
    global _current
    if _current:
        yield _current
        return
    _current = watching = Watching()
    try:
        yield watching
    finally:
        _current = None
        for server in watching.servers.values():
            server.close()
