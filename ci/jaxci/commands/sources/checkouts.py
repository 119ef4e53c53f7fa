"""Puts a package's checkout in a folder of the user's, and never loses what is there."""

import os
import shutil
from pathlib import Path

from jaxci.cell.sources import git_commands, repositories
from jaxci.cell.sources.packages import Source
from jaxci.system import Runner, SourceError, files

# The commit that was put there. HEAD is elsewhere only once the user has moved it.
_MARK = ".git/jaxci-commit"


def require_free(target: Path, runner: Runner) -> None:
    if not os.path.lexists(target):
        return
    hint = "Move it away, or choose another folder."
    if not (target / _MARK).is_file():
        raise SourceError(f"{target} exists, and jaxci did not make it", hint=hint)
    moved = git_commands.commit_of(runner, target, "HEAD") != (target / _MARK).read_text()
    if moved or git_commands.ask(runner, target, "status", "--porcelain") != "":
        raise SourceError(f"{target} has changes or commits of its own", hint=hint)


def export(source: Source, target: Path, runner: Runner) -> None:
    """Checks a package out in `target`. An earlier one keeps its branches and ignored files."""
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
    elif git_commands.commit_of(runner, target, "HEAD") != commit:
        git_commands.do(
            runner, target, "fetch", "--quiet", "--update-shallow", source.folder, "HEAD"
        )
        git_commands.do(
            runner, target, "checkout", "-q", "--no-overwrite-ignore", "--detach", commit
        )
        (target / _MARK).write_text(commit)
        repositories.add_submodules(target, runner)
