"""Turns the refs in a package's `patches` into patch files' contents."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from jaxci.cell.sources import git_commands, repositories
from jaxci.cell.sources.manifest import ManifestEntry
from jaxci.config.settings.urlref import UrlRef
from jaxci.system import Cache, Runner, SourceError

_MIRROR = "mirror/"
_PULL = re.compile(r"(mirror/)?pull/(\d+)/head")


def file_name(key: str) -> str:
    """The name of a patch's file. A mirror's pull request gets another than upstream's."""
    pull = _PULL.fullmatch(key)
    stem = f"{'mirror-' if pull[1] else ''}PR-{pull[2]}" if pull else re.sub(r"[^\w.+-]", "-", key)
    return f"{stem}.patch"


@contextmanager
def generator(
    name: str, package: ManifestEntry, pin: str, cache: Cache, runner: Runner
) -> Iterator["Generator"]:
    """A generator in a scratch clone, so a private branch stays out of the cached copy."""
    tracked = repositories.resolve(UrlRef(package.url, package.tracking_ref), cache, runner)
    with cache.scratch("patches") as scratch:
        folder = scratch / name
        with repositories.store(package.url, cache, runner, tracked, pin) as source:
            git_commands.do(runner, None, "clone", "-q", "--template=", "-n", "--", source, folder)
        yield Generator(name, package, pin, tracked, folder, runner)


@dataclass(frozen=True)
class Generator:
    name: str
    package: ManifestEntry
    pin: str
    tracked: str
    """Upstream's tracking ref as it is now, since a branch can start from later than the pin."""
    folder: Path
    runner: Runner

    def patch(self, key: str) -> bytes | None:
        """The commits that are the ref's own. None where upstream has them with no trace of it."""
        url, ref = self._origin(key)
        tip = self._fetch(url, ref)
        if not tip:
            raise SourceError(
                f"the patch {key} of {self.name} cannot be fetched: {url} has no {ref}",
                hint="If its branch is gone, take it out of the manifest. To keep its file as it "
                "is, make that the key: `file://patches/…:`.",
            )
        mains = [self.tracked]
        if not key.startswith("pull/"):
            mains += filter(None, [self._fetch(url, self.package.tracking_ref or "HEAD")])
        before = [found for main in mains if (found := self._before_merging(tip, main))]
        if self._before_merging(tip, self.tracked) is None:
            before = [self.pin]
        base = self._ask("merge-base", tip, *before)
        if not base:
            raise SourceError(
                f"the patch {key} shares no history with {self.name}",
                hint=f"Check that {url} is a clone of {self.package.url}, and not a shallow one.",
            )
        if base == tip:
            return None
        if self._ask("rev-list", "--merges", f"{base}..{tip}"):
            tip = self._flattened(key, base, tip)
        flags = ("--stdout", "--no-signature", "--full-index", "--binary")
        command = git_commands.local(
            self.runner, self.folder, "format-patch", *flags, f"{base}..{tip}"
        )
        finished = self.runner.run(command, capture=True).check(SourceError, f"writing out {key}")
        return os.fsencode(finished.stdout) or None

    def _origin(self, key: str) -> tuple[str, str]:
        if key.startswith("pull/"):
            return self.package.url, key
        field = "mirror_url" if key.startswith(_MIRROR) else "extra_dir"
        url = getattr(self.package, field)
        if not url:
            raise SourceError(
                f"the patch {key} of {self.name} comes from its {field}, and it has none",
                hint="`pull/N/head` comes from url, `mirror/REF` from mirror_url, and any other "
                "ref from extra_dir.",
            )
        if (folder := UrlRef(url).folder) and not folder.exists():
            raise SourceError(f"the {field} of {self.name}, {folder}, does not exist")
        return url, key.removeprefix(_MIRROR)

    def _fetch(self, url: str, ref: str) -> str | None:
        listed = repositories.matching(url, ref, self.runner)
        # A clone has most of its branches only as its origin's.
        names = (f"refs/heads/{ref}", f"refs/remotes/origin/{ref}", f"refs/{ref}", ref)
        name = next((name for name in (*names, f"refs/tags/{ref}") if name in listed), None)
        if not name:
            return None
        fetch = ("fetch", "--quiet", "--no-tags", "--update-shallow", "--", url, name)
        self.runner.run(git_commands.remote(self.runner, self.folder, *fetch)).check(
            SourceError, f"fetching {ref} from {url}"
        )
        return git_commands.commit_of(self.runner, self.folder, "FETCH_HEAD")

    def _before_merging(self, tip: str, main: str) -> str | None:
        """`main` as it was before it took `tip` in. None where it took it by a fast-forward."""
        if not git_commands.contains(self.runner, self.folder, main, tip):
            return main
        later = set(self._ask("rev-list", "--ancestry-path", f"{tip}..{main}").split())
        for commit in self._ask("rev-list", "--first-parent", main).split():
            if commit not in later:
                return None if commit == tip else commit
        return None

    def _flattened(self, key: str, base: str, tip: str) -> str:
        """A patch file cannot hold a merge, and a rebase drops what was changed in one."""
        runner, folder = self.runner, self.folder
        git_commands.do(runner, folder, "checkout", "--quiet", "--force", "--detach", tip)
        rebase = git_commands.local(
            runner, folder, "rebase", "--committer-date-is-author-date", base
        )
        if runner.run(rebase).status != 0:
            git_commands.do(runner, folder, "rebase", "--abort")
        elif git_commands.ask(runner, folder, "diff", "--quiet", tip, "HEAD") is not None:
            return git_commands.do(runner, folder, "rev-parse", "HEAD")
        runner.journal.note(f"{key} of {self.name} becomes one commit: its merges change files")
        name, email, date = self._ask("log", "-1", "--format=%an%n%ae%n%aI", tip).split("\n")
        who = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email}
        when = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        squash = ("commit-tree", "-p", base, "-m", f"Apply {key}", f"{tip}^{{tree}}")
        return git_commands.do(runner, folder, *squash, **who, **when)

    def _ask(self, *argv: str) -> str:
        return git_commands.ask(self.runner, self.folder, *argv) or ""
