"""A copy of the project as a record describes it, in the cache."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.cell.sources import git, git_commands, line_ends, repositories, tree
from jaxci.config.projects import discovery
from jaxci.config.settings.urlref import UrlRef, is_url, without_login
from jaxci.results.record import CheckoutRecord, Record
from jaxci.results.recorder import CHANGES
from jaxci.system import Cache, RecordError, Runner, SourceError, files
from .differences import unsaved

_KIND = "replays"
_STATE = "state.json"


@dataclass
class CheckoutRestorer:
    here: Path
    """The user's own project, which is only read."""
    outputs: Sequence[Path]
    cache: Cache
    runner: Runner
    differences: list[str] = field(default_factory=list)

    def restore(self, record: Record, beside: Path) -> Path:
        """The project's folder. `beside` is the one that the record is in."""
        wanted = record.checkout
        with self.runner.journal.step("checkout") as step:
            if wanted is None:
                step.detail = "a copy of this folder: the run was in no git repository"
                return self._copy(record)
            if not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", wanted.commit):
                raise RecordError(f"the record's commit, {wanted.commit!r}, is not one")
            if Path(wanted.folder).is_absolute() or ".." in Path(wanted.folder).parts:
                raise RecordError(
                    f"the record's folder, {wanted.folder!r}, is outside its checkout"
                )
            patch = self._patch(wanted, beside / CHANGES)
            step.detail = wanted.commit[:12] + (f" and {CHANGES}" if patch else "")
            self.runner.journal.action(
                f"{step.detail}, from this repository or {wanted.url or 'its remotes'}"
            )
            top, step.cached = self._place(
                [wanted.commit, patch and wanted.changes, wanted.line_ends]
            )
            if not step.cached:
                self._clone(wanted, top)
                if patch:
                    git_commands.do(self.runner, top, "apply", "--whitespace=nowarn", patch)
                if not self.runner.dry_run:
                    line_ends.restore(top, wanted.line_ends, self.runner)
                self._stamp(top)
            return top / wanted.folder

    def keep(self, home: Path) -> None:
        """Keeps the copy from `clean` and eviction, whether or not it comes to be edited.

        Work can be where no comparison of sources would see it: a stash, a branch, an ignored file.
        """
        for entry in self.cache.contents(_KIND):
            if home.is_relative_to(entry):
                self.cache.keep(entry)

    def _copy(self, record: Record) -> Path:
        is_bundled = record.project.get("kind") == "bundled"
        if not is_bundled and not any(source.kind == "folder" for source in record.sources[:1]):
            raise RecordError(
                "the record does not say which sources the run had",
                hint="It ended before it had read them, or its repository had no commit.",
            )
        if not is_bundled and not discovery.holds_project(self.here):
            raise RecordError(
                f"the run was in no git repository, and {self.here} holds no project",
                hint=f"Run this in a copy of {record.project.get('name')}.",
            )
        found = None if is_bundled else tree.read(self.here, self.runner, self.cache, self.outputs)
        top, is_there = self._place(found and found.digest)
        if not (is_there or self.runner.dry_run):
            top.mkdir()
            if found:
                for file in found.files:
                    found.copy_file(file, top)
            self._stamp(top)
        return top

    def _patch(self, wanted: CheckoutRecord, path: Path) -> Path | None:
        self.differences += unsaved(wanted)
        if not wanted.changes:
            return None
        if not path.is_file() or files.sha256(path) != wanted.changes:
            raise RecordError(
                f"the run had uncommitted changes, and {path} is "
                + ("not those" if path.is_file() else "missing"),
                hint="Fetch the run's whole folder, not its record alone.",
            )
        return path

    def _place(self, key: object) -> tuple[Path, bool]:
        """An earlier copy, unless someone has worked in it: that one is left as it is."""
        for number in itertools.count():
            entry = self.cache.entry(_KIND, [key, number])
            # A replay that is running has its copy to itself.
            if not (self.runner.dry_run or self.cache.take(entry.path)):
                continue
            top = entry.path / "project"
            state = files.read_json_object(entry.path / _STATE)
            if not state and self.cache.is_kept(entry.path):
                continue
            if not state and not self.runner.dry_run:
                files.remove_tree(entry.path)
                entry.path.mkdir()
            if not state or state == self._state(top):
                return top, bool(state)
        raise AssertionError

    def _state(self, top: Path) -> dict[str, object]:
        return {"tree": files.digest(tree.read(top, self.runner, self.cache, ()).identity)}

    def _stamp(self, top: Path) -> None:
        if not self.runner.dry_run:
            files.write_json(top.parent / _STATE, self._state(top))

    def _clone(self, wanted: CheckoutRecord, top: Path) -> None:
        """With the tags and the history, since versions are made from them."""
        runner, commit = self.runner, wanted.commit
        remotes = git.ask(runner, self.here, "config", "--get-regexp", r"^remote\..*\.url$") or ""
        urls = [*(line.partition(" ")[2] for line in remotes.splitlines()), wanted.url]
        urls = [str(UrlRef(url).anchored(self.here)) for url in dict.fromkeys(urls) if is_url(url)]
        said = []
        for url in [None, *urls]:
            try:
                if url:
                    repositories.place(url, commit, top, self.cache, runner, history=True)
                elif not self._clone_here(commit, top, urls):
                    continue
            except SourceError as error:
                said += [error.message, error.output]
                files.remove_tree(top)
                continue
            try:
                repositories.add_submodules(top, runner)
            except SourceError:
                self.differences.append("its submodules could not be fetched")
            return
        raise RecordError(
            f"the commit {commit} is not in this folder{''.join(f', nor at {u}' for u in urls)}",
            hint="Run this in a clone that has it. It may never have been pushed.",
            output="\n".join(filter(None, said)),
        )

    def _clone_here(self, commit: str, top: Path, urls: Sequence[str]) -> bool:
        runner, local = self.runner, git.inspect(self.runner, self.here)
        if not local or git.ask(runner, self.here, "cat-file", "-e", commit) is None:
            return False
        # Unlike a fetch, this links the objects, and brings those that are on no branch.
        clone = ("clone", "--quiet", "--template=", "--no-checkout", "--", local.top, top)
        runner.run(git_commands.remote(runner, None, *clone)).check(SourceError, "cloning")
        git_commands.do(runner, top, "checkout", "--quiet", "--detach", commit)
        for url in urls[:1]:
            # A submodule's address can be relative to this one.
            git_commands.do(runner, top, "remote", "set-url", "origin", without_login(url))
        return True
