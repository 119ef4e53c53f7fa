"""File hashes, remembered for as long as the file system says that nothing has changed."""

import os
import time
from pathlib import Path

from jaxci.system import Cache, files

# A file this young could change again without its time changing. Some file systems count seconds.
_SETTLED_SECONDS, _SETTLED_COARSE_SECONDS = 0.1, 2


class Hashes:
    def __init__(self, cache: Cache, key: object) -> None:
        self._path = cache.folder("trees", key) / "hashes.json"
        self._is_kept = not cache.journal.dry_run
        self._known = {} if cache.fresh else files.read_json_object(self._path)
        self._current: dict[str, object] = {}
        self._now = time.time()

    def of(self, path: str, found: os.stat_result) -> str:
        facts = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino} "
        remembered = str(self._known.get(path))
        fits = remembered.startswith(facts)
        sha256 = remembered.removeprefix(facts) if fits else files.sha256(Path(path))
        is_coarse = found.st_ctime_ns % 1_000_000 == 0
        settled = _SETTLED_COARSE_SECONDS if is_coarse else _SETTLED_SECONDS
        if self._now - found.st_ctime > settled:
            self._current[path] = facts + sha256
        return sha256

    def save(self) -> None:
        if self._is_kept and self._current != self._known:
            files.write_json(self._path, self._current)
