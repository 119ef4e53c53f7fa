"""Makes Python compile each module once, across reinstalls and across venvs.

Python keeps bytecode under PYTHONPYCACHEPREFIX by its source's path, and trusts it by the source's
time and size. Compiling what JAX's tests import takes several seconds.
"""

import json
import os
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxci.guest import clean_bytecode
from jaxci.system import Cache, Command, Runner, files
from jaxci.system.files import YEAR_1980

_SMALLEST_BLOCK = 1024
_SIGNATURES = "vouched.json"


def variables(prefix: Path, environ: Mapping[str, str]) -> dict[str, str | None]:
    """Keeps bytecode in the cache, out of the user's tree, whatever their environment says."""
    off = "PYTHONDONTWRITEBYTECODE"
    return {"PYTHONPYCACHEPREFIX": str(prefix), **({off: None} if off in environ else {})}


@contextmanager
def following_content(prefix: Path, checkout: Path, cache: Path) -> Iterator[None]:
    """Has the bytecode of the checkout's files last only while those are untouched.

    Python itself misses an edit that keeps a file's size, within the second of the last one.
    """
    mirror = prefix / checkout.relative_to(checkout.anchor)
    known = files.read_json_object(mirror / _SIGNATURES)
    for path, signature in _signatures(prefix, checkout, cache).items():
        if known.get(path) != signature:
            Path(path).unlink(missing_ok=True)
    began = time.time_ns()
    try:
        yield
    finally:
        found = _signatures(prefix, checkout, cache)
        # Of a file that was edited during the run, nobody knows which text was compiled.
        current = {path: signature for path, signature in found.items() if signature[2] < began}
        if current != known:
            with suppress(OSError):
                files.write_json(mirror / _SIGNATURES, current)


def _compiled(prefix: Path, folder: Path, cache: Path) -> Iterator[tuple[str, str]]:
    """Each file of bytecode for the sources in `folder`, with its source."""
    mirror = str(prefix / folder.relative_to(folder.anchor))
    for parent, folders, names in os.walk(mirror, followlinks=True):
        place = f"{folder}{parent.removeprefix(mirror)}"
        folders[:] = [name for name in folders if f"{place}/{name}" != str(cache)]
        for name in names:
            if name.endswith(".pyc"):
                yield f"{parent}/{name}", f"{place}/{name.partition('.cpython-')[0]}.py"


def _signatures(prefix: Path, checkout: Path, cache: Path) -> dict[str, list[int]]:
    """For each file of bytecode, the signature of its source."""
    found = {}
    for path, source in _compiled(prefix, checkout, cache):
        with suppress(OSError):
            found[path] = files.signature(Path(source))
    return found


def drop_if_warns(
    prefix: Path, folders: Iterable[Path], python: Path, cache: Cache, runner: Runner
) -> None:
    """Removes the bytecode of each module that compiles with a warning, which it would hide.

    Python ignores the time of the bytecode's own file, so that marks the ones found clean.
    """
    unchecked = {}
    for folder in folders:
        for path, source in _compiled(prefix, folder, cache.root):
            with suppress(OSError):
                if os.lstat(path).st_mtime != YEAR_1980:
                    unchecked[path] = source
    if not unchecked:
        return
    with cache.scratch("bytecode") as scratch:
        listing = runner.write(scratch / "sources.json", json.dumps(unchecked))
        command = Command([python, "-IS", clean_bytecode.__file__], scratch, stdin=listing)
        finished = runner.query(command, timeout=600)
    clean = set(json.loads(finished.stdout) if finished.status == 0 else ())
    for path in unchecked:
        with suppress(FileNotFoundError):
            if path not in clean:
                Path(path).unlink()
            else:
                os.utime(path, (YEAR_1980, YEAR_1980))


def drop_all(folder: Path) -> None:
    """Removes all bytecode. Its folders and links stay, since other runs may use them."""
    for parent, _, names in os.walk(folder):
        for name in (name for name in names if name.endswith(".pyc")):
            Path(parent, name).unlink(missing_ok=True)


def drop_truncated(folder: Path) -> None:
    """Removes bytecode that may have been cut short. On a full disk, Python can keep as many blocks
    of a file as fitted, and from then on cannot import that module. A whole file of such a size is
    merely compiled again."""
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                if os.lstat(f"{parent}/{name}").st_size % _SMALLEST_BLOCK == 0:
                    Path(parent, name).unlink()


def date_by_content(site: Path, hashes: Mapping[str, str]) -> None:
    """Gives each installed module a time made from its hash, so that an unchanged one keeps its
    bytecode over a reinstall, and a changed one never does. The files must be private copies, not
    links into uv's cache."""
    for name, content_hash in hashes.items():
        if name.endswith(".py") and content_hash:
            moment = YEAR_1980 + zlib.crc32(content_hash.encode()) % 2**30
            os.utime(site / name, (moment, moment))


def share(prefix: Path, site: Path, owner: str, names: Iterable[str]) -> None:
    """Leads the bytecode of these installed files to one place for all venvs with that `owner`."""
    mirror = prefix / site.relative_to(site.anchor)
    for package in {name.partition("/")[0] for name in names if name.endswith(".py")}:
        if package.isidentifier():
            shared = prefix / "shared" / owner / package
            shared.mkdir(parents=True, exist_ok=True)
            mirror.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (mirror / package).symlink_to(os.path.relpath(shared, mirror))
