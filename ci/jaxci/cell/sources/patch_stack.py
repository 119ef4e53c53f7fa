"""Applies a stack of patch files. The same commit and files always give the same commit."""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.system import Finished, SourceError, files
from .clone import Clone, authored

_MERGING = ("--3way", "--whitespace=nowarn")
_FROM_COMMIT = re.compile(rb"(?m)^From ([0-9a-f]{40}) Mon Sep 17 00:00:00 2001\r?$")
_IS_MAIL = re.compile(rb"From[ :]")
_HAS_CHANGES = re.compile(rb"(?m)^(diff --git |\+\+\+ )")
_FAILED_FILE = re.compile(
    r"(?m)^error: (?:patch failed: (.*):\d+|sha1 information is lacking or useless \((.*)\)\."
    r"|(.*): (?:does not exist in|already exists in|patch does not apply).*)$"
)


@dataclass(frozen=True)
class Patch:
    package: str
    key: str
    """Its name in the manifest."""
    path: Path
    content: bytes = field(repr=False)


def read(key: str, path: Path, package: str) -> Patch:
    try:
        content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise SourceError(
            f"the patch {key} of {package} cannot be read from {path}: {error.strerror}",
            hint="`nox -s sources -- --generate` writes the patch files.",
        ) from None
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        content = files.read_text(path, SourceError).encode()
    # git ends its own lines with LF, so such a file was converted as a whole.
    if content.partition(b"\n")[0].endswith(b"\r"):
        content = content.replace(b"\r\n", b"\n")
    if not _HAS_CHANGES.search(content):
        raise SourceError(
            f"the patch {key} of {package}, {path}, holds no changes",
            hint="A patch is what `git format-patch --stdout` or `git diff` prints.",
        )
    return Patch(package, key, path, content.lstrip(b"\n").removesuffix(b"\n") + b"\n")


def apply(patch: Patch, clone: Clone, base: str) -> None:
    """Commits the patch in `clone`, whose stack starts at `base`."""
    journal = clone.runner.journal
    journal.action(f"apply {patch.key}, from {patch.path}")
    if journal.dry_run:
        return
    before = clone.commit_of("HEAD")
    made_from = _FROM_COMMIT.findall(patch.content)
    # Once it is merged, later commits can change its lines, and it would conflict with itself.
    if not (made_from and clone.is_ancestor(made_from[-1].decode(), of=base)):
        copy = clone.folder / ".git/next.patch"
        copy.write_bytes(patch.content)
        if _IS_MAIL.match(patch.content):
            flags = ("--keep-cr", "--committer-date-is-author-date")
            finished = clone.run("am", *_MERGING, *flags, copy)
        else:
            finished = _commit_diff(copy, clone)
        if finished.status != 0:
            raise _conflict(patch, clone, base, finished)
        copy.unlink()
    if clone.commit_of("HEAD") == before:
        journal.note(f"{patch.package} has the patch {patch.key} already, so that can be removed")


def _commit_diff(path: Path, clone: Clone) -> Finished:
    finished = clone.run("apply", *_MERGING, path)
    if finished.status == 0 and not clone.succeeds("diff", "--cached", "--quiet"):
        author = authored("jaxci", "jaxci@localhost", clone.do("log", "-1", "--format=%cI"))
        clone.do("commit", "--quiet", "-m", "Apply a patch", **author)
    return finished


def _conflict(patch: Patch, clone: Clone, base: str, finished: Finished) -> SourceError:
    names = clone.ask("diff", "-z", "--name-only", "--diff-filter=U").split("\0")[:-1]
    names = names or ["".join(found) for found in _FAILED_FILE.findall(finished.tail)]
    where = f": it conflicts in {', '.join(dict.fromkeys(names))}" if names else ""
    # git's advice is for a folder that is about to be removed.
    said = re.split(r"(?m)^(?:hint: |When you have resolved)", finished.tail)[0]
    return SourceError(
        f"the patch {patch.key} ({patch.path.name}) does not apply to {patch.package} "
        f"{base[:12]}{where}",
        hint="Nothing was changed. Rebase its branch and run `nox -s sources -- --generate`, or "
        "take it out of the manifest.",
        output=said,
    )
