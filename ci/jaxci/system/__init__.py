"""The machine: processes, signals, the cache, locks, the console and errors."""

from .cache import Cache as Cache
from .errors import *  # noqa: F403
from .journal import Journal as Journal
from .runner import Command as Command, Finished as Finished, Runner as Runner
