"""Any `url#ref`, checked out in the cache at the commit that it names now."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from jaxci.config.settings.urlref import UrlRef, without_login
from jaxci.system import Cache, Finished, Runner, SourceError, did_you_mean, files
from jaxci.system.cache import Entry
from . import git_commands

FULL_COMMIT = re.compile(r"[0-9a-fA-F]{40}")
_SHORT_COMMIT = re.compile(r"[0-9a-fA-F]{4,39}")
_ACCESS = "Check the URL, and that `git ls-remote URL` works without asking for a password."
_TREE, _COMMIT = "tree", "commit"


@dataclass(frozen=True)
class Fetched:
    folder: Path
    """In the cache, and shared with other runs. In a dry run, it may not exist."""
    commit: str
    cached: bool


def check_out(wanted: UrlRef, cache: Cache, runner: Runner, *, history: bool = False) -> Fetched:
    """A cached checkout of `url#ref`. With its submodules. A full commit that is in the cache needs
    no network.

    With `history` it also has the branches and tags that a clone would.
    """
    commit = resolve(wanted, cache, runner)
    return at_commit(UrlRef(wanted.url, commit), cache, runner, history=history)


def at_commit(wanted: UrlRef, cache: Cache, runner: Runner, *, history: bool = False) -> Fetched:
    """A cached checkout of a commit that `resolve` has returned."""

    def make(folder: Path) -> None:
        place(wanted.url, wanted.ref, folder, cache, runner, history=history)
        add_submodules(folder, runner)

    key = [wanted.ref, without_login(wanted.url) if history else ""]
    found = kept(cache.entry("checkouts", key), make, runner)
    return Fetched(found.folder, found.commit or wanted.ref, found.cached)


def resolve(wanted: UrlRef, cache: Cache, runner: Runner) -> str:
    """The full commit. A dry run asks no server, and gets the ref back."""
    url, ref = wanted.url, wanted.ref or "HEAD"
    if FULL_COMMIT.fullmatch(ref):
        return ref.lower()
    listed = matching(url, ref, runner)
    if runner.dry_run:
        return ref
    names = (ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}")
    found = {name: listed[name] for name in names if name in listed}
    if len(set(found.values())) > 1:
        raise SourceError(
            f"{ref} is ambiguous in {url}", hint=f"Name one of {' and '.join(found)}."
        )
    if found:
        return next(iter(found.values()))
    if _SHORT_COMMIT.fullmatch(ref):
        with store(url, cache, runner) as folder:
            if commit := git_commands.commit_of(runner, folder, ref):
                return commit
    everything = git_commands.remote(runner, None, "ls-remote", "--heads", "--tags", "--", url)
    known = [name.split("/", 2)[2] for name in _refs(runner.query(everything).stdout)]
    raise SourceError(
        f"looking for {ref} in {url} found no such branch, tag or commit",
        hint=did_you_mean(ref, known) or "A commit that is on no branch must be given in full.",
    )


def matching(url: str, ref: str, runner: Runner) -> dict[str, str]:
    """The commit of each name that ends in `ref`, so that `main` also finds `someone/main`."""
    command = git_commands.remote(runner, None, "ls-remote", "--", url, ref, f"{ref}^{{}}")
    finished = runner.run(command, capture=True)
    return _refs(finished.check(SourceError, f"looking for {ref} in {url}", _ACCESS).stdout)


def kept(entry: Entry, make: Callable[[Path], None], runner: Runner) -> Fetched:
    """A checkout that `make` makes once, and that is put back if anything has changed it."""
    folder = entry.path / _TREE

    def fill(to: Path) -> None:
        make(to / _TREE)
        if not runner.dry_run:
            (to / _COMMIT).write_text(git_commands.do(runner, to / _TREE, "rev-parse", "HEAD"))

    if not runner.dry_run and not (folder / ".git/HEAD").is_file():
        with entry.locked():
            if not (folder / ".git/HEAD").is_file():
                (entry.path / _COMMIT).unlink(missing_ok=True)
    if not entry.ensure(fill):
        return Fetched(folder, "" if runner.dry_run else (entry.path / _COMMIT).read_text(), False)
    commit = (entry.path / _COMMIT).read_text()
    with entry.locked():
        moved = git_commands.commit_of(runner, folder, "HEAD") != commit
        if moved or git_commands.ask(runner, folder, "status", "--porcelain") != "":
            runner.journal.note(f"{folder} was changed, and is put back as it was")
            git_commands.do(runner, folder, "checkout", "--quiet", "--force", "--detach", commit)
            git_commands.do(runner, folder, "clean", "--quiet", "-ffd")
            add_submodules(folder, runner)
    return Fetched(folder, commit, True)


def place(
    url: str, commit: str, folder: Path, cache: Cache, runner: Runner, *, history: bool
) -> None:
    """Makes a repository in `folder` that needs no other, with `commit` checked out."""
    if not history:
        git_commands.do(runner, None, "init", "--quiet", "--template=", folder)
        git_commands.do(runner, folder, "remote", "add", "origin", without_login(url))
        shallow = git_commands.remote(
            runner, folder, "fetch", "--quiet", "--depth=1", "--", url, commit
        )
        # Some servers give no shallow history, and some no commit by its name.
        history = runner.run(shallow).status != 0
        if history:
            files.remove_tree(folder)
    if history:
        with store(url, cache, runner, commit) as source:
            # On one file system the objects are hard links.
            clone = ("clone", "--quiet", "--template=", "--no-checkout")
            git_commands.do(runner, None, *clone, "--", source, folder)
        git_commands.do(runner, folder, "remote", "set-url", "origin", without_login(url))
    git_commands.do(runner, folder, "checkout", "--quiet", "--detach", commit)


def add_submodules(folder: Path, runner: Runner) -> None:
    if (folder / ".gitmodules").is_file():
        update = ("submodule", "update", "--quiet", "--init", "--recursive", "--force")
        runner.run(git_commands.remote(runner, folder, "-c", "core.autocrlf=false", *update)).check(
            SourceError, "fetching the submodules", "Check the URLs in its .gitmodules."
        )


@contextmanager
def store(url: str, cache: Cache, runner: Runner, *commits: str) -> Iterator[Path]:
    """A bare copy of `url` that lasts: one that has `commits`, or without any an up-to-date one."""
    entry = cache.entry("repositories", without_login(url))
    folder = entry.path / "git"

    def lacks(commit: str) -> bool:
        return not runner.dry_run and not git_commands.commit_of(runner, folder, commit)

    def fetch(*refs: str) -> Finished:
        flags = ("--quiet", "--force", "--prune", "--update-shallow")
        return runner.run(git_commands.remote(runner, folder, "fetch", *flags, "--", url, *refs))

    with entry.locked():
        git_commands.do(runner, None, "init", "--quiet", "--bare", "--template=", folder)
        if not commits or runner.dry_run or any(map(lacks, commits)):
            finished = fetch(*(f"refs/{kind}/*:refs/{kind}/*" for kind in ("heads", "tags")))
            finished.check(SourceError, f"fetching {url}", _ACCESS)
        for commit in filter(lacks, commits):
            # That of a pull request, for one, is on no branch.
            if (finished := fetch(f"{commit}:refs/heads/jaxci/{commit}")).status != 0:
                raise SourceError(
                    f"{url} has no commit {commit}",
                    hint="It may never have been pushed, or its branch was rewritten.",
                    output=finished.tail,
                )
        yield folder


def _refs(listing: str) -> dict[str, str]:
    """An annotated tag is listed twice, and the second time with its commit."""
    pairs = (line.split("\t") for line in listing.splitlines())
    return {name.removesuffix("^{}"): commit for commit, name in pairs}
