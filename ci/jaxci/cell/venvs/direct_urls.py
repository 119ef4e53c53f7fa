"""Requirements by URL, whose content can change while their text stays the same."""

import re
from functools import cache
from pathlib import Path

from msgspec import structs

from jaxci.system import Command, Runner, files
from . import uv_project
from .request import Pin, local_path

# The repository, and the branch, tag or commit. A login ends before the first slash of the path.
GIT_URL = re.compile(r"git\+(\w+://[^/\s]*/[^@#\s]*)(?:@([^#\s]+))?")
_GIT_SECONDS = 10


def with_state(pin: Pin) -> Pin:
    """The pin with a digest of its file or folder, if that is on this machine."""
    path = local_path(pin.direct or pin.url)
    if path and path.is_dir():
        return structs.replace(pin, state=files.digest(uv_project.declarations(path)))
    if not (path and path.is_file()):
        return structs.replace(pin, state="")
    signature = tuple(files.signature(path))
    if signature == pin.signature:
        return pin
    return structs.replace(pin, state=files.sha256(path), signature=signature)


def has_moved(pin: Pin, runner: Runner) -> bool:
    """Whether the branch or tag that a pin was required by is now at another commit."""
    url, ref = GIT_URL.match(pin.direct), pin.revision or "HEAD"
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
