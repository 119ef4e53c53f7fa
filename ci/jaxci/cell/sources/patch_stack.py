"""Applies a stack of patch files. The same commit and files always give the same commit."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.config.settings.urlref import UrlRef, without_login
from jaxci.system import Cache, Finished, Runner, SourceError, files
from . import git_commands, repositories
from .repositories import Fetched

_FROM_COMMIT = re.compile(rb"(?m)^From ([0-9a-f]{40}) Mon Sep 17 00:00:00 2001\r?$")
_IS_MAIL = re.compile(rb"From[ :]")
_HAS_CHANGES = re.compile(rb"(?m)^(diff --git |\+\+\+ )")
_FAILED_FILE = re.compile(
    r"(?m)^error: (?:patch failed: (.*):\d+|sha1 information is lacking or useless \((.*)\)\."
    r"|(.*): (?:does not exist in|already exists in|patch does not apply).*)$"
)


@dataclass(frozen=True)
class Patch:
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
    return Patch(key, path, content.lstrip(b"\n") + (b"\n" if not content.endswith(b"\n") else b""))


def counted(patches: Sequence[Patch]) -> str:
    return "1 patch" if len(patches) == 1 else f"{len(patches)} patches"


def patched(
    package: str, base: UrlRef, patches: Sequence[Patch], cache: Cache, runner: Runner
) -> Fetched:
    """A cached checkout of `base`, which names a full commit, with `patches` applied."""

    def make(folder: Path) -> None:
        # A three-way merge needs the versions of the files that the patch was made from.
        repositories.place(base.url, base.ref, folder, cache, runner, history=True)
        for patch in patches:
            runner.journal.action(f"apply {patch.key}, from {patch.path}")
            if not runner.dry_run:
                _apply(package, base.ref, patch, folder, runner)
        repositories.add_submodules(folder, runner)

    key = [base.ref, without_login(base.url), [files.digest(patch.content) for patch in patches]]
    return repositories.kept(cache.entry("checkouts", key), make, runner)


def _apply(package: str, base: str, patch: Patch, folder: Path, runner: Runner) -> None:
    before = git_commands.do(runner, folder, "rev-parse", "HEAD")
    made_from = _FROM_COMMIT.findall(patch.content)
    # Once it is merged, later commits can change its lines, and it would conflict with itself.
    if not (made_from and git_commands.contains(runner, folder, base, made_from[-1].decode())):
        copy = folder / ".git/next.patch"
        copy.write_bytes(patch.content)
        is_mail = _IS_MAIL.match(patch.content)
        finished = (_apply_commits if is_mail else _apply_diff)(copy, folder, runner)
        if finished.status != 0:
            raise _conflict(package, base, patch, folder, finished, runner)
        copy.unlink()
    if git_commands.commit_of(runner, folder, "HEAD") == before:
        runner.journal.note(f"{package} has the patch {patch.key} already, so that can be removed")


def _apply_commits(path: Path, folder: Path, runner: Runner) -> Finished:
    flags = ("--3way", "--keep-cr", "--whitespace=nowarn", "--committer-date-is-author-date")
    return runner.run(git_commands.local(runner, folder, "am", *flags, path))


def _apply_diff(path: Path, folder: Path, runner: Runner) -> Finished:
    flags = ("--3way", "--whitespace=nowarn")
    finished = runner.run(git_commands.local(runner, folder, "apply", *flags, path))
    if (
        finished.status == 0
        and git_commands.ask(runner, folder, "diff", "--cached", "--quiet") is None
    ):
        date = git_commands.do(runner, folder, "log", "-1", "--format=%cI")
        author = {"GIT_AUTHOR_NAME": "jaxci", "GIT_AUTHOR_EMAIL": "jaxci@localhost"}
        dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        git_commands.do(
            runner, folder, "commit", "--quiet", "-m", "Apply a patch", **author, **dates
        )
    return finished


def _conflict(
    package: str, base: str, patch: Patch, folder: Path, finished: Finished, runner: Runner
) -> SourceError:
    unmerged = (
        git_commands.ask(runner, folder, "diff", "-z", "--name-only", "--diff-filter=U") or ""
    )
    names = list(filter(None, unmerged.split("\0")))
    names = names or ["".join(found) for found in _FAILED_FILE.findall(finished.tail)]
    where = f": it conflicts in {', '.join(dict.fromkeys(names))}" if names else ""
    # git's advice is for a folder that is about to be removed.
    said = re.split(r"(?m)^(?:hint: |When you have resolved)", finished.tail)[0]
    return SourceError(
        f"the patch {patch.key} ({patch.path.name}) does not apply to {package} {base[:12]}{where}",
        hint="Nothing was changed. Rebase its branch and run `nox -s sources -- --generate`, or "
        "take it out of the manifest.",
        output=said,
    )
