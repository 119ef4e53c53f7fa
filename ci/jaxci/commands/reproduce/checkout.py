"""A copy of the project as a record describes it, in the cache."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.cell.sources import git, line_ends, repositories, tree
from jaxci.cell.sources.clone import Clone
from jaxci.config.projects import discovery
from jaxci.config.settings.urlref import UrlRef, is_url
from jaxci.results.record import CheckoutRecord, Record
from jaxci.results.recorder import CHANGES
from jaxci.system import RecordError, SourceError, files
from .differences import unsaved

_KIND = "replays"
_STATE = "state.json"


@dataclass(frozen=True)
class Copy:
    top: Path
    home: Path
    """The project's folder in it."""
    differences: list[str]


def restore(record: Record, beside: Path, here: Path, context: Context) -> Copy:
    """The record is in the folder `beside`. The user's own project, `here`, is only read."""
    wanted = record.checkout
    with context.journal.step("checkout") as step:
        if wanted is None:
            step.detail = "a copy of this folder: the run was in no git repository"
            top = _copy_folder(record, here, context)
            return Copy(top, top, [])
        _check(wanted, beside / CHANGES)
        step.detail = wanted.commit[:12] + (f" and {CHANGES}" if wanted.changes else "")
        context.journal.action(
            f"{step.detail}, from this repository or {wanted.url or 'its remotes'}"
        )
        differences = unsaved(wanted)
        top, step.cached = _place([wanted.commit, wanted.changes, wanted.line_ends], context)
        if not step.cached:
            clone = Clone(top, context.runner)
            _clone(wanted, clone, here, context)
            differences += complete(clone, beside / CHANGES if wanted.changes else None)
            if not context.runner.dry_run:
                line_ends.restore(clone, wanted.line_ends)
                _stamp(top, context)
        return Copy(top, top / wanted.folder, differences)


def keep(copy: Copy, context: Context) -> None:
    """Keeps the copy from `clean` and eviction, whether or not it comes to be edited.

    Work can be where no comparison of sources would see it: a stash, a branch, an ignored file.
    """
    context.cache.keep(copy.top.parent)


def has_changes(wanted: CheckoutRecord, patch: Path) -> bool:
    return patch.is_file() and files.sha256(patch) == wanted.changes


def complete(clone: Clone, patch: Path | None) -> list[str]:
    """Adds the submodules and the uncommitted changes to a commit. Returns what will differ."""
    differences = []
    try:
        clone.add_submodules()
    except SourceError:
        differences.append("its submodules could not be fetched")
    if patch:
        clone.do("apply", "--whitespace=nowarn", patch)
    return differences


def _check(wanted: CheckoutRecord, patch: Path) -> None:
    if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", wanted.commit):
        raise RecordError(f"the record's commit, {wanted.commit!r}, is not one")
    if Path(wanted.folder).is_absolute() or ".." in Path(wanted.folder).parts:
        raise RecordError(f"the record's folder, {wanted.folder!r}, is outside its checkout")
    if wanted.changes and not has_changes(wanted, patch):
        fault = "not those" if patch.is_file() else "missing"
        raise RecordError(
            f"the run had uncommitted changes, and {patch} is {fault}",
            hint="Fetch the run's whole folder, not its record alone.",
        )


def _copy_folder(record: Record, here: Path, context: Context) -> Path:
    if record.project.get("kind") == "bundled":
        found = tree.Tree(here, files=[])
    elif not record.sources or record.sources[0].kind != "folder":
        raise RecordError(
            "the record does not say which sources the run had",
            hint="It ended before it had read them, or its repository had no commit.",
        )
    elif not discovery.holds_project(here):
        raise RecordError(
            f"the run was in no git repository, and {here} holds no project",
            hint=f"Run this in a copy of {record.project.get('name')}.",
        )
    else:
        found = tree.read(here, context.runner, context.cache, context.settings.outputs)
    top, is_there = _place(found.digest, context)
    if not (is_there or context.runner.dry_run):
        top.mkdir()
        for file in found.files:
            found.copy_file(file, top)
        _stamp(top, context)
    return top


def _place(key: object, context: Context) -> tuple[Path, bool]:
    """A copy's folder, and whether it is ready. One that someone has worked in is left as it is."""
    cache, dry_run = context.cache, context.runner.dry_run
    for number in itertools.count():
        entry = cache.entry(_KIND, [key, number]).path
        # A replay that is running has its copy to itself.
        if not (dry_run or cache.take(entry)):
            continue
        top = entry / "project"
        state = files.read_json_object(entry / _STATE)
        if state and state == _state(top, context):
            return top, True
        if not state and not cache.is_kept(entry):
            break
    if not dry_run:
        files.remove_tree(entry)
        entry.mkdir()
    return top, False


def _state(top: Path, context: Context) -> dict[str, object]:
    return {"tree": files.digest(tree.read(top, context.runner, context.cache, ()).identity)}


def _stamp(top: Path, context: Context) -> None:
    files.write_json(top.parent / _STATE, _state(top, context))


def _clone(wanted: CheckoutRecord, clone: Clone, here: Path, context: Context) -> None:
    """With the tags and the history, since versions are made from them."""
    runner, commit = context.runner, wanted.commit
    remotes = git.ask(runner, here, "config", "--get-regexp", r"^remote\..*\.url$") or ""
    listed = [*(line.partition(" ")[2] for line in remotes.splitlines()), wanted.url]
    urls = [UrlRef(url).anchored(here).url for url in dict.fromkeys(listed) if is_url(url)]
    said = []
    for url in [None, *urls]:
        try:
            if url:
                repositories.place(UrlRef(url, commit), clone, context.cache, history=True)
                return
            if (local := git.inspect(runner, here)) and git.commit_of(runner, here, commit):
                clone.clone_from(local.top, is_users=True)
                clone.check_out(commit)
                if urls:
                    clone.set_origin(urls[0])
                return
        except SourceError as error:
            said += [error.message, error.output]
            files.remove_tree(clone.folder)
    raise RecordError(
        f"the commit {commit} is not in this folder{''.join(f', nor at {url}' for url in urls)}",
        hint="Run this in a clone that has it. It may never have been pushed.",
        output="\n".join(filter(None, said)),
    )
