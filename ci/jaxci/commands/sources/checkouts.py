"""Fetches packages, and puts them in a folder of the user's without losing what is there."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.cell.sources.clone import Clone
from jaxci.cell.sources.packages import PinnedSources, Source
from jaxci.system import SourceError, console, files

# The commit that was put there. HEAD is elsewhere only once the user has moved it.
_MARK = ".git/jaxci-commit"


def fetch(
    packages: PinnedSources, names: Sequence[str], into: Path | None, context: Context
) -> dict[str, dict[str, str]]:
    """Returns what `--json` prints."""
    runner = context.runner
    names = names or packages.chosen
    if not names:
        runner.journal.note("nothing is pinned or overridden. JAXCI_MANIFEST names a manifest")
    if into:
        for name in names:
            _require_free(Clone(into / name, runner))
    found = {name: packages.obtain(name, context.cache, runner) for name in names}
    answer = {}
    for name, source in found.items():
        folder, record = source.folder, source.record
        if into:
            folder = into / name
            _export(source, Clone(folder, runner))
        console.say(f"{name:<{max(map(len, names))}}  {console.short_path(folder)}")
        answer[name] = {"url": record.url, "commit": record.commit}
        answer[name] |= {"patched": record.digest, "folder": str(folder)}
    return answer


def _require_free(target: Clone) -> None:
    if not os.path.lexists(folder := target.folder):
        return
    hint = "Move it away, or choose another folder."
    if not (folder / _MARK).is_file():
        raise SourceError(f"{folder} exists, and jaxci did not make it", hint=hint)
    if not target.is_clean_at((folder / _MARK).read_text()):
        raise SourceError(f"{folder} has changes or commits of its own", hint=hint)


def _export(source: Source, target: Clone) -> None:
    """Checks a package out in `target`. An earlier one keeps its branches and ignored files."""
    commit, folder = source.record.digest, target.folder
    target.runner.journal.action(f"check {source.record.name} out in {folder}")
    if target.runner.dry_run:
        return
    if not folder.exists():
        files.make_ignored_folder(folder.parent)
        partial = folder.with_name(f".{folder.name}.partial")
        files.remove_tree(partial)
        shutil.copytree(source.folder, partial, symlinks=True)
        (partial / _MARK).write_text(commit)
        partial.rename(folder)
    elif target.commit_of("HEAD") != commit:
        target.do("fetch", "--quiet", "--update-shallow", source.folder, "HEAD")
        target.do("checkout", "--quiet", "--no-overwrite-ignore", "--detach", commit)
        (folder / _MARK).write_text(commit)
        target.add_submodules()
