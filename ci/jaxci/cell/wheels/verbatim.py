"""The source files that a build has put into its wheel as they are, and used in no other way.

After an edit to one, putting the new text into the wheel gives what a new build would.
"""

import base64
import copy
import csv
import hashlib
import os
import zipfile
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from jaxci.cell.sources.tree import Tree
from jaxci.cell.venvs.request import Wheel
from jaxci.system import BuildError, Cache, files
from .metadata import dist_info_member

_FILE = "verbatim.json"


def store(wheel: Path, tree: Tree, copied: Collection[str], examined: Collection[str]) -> set[str]:
    """Notes beside the wheel which `copied` files are in it verbatim, and returns their names.

    `examined` are the paths that the build has read for another purpose, its own copies too.
    """
    with zipfile.ZipFile(wheel) as archive:
        rows = csv.reader(archive.read(dist_info_member(archive, "RECORD")).decode().splitlines())
        hashes = {row[0]: row[1] for row in rows if row}
    by_name: dict[str, list[str]] = defaultdict(list)
    for path in examined:
        by_name[os.path.basename(path)].append(path)  # noqa: PTH119
    found = {}
    for file in (file for file in tree.files if file.mode and file.name in copied):
        parts = file.name.split("/")
        tails = ("/".join(parts[start:]) for start in range(len(parts)))
        if member := next((t for t in tails if hashes.get(t) == _as_recorded(file.content)), None):
            found[file.name] = [member, file.content]
    claims = Counter(member for member, _ in found.values())
    # A member of unknown origin could be a second copy of any file with that content.
    unclear = {digest for member, digest in hashes.items() if claims[member] != 1}
    kept = {
        name: [member, content]
        for name, (member, content) in found.items()
        if hashes[member] not in unclear
        and not any(path.endswith(f"/{member}") for path in by_name[Path(member).name])
    }
    files.write_json(wheel.with_name(_FILE), kept)
    return set(kept)


def updated(wheel: Wheel, tree: Tree, cache: Cache) -> tuple[Wheel, int]:
    """The wheel with the tree's present text of those files, and how many this call has put in."""
    stored = files.read_json_object(wheel.path.with_name(_FILE))
    edited = {
        was[0]: file
        for file in tree.files
        if isinstance(was := stored.get(file.name), list) and was[1] != file.content
    }
    if not edited:
        return wheel, 0

    def make(folder: Path) -> None:
        cache.journal.action(f"put {', '.join(edited)} into a copy of {wheel.path.name}")
        if not cache.journal.dry_run:
            texts = {name: (tree.root / file.name).read_bytes() for name, file in edited.items()}
            for name, file in edited.items():
                if hashlib.sha256(texts[name]).hexdigest() != file.content:
                    message = f"{file.name} changed while it was being read"
                    raise BuildError(message, hint="Run again.")
            _replace_members(wheel.path, folder / wheel.path.name, texts)

    # Not among the wheels, which CI keeps: there is one for each edit, and it is quickly made.
    entry = cache.entry("edited-wheels", [wheel.sha256, edited])
    count = 0 if entry.ensure(make) else len(edited)
    if count and cache.journal.dry_run:
        return replace(wheel, sha256=files.digest(edited)), count
    path = entry.path / wheel.path.name
    return replace(wheel, path=path, sha256=entry.hashes()[path]), count


def _replace_members(source: Path, target: Path, texts: Mapping[str, bytes]) -> None:
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        assert old.fp and new.fp  # noqa: PT018
        name = dist_info_member(old, "RECORD")
        texts = {**texts, name: _with_hashes(old.read(name), texts)}
        starts = sorted(info.header_offset for info in old.infolist())
        ends = dict(zip(starts, [*starts[1:], old.start_dir], strict=True))
        for info in map(copy.copy, old.infolist()):
            if info.filename in texts:
                new.writestr(info, texts[info.filename])
                continue
            # As it is compressed: compressing all of JAX again takes most of a second.
            old.fp.seek(info.header_offset)
            stored = old.fp.read(ends[info.header_offset] - info.header_offset)
            info.header_offset = new.fp.tell()
            new.fp.write(stored)
            new.filelist.append(info)
            new.start_dir = new.fp.tell()


def _with_hashes(record: bytes, texts: Mapping[str, bytes]) -> bytes:
    lines = record.decode().splitlines(keepends=True)
    for number, line in enumerate(lines):
        member = next(csv.reader([line]), None) or [""]
        if (text := texts.get(member[0])) is not None:
            digest = _as_recorded(hashlib.sha256(text).hexdigest())
            lines[number] = line.replace(f",{member[1]},{member[2]}", f",{digest},{len(text)}")
    return "".join(lines).encode()


def _as_recorded(sha256: str) -> str:
    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(sha256)).decode().rstrip("=")
