"""Whether a JAX checkout has changes of its own, as opposed to upstream's."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from jaxci.cell.sources import git
from jaxci.system import Runner

_HOSTED = re.compile(r"(?!file:)\w+://|[\w.-]+@")
_UPSTREAM = re.compile(r"[:/](jax-ml|google)/jax(\.git)?/?$")


def own_changes(runner: Runner, root: Path, paths: Sequence[str]) -> list[str] | None:
    """The files under `paths` that it has changed. None where its history is too short to tell."""
    uncommitted = git.ask(runner, root, "status", "--porcelain", "-z", "--no-renames", "--", *paths)
    if uncommitted:
        return [entry[3:] for entry in uncommitted.split("\0")[:-1]]
    fewest = None
    for base in _bases(runner, root):
        changed = git.ask(
            runner, root, "diff-tree", "-r", "-z", "--name-only", base, "HEAD", "--", *paths
        )
        if changed == "":
            return []
        if changed and (fewest is None or changed.count("\0") < len(fewest)):
            fewest = changed.split("\0")[:-1]
    return fewest


def _bases(runner: Runner, root: Path) -> Iterator[str]:
    """Commits that hold nothing of the checkout's own, the likeliest first."""

    def ask(*argv: str) -> list[str]:
        return (git.ask(runner, root, *argv) or "").split()

    yield from ask("describe", "--tags", "--abbrev=0", "--match=jax-v*")
    listed = git.ask(runner, root, "config", "--get-regexp", r"^remote\..*\.url$") or ""
    remotes = re.findall(r"(?m)^remote\.(.*)\.url (.*)", listed)
    for name, url in remotes:
        # A fork's main branch is the fork's own. A path on this machine is taken for a mirror.
        if _UPSTREAM.search(url) or not _HOSTED.match(url):
            yield from ask("merge-base", "HEAD", f"{name}/main") or ask(
                "merge-base", "HEAD", f"{name}/HEAD"
            )
    if not remotes and ask("rev-parse", "--is-shallow-repository") == ["false"]:
        yield from ask("rev-list", "--max-parents=0", "HEAD")
