"""The machine: processes, signals, the cache, locks, the console and errors."""
