"""Reading text as people save it, hashing, and writes that are never half done."""

import hashlib
import io
import json
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from .errors import JaxciError

LARGEST_TEXT = 4 << 20
# The earliest time that a zip file can hold.
YEAR_1980 = 315532800
_IGNORE_EVERYTHING = "# Made by jaxci.\n*\n"


def decode(raw: bytes, errors: str = "strict") -> str:
    """Text as people save it: UTF-8 or UTF-16, with or without a BOM, with any line ends."""
    return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw), errors).read()


def read_text(path: Path, kind: type[JaxciError], limit: int = LARGEST_TEXT) -> str:
    """A file that a user wrote. Raises `kind` if it is missing, too large or no text."""
    try:
        with path.open("rb") as file:
            # A pipe has no size, so what is read is measured too.
            is_large = os.fstat(file.fileno()).st_size > limit
            raw = b"" if is_large else file.read(limit + 1)
    except OSError as error:
        raise kind(f"cannot read {path}: {error.strerror}") from None
    if is_large or len(raw) > limit:
        raise kind(f"{path} is larger than {limit >> 20} MiB", hint="Is it the right file?")
    try:
        text = decode(raw)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise kind(f"{path}:{line}: this is not UTF-8 text", hint="Save it as UTF-8.") from None
    if "\0" in text:
        raise kind(f"{path} holds NUL bytes, so it is not UTF-8 text", hint="Save it as UTF-8.")
    return text


def read_or_empty(path: Path) -> str:
    """A file that is only searched, or one of the kernel's: no fault in it is an error."""
    try:
        return decode(path.read_bytes(), errors="replace")
    except OSError:
        return ""


def read_end(path: Path, limit: int) -> str:
    """The last `limit` bytes of a log. Nothing, if it is missing."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - limit, 0))
        return file.read(limit).decode(errors="replace")
    return ""


def repository_of(folder: Path) -> Path | None:
    """The nearest folder, from this one up, that has a `.git`."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def matches(name: str, *patterns: str) -> bool:
    """Whether `name` fits one of these shell patterns."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def signature(path: Path) -> list[int]:
    """Changes with every write to the file, also one that keeps its size and sets its time back."""
    found = path.stat()
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino]


def digest(value: object) -> str:
    """A short, stable name for any JSON-like value."""
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write to, which takes the place of `path` when the block succeeds."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        try:
            partial.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, partial)


def write(path: Path, content: str | bytes) -> None:
    """Replaces the file in one step, and makes its folder if need be."""
    if isinstance(content, str):
        content = content.encode(errors="replace")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, value: object) -> None:
    write(path, json.dumps(value))


def read_json_object(path: Path) -> dict[str, object]:
    """One of jaxci's own notes in the cache. A missing or damaged one is as good as empty."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def make_ignored_folder(path: Path) -> None:
    """Makes a folder that git does not see. One that exists is the user's, and stays as it is."""
    if not path.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        (path / ".gitignore").write_text(_IGNORE_EVERYTHING)


def make_shared_folder(path: Path) -> None:
    """Makes a folder that every user can write to, as they can to /tmp."""
    if not path.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        with suppress(PermissionError):
            path.chmod(0o1777)


def is_ignored_folder(path: Path) -> bool:
    return read_or_empty(path / ".gitignore") == _IGNORE_EVERYTHING


def remove_tree(path: Path) -> None:
    """Removes a folder, read-only parts included, if it exists."""
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for folder, subfolders, _ in os.walk(path):
            for child in (Path(folder, name) for name in subfolders):
                if not child.is_symlink():
                    child.chmod(stat.S_IRWXU)
        shutil.rmtree(path)


def tree_sizes(paths: Iterable[Path]) -> dict[Path, int]:
    """The size of each folder. A file with several hard links counts once, in the first."""
    sizes = dict.fromkeys(paths, 0)
    seen: set[tuple[int, int]] = set()
    for path in sizes:
        for found in _stats_under(path):
            inode = (found.st_dev, found.st_ino)
            if inode not in seen:
                seen.add(inode)
                sizes[path] += found.st_size
    return sizes


def _stats_under(path: Path) -> Iterator[os.stat_result]:
    for folder, _, names in os.walk(path):
        for name in names:
            with suppress(OSError):
                yield os.lstat(f"{folder}/{name}")
