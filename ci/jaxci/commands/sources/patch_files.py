"""Turns the refs in a package's `patches` into patch files' contents."""

import os
import re
from dataclasses import dataclass

from jaxci.cell.sources import repositories
from jaxci.cell.sources.clone import Clone, authored
from jaxci.cell.sources.manifest import ManifestEntry
from jaxci.config.settings.urlref import UrlRef
from jaxci.system import SourceError

_MIRROR = "mirror/"
_PULL = re.compile(r"(mirror/)?pull/(\d+)/head")


def file_name(key: str) -> str:
    """The name of a patch's file. A mirror's pull request gets another than upstream's."""
    if pull := _PULL.fullmatch(key):
        return f"{'mirror-' if pull[1] else ''}PR-{pull[2]}.patch"
    return re.sub(r"[^\w.+-]", "-", key) + ".patch"


@dataclass(frozen=True)
class PatchMaker:
    name: str
    package: ManifestEntry
    pin: str
    tracked: str
    """Upstream's tracking ref as it is now, since a branch can start from later than the pin."""
    clone: Clone
    """A scratch one, so that a private branch stays out of the cached copy."""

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
        base = self.clone.ask("merge-base", tip, *self._mains_without(tip, key, url))
        if not base:
            raise SourceError(
                f"the patch {key} shares no history with {self.name}",
                hint=f"Check that {url} is a clone of {self.package.url}, and not a shallow one.",
            )
        if base == tip:
            return None
        if self.clone.ask("rev-list", "--merges", f"{base}..{tip}"):
            tip = self._flattened(key, base, tip)
        flags = ("--stdout", "--no-signature", "--full-index", "--binary")
        finished = self.clone.run("format-patch", *flags, f"{base}..{tip}", capture=True)
        return os.fsencode(finished.check(SourceError, f"writing out {key}").stdout) or None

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

    def _fetch(self, url: str, ref: str) -> str:
        """The ref's commit, if there is such a ref."""
        listed = repositories.matching(url, ref, self.clone.runner)
        # A clone has most of its branches only as its origin's.
        for prefix in ("refs/heads/", "refs/remotes/origin/", "refs/", "", "refs/tags/"):
            if prefix + ref in listed:
                fetched = self.clone.fetch(
                    url, prefix + ref, flags=("--no-tags", "--update-shallow")
                )
                fetched.check(SourceError, f"fetching {ref} from {url}")
                return self.clone.commit_of("FETCH_HEAD")
        return ""

    def _mains_without(self, tip: str, key: str, url: str) -> list[str]:
        """Upstream's main branch and that of the ref's repository, before they had the ref."""
        upstream = self._before_merging(tip, self.tracked)
        if not upstream:
            return [self.pin]
        if key.startswith("pull/"):
            return [upstream]
        main = self._fetch(url, self.package.tracking_ref or "HEAD")
        own = main and self._before_merging(tip, main)
        return [upstream, own] if own else [upstream]

    def _before_merging(self, tip: str, main: str) -> str | None:
        """`main` as it was before it took `tip` in. None where it took it by a fast-forward."""
        if not self.clone.is_ancestor(tip, of=main):
            return main
        later = set(self.clone.ask("rev-list", "--ancestry-path", f"{tip}..{main}").split())
        for commit in self.clone.ask("rev-list", "--first-parent", main).split():
            if commit not in later:
                return None if commit == tip else commit
        return None

    def _flattened(self, key: str, base: str, tip: str) -> str:
        """A patch file cannot hold a merge, and a rebase drops what was changed in one."""
        clone = self.clone
        clone.check_out(tip)
        if clone.run("rebase", "--committer-date-is-author-date", base).status != 0:
            clone.do("rebase", "--abort")
        elif clone.succeeds("diff", "--quiet", tip, "HEAD"):
            return clone.commit_of("HEAD")
        clone.runner.journal.note(
            f"{key} of {self.name} becomes one commit: its merges change files"
        )
        author = authored(*clone.ask("log", "-1", "--format=%an%n%ae%n%aI", tip).split("\n"))
        return clone.do(
            "commit-tree", "-p", base, "-m", f"Apply {key}", f"{tip}^{{tree}}", **author
        )
