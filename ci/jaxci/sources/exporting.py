"""Puts a package's checkout in a folder of the user's, and never loses what is there."""

import os
import shutil
from pathlib import Path

from jaxci.sources import commands, repositories
from jaxci.sources.packages import Source
from jaxci.system import files
from jaxci.system.errors import SourceError
from jaxci.system.runner import Runner

# The commit that was put there. HEAD is elsewhere only once the user has moved it.
_MARK = ".git/jaxci-commit"


def require_free(target: Path, runner: Runner) -> None:
    if not os.path.lexists(target):
        return
    hint = "Move it away, or choose another folder."
    if not (target / _MARK).is_file():
        raise SourceError(f"{target} exists, and jaxci did not make it", hint=hint)
    moved = commands.commit_of(runner, target, "HEAD") != (target / _MARK).read_text()
    if moved or commands.ask(runner, target, "status", "--porcelain") != "":
        raise SourceError(f"{target} has changes or commits of its own", hint=hint)


def export(source: Source, target: Path, runner: Runner) -> None:
    """One that is there from an earlier run keeps its branches and its ignored files."""
    commit = source.record.digest
    runner.journal.action(f"check {source.record.name} out in {target}")
    if runner.dry_run:
        return
    if not target.exists():
        files.make_ignored_folder(target.parent)
        partial = target.with_name(f".{target.name}.partial")
        files.remove_tree(partial)
        shutil.copytree(source.folder, partial, symlinks=True)
        (partial / _MARK).write_text(commit)
        partial.rename(target)
    elif commands.commit_of(runner, target, "HEAD") != commit:
        commands.do(runner, target, "fetch", "--quiet", "--update-shallow", source.folder, "HEAD")
        commands.do(runner, target, "checkout", "-q", "--no-overwrite-ignore", "--detach", commit)
        (target / _MARK).write_text(commit)
        repositories.add_submodules(target, runner)
