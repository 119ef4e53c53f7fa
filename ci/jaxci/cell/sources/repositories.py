"""Any `url#ref`, checked out in the cache at the commit that it names now."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from jaxci.config.settings.urlref import UrlRef, without_login
from jaxci.system import Cache, Runner, SourceError, did_you_mean, files
from . import patch_stack
from .clone import Clone, as_user
from .patch_stack import Patch

FULL_COMMIT = re.compile(r"[0-9a-fA-F]{40}")
_SHORT_COMMIT = re.compile(r"[0-9a-fA-F]{4,39}")
_ACCESS = "Check the URL, and that `git ls-remote URL` works without asking for a password."
_TREE, _COMMIT = "tree", "commit"
_MIRRORING = ("--force", "--prune", "--update-shallow")


@dataclass(frozen=True)
class Fetched:
    folder: Path
    """In the cache, and shared with other runs. In a dry run, it may not exist."""
    base: str
    """The commit that the ref named."""
    commit: str
    """The one after the patches."""
    patches: int
    cached: bool

    def in_words(self) -> str:
        if not self.patches:
            return self.base[:12]
        noun = "patch" if self.patches == 1 else "patches"
        return f"{self.base[:12]} + {self.patches} {noun} = {self.commit[:12]}"


def check_out(
    wanted: UrlRef,
    cache: Cache,
    runner: Runner,
    *,
    history: bool = False,
    patches: Sequence[Patch] = (),
) -> Fetched:
    """A cached checkout with its submodules, which is put back if anything has changed it.

    With `history` it also has the branches and tags that a clone would. A full commit that is in
    the cache needs no network.
    """
    base = resolve(wanted, cache, runner)
    # A three-way merge needs the versions of the files that the patch was made from.
    history = history or bool(patches)
    digests = [files.digest(patch.content) for patch in patches]
    entry = cache.entry("checkouts", [base, without_login(wanted.url) if history else "", *digests])
    checkout = Clone(entry.path / _TREE, runner)

    def make(folder: Path) -> None:
        made = Clone(folder / _TREE, runner)
        place(UrlRef(wanted.url, base), made, cache, history=history)
        for patch in patches:
            patch_stack.apply(patch, made, base)
        made.add_submodules()
        runner.write(folder / _COMMIT, made.commit_of("HEAD"))

    with entry.locked():
        if not runner.dry_run and not (checkout.folder / ".git/HEAD").is_file():
            # The entry's stamp covers this file, and not the repository.
            (entry.path / _COMMIT).unlink(missing_ok=True)
    cached = entry.ensure(make)
    if runner.dry_run and not cached:
        return Fetched(checkout.folder, base, "" if patches else base, len(patches), cached)
    commit = (entry.path / _COMMIT).read_text()
    with entry.locked():
        if cached and not checkout.is_clean_at(commit):
            runner.journal.note(f"{checkout.folder} was changed, and is put back as it was")
            checkout.reset_to(commit)
            checkout.add_submodules()
    return Fetched(checkout.folder, base, commit, len(patches), cached)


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
        hint = f"Name one of {' and '.join(found)}."
        raise SourceError(f"{ref} is ambiguous in {url}", hint=hint)
    if found:
        return next(iter(found.values()))
    if _SHORT_COMMIT.fullmatch(ref):
        with mirror(url, cache, runner) as copy:
            if commit := copy.commit_of(ref):
                return commit
    everything = runner.query(as_user(runner, "ls-remote", "--heads", "--tags", "--", url))
    known = [name.split("/", 2)[2] for name in _refs(everything.stdout)]
    raise SourceError(
        f"looking for {ref} in {url} found no such branch, tag or commit",
        hint=did_you_mean(ref, known) or "A commit that is on no branch must be given in full.",
    )


def matching(url: str, ref: str, runner: Runner) -> dict[str, str]:
    """The commit of each name that ends in `ref`, so that `main` also finds `someone/main`."""
    finished = runner.run(as_user(runner, "ls-remote", "--", url, ref, f"{ref}^{{}}"), capture=True)
    return _refs(finished.check(SourceError, f"looking for {ref} in {url}", _ACCESS).stdout)


def place(wanted: UrlRef, target: Clone, cache: Cache, *, history: bool) -> None:
    """Makes `target` a repository that needs no other, with a full commit checked out."""
    url, commit = wanted
    if history or not _fetch_alone(url, commit, target):
        with mirror(url, cache, target.runner, commit) as source:
            target.clone_from(source.folder)
        target.set_origin(url)
    target.check_out(commit)


def _fetch_alone(url: str, commit: str, target: Clone) -> bool:
    """Some servers give no shallow history, and some no commit by its name."""
    target.init()
    target.do("remote", "add", "origin", without_login(url))
    if target.fetch(url, commit, flags=("--depth=1",)).status == 0:
        return True
    files.remove_tree(target.folder)
    return False


@contextmanager
def mirror(url: str, cache: Cache, runner: Runner, *commits: str) -> Iterator[Clone]:
    """A bare copy of `url` that lasts: one that has `commits`, or without any an up-to-date one."""
    entry = cache.entry("repositories", without_login(url))
    copy = Clone(entry.path / "git", runner)
    with entry.locked():
        copy.init("--bare")
        if runner.dry_run or not commits or not all(map(copy.commit_of, commits)):
            refs = ("refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*")
            copy.fetch(url, *refs, flags=_MIRRORING).check(SourceError, f"fetching {url}", _ACCESS)
        for commit in commits:
            if runner.dry_run or copy.commit_of(commit):
                continue
            # That of a pull request, for one, is on no branch.
            finished = copy.fetch(url, f"{commit}:refs/heads/jaxci/{commit}", flags=_MIRRORING)
            if finished.status != 0:
                raise SourceError(
                    f"{url} has no commit {commit}",
                    hint="It may never have been pushed, or its branch was rewritten.",
                    output=finished.tail,
                )
        yield copy


def _refs(listing: str) -> dict[str, str]:
    """An annotated tag is listed twice, and the second time with its commit."""
    pairs = (line.split("\t") for line in listing.splitlines())
    return {name.removesuffix("^{}"): commit for commit, name in pairs}
