"""Requirements by URL, whose content can change while their text stays the same."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from msgspec import structs
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from jaxci.config.settings.urlref import without_login
from jaxci.system import Command, Runner, files
from .request import Pin, Request, local_path

# The repository, and the branch, tag or commit. A login ends before the first slash of the path.
_GIT_URL = re.compile(r"git\+(\w+://[^/\s]*/[^@#\s]*)(?:@([^#\s]+))?")
_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_GIT_SECONDS = 10


def commits(urls: Iterable[str]) -> dict[str, str]:
    """The commit of each git repository among the `direct_urls` of a record."""
    found = filter(None, map(_GIT_URL.match, urls))
    return {_repository(url[1]): url[2] for url in found if _COMMIT.fullmatch(url[2] or "")}


def settled(request: Request, pinned: Mapping[str, str]) -> Request:
    """The request with the `pinned` commits, and its own wheels in place of their folders."""
    local = [wheel.name for wheel, _ in request.wheels]

    def at_commit(url: re.Match[str]) -> str:
        commit = pinned.get(_repository(url[1]))
        return f"git+{url[1]}@{commit}" if commit else url[0]

    def changed(lines: Iterable[str]) -> tuple[str, ...]:
        return tuple(_GIT_URL.sub(at_commit, _without_folder(line, local)) for line in lines)

    wheels = [(replace(w, requires=changed(w.requires)), extras) for w, extras in request.wheels]
    lines, limits = changed(request.requirements), changed(request.constraints)
    return replace(request, requirements=lines, constraints=limits, wheels=wheels)


def with_state(pin: Pin) -> Pin:
    """The pin with its file's hash, if that file is on this machine and can be replaced."""
    download = pin.wheel or pin.sdist
    path = local_path(pin.direct or (download.url if download else ""))
    if not (path and path.is_file()):
        return structs.replace(pin, state="")
    signature = tuple(files.signature(path))
    if signature == pin.signature:
        return pin
    return structs.replace(pin, state=files.sha256(path), signature=signature)


def has_moved(pin: Pin, runner: Runner) -> bool:
    """Whether the branch or tag that a pin was required by is now at another commit."""
    url, ref = _GIT_URL.match(pin.direct), pin.revision or "HEAD"
    if not url or not url[2] or url[2].startswith(ref) or runner.dry_run:
        return False
    listed = _ask_server(url[1], ref, runner)
    if listed is None:
        runner.journal.note(f"{pin.name} stays at {url[2][:12]}: its repository cannot be reached")
        return False
    names = [f"{folder}{ref}" for folder in ("", "refs/heads/", "refs/tags/")]
    return url[2] not in {listed.get(name + end) for name in names for end in ("", "^{}")}


@cache
def _ask_server(url: str, ref: str, runner: Runner) -> dict[str, str] | None:
    """Once a run, since a firewall can make each question wait until its time limit."""
    argv = ["git", "ls-remote", "--", url, ref, f"{ref}^{{}}"]
    command = Command(argv, Path("/"), {"GIT_TERMINAL_PROMPT": "0"})
    finished = runner.query(command, timeout=_GIT_SECONDS)
    lines = [line.partition("\t") for line in finished.stdout.splitlines()]
    return None if finished.status else {name: commit for commit, _, name in lines}


def _repository(url: str) -> str:
    return without_login(url).rstrip("/").removesuffix(".git")


def _without_folder(line: str, names: Collection[str]) -> str:
    with suppress(InvalidRequirement):
        if "file:" in line and (parsed := Requirement(line)).url:
            parsed.url = None if canonicalize_name(parsed.name) in names else parsed.url
            return str(parsed)
    return line
