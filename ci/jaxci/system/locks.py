"""Locks between processes. The kernel frees them when the holder dies, however it dies.

They use `flock` itself, since a venv needs many readers or one writer.
"""

import fcntl
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self


class Lock:
    def __init__(self, path: Path) -> None:
        try:
            # NFS locks only what is open for writing.
            self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except PermissionError:
            if not path.exists():
                raise
            self._fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)

    def try_acquire(self, *, shared: bool = False) -> bool:
        try:
            fcntl.flock(self._fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def acquire(self, waiting: Callable[[], None] = lambda: None, *, shared: bool = False) -> None:
        """Waits for the lock, and calls `waiting` for as long as another process has it."""
        while not self.try_acquire(shared=shared):
            waiting()
            time.sleep(0.05)

    def release(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)
