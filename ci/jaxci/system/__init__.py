"""The machine: processes, signals, the cache, locks, the console and errors."""

from jaxci.system.cache import Cache
from jaxci.system.journal import Journal
from jaxci.system.runner import Command, Finished, Runner

__all__ = ["Cache", "Command", "Finished", "Journal", "Runner"]
