"""Saves a checkout's uncommitted changes as a patch, so that a replay can restore them."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.config.settings.urlref import without_login
from jaxci.results.record import CheckoutRecord
from jaxci.results.recorder import CHANGES
from jaxci.system import SourceError, files
from jaxci.system.redaction import redact
from . import file_list, git, line_ends

LARGEST_CHANGES = 16 << 20
_HAS_SECRET = "its changes hold a secret"
# The patch is uploaded with the record, and any other untracked file may hold credentials.
# Shell scripts are not listed, since that is where people export them.
_SOURCE_CODE = (
    *("*.py", "*.pyi", "*.pyx", "*.pxd", "py.typed", "*.rs", "*.f90", "*.proto", "*.mlir"),
    *("*.c", "*.cc", "*.cpp", "*.cxx", "*.h", "*.hh", "*.hpp", "*.cu", "*.cuh", "*.hip"),
    *("CMakeLists.txt", "*.cmake", "meson.build", "BUILD", "BUILD.bazel", "*.bzl"),
)
# The objects are thrown away, and the patch is to have the files' own line ends.
_CONFIG = (
    *("core.splitIndex=false", "core.looseCompression=0", "core.fsync=none"),
    *("core.autocrlf=false", "core.safecrlf=false", "core.ignoreStat=false"),
)
# Whatever the user's configuration says, `git apply` must read the result.
_DIFF = (
    *("-c", "core.quotePath=false", "diff", "--binary", "--no-color", "--no-ext-diff"),
    *("--no-textconv", "--no-renames", "--no-relative", "--ignore-submodules", "--unified=3"),
    *("--src-prefix=a/", "--dst-prefix=b/"),
)


def save(home: Path, path: Path, context: Context) -> CheckoutRecord | None:
    """Writes the patch to `path`, and describes the checkout. None outside a git repository."""
    runner = context.runner
    found = git.holding(runner, home)
    if not (found and found.commit):
        return None
    redact.allow(found.commit)
    pattern = r"^(remote\.origin\.url|core\.autocrlf|core\.eol)$"
    lines = (git.ask(runner, found.top, "config", "--get-regexp", pattern) or "").splitlines()
    config = {name: value for name, _, value in (line.partition(" ") for line in lines)}
    url = without_login(config.get("remote.origin.url", "").strip())
    record = CheckoutRecord(found.commit, url, folder=str(home.relative_to(found.top)))
    record.line_ends = line_ends.converted(found.top, home, config, runner)
    changed = git.ask(runner, found.top, "status", "--porcelain", "-z", "--no-renames", "-uall")
    entries = (changed or "").split("\0")[:-1]
    tracked = {entry[3:] for entry in entries if entry[0] != "?"}
    unknown = (entry[3:].rstrip("/") for entry in entries if entry[0] == "?")
    untracked = {*file_list.without_leftovers(found.top, unknown, context.settings.outputs)}
    names = sorted(tracked | untracked)
    record.left_out = _unfit(found.top, names, untracked)
    if kept := _screen(found.top, [name for name in names if name not in record.left_out], record):
        try:
            if patch := _without_secrets(_diff(found, kept, context), record):
                files.write(path, patch)
                record.changes = files.sha256(path)
        except SourceError:
            record.left_out |= dict.fromkeys(kept, "git could not describe it")
            runner.journal.note("the uncommitted changes could not be saved for a replay")
    record.left_out = {redact(name): reason for name, reason in record.left_out.items()}
    return record


def _unfit(top: Path, names: list[str], untracked: set[str]) -> dict[str, str]:
    """The files that are left out whatever they hold, each with the reason."""
    sizes = dict.fromkeys(names, 0)
    for name in names:
        with suppress(OSError):
            sizes[name] = (top / name).lstat().st_size
    reasons, total = {}, 0
    for name in sorted(names, key=lambda name: (name in untracked, sizes[name])):
        path = top / name
        if os.path.lexists(path / ".git") and not path.is_symlink():
            reasons[name] = "it is a repository of its own"
        elif name in untracked and not files.matches(path.name, *_SOURCE_CODE):
            reasons[name] = "it is not source code, and `git add` had not been run on it"
        elif total + sizes[name] > LARGEST_CHANGES:
            reasons[name] = f"the changed files come to more than {LARGEST_CHANGES >> 20} MiB"
        else:
            total += sizes[name]
    return reasons


def _screen(top: Path, names: list[str], record: CheckoutRecord) -> list[str]:
    """The files to save. Puts in the record what a patch would not show: secrets and line ends."""
    has_attributes = (top / ".gitattributes").exists()
    for name in names:
        path = top / name
        if path.is_symlink() or not _is_there(path):
            continue
        content = path.read_bytes()
        kind = line_ends.of_text(content)
        if _is_binary_with_secret(content):
            record.left_out[name] = _HAS_SECRET
        elif kind == "crlf" or (kind and has_attributes):
            record.line_ends[name] = kind
    return [name for name in names if name not in record.left_out]


def _diff(found: git.Checkout, names: list[str], context: Context) -> bytes:
    """With an index and objects of its own, so that the user's repository is only read."""
    with context.cache.scratch("changes") as scratch:
        (scratch / "objects").mkdir()
        alone = {
            "GIT_INDEX_FILE": str(scratch / "index"),
            "GIT_OBJECT_DIRECTORY": str(scratch / "objects"),
        }
        reading = alone | {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{found.common_dir}/objects"'}
        config = [word for setting in _CONFIG for word in ("-c", setting)]

        def run(*argv: str, env: dict[str, str], listed: Iterable[str] = ()) -> None:
            stdin = scratch / "names"
            stdin.write_bytes(b"".join(os.fsencode(name) + b"\0" for name in listed))
            finished = git.query(context.runner, found.top, *config, *argv, env=env, stdin=stdin)
            finished.check(SourceError, f"git {argv[0]}")

        present = {name for name in names if _is_there(found.top / name)}
        gone = set(names) - present
        run("read-tree", "HEAD", env=reading)
        # `git add` would match each name against every other. These take them one by one.
        run("update-index", "-z", "--force-remove", "--stdin", env=reading, listed=gone)
        # Adding would change the time of each object that it finds in the user's repository.
        run(
            "update-index", "-z", "--add", "--replace", "--stdin", env=alone, listed=sorted(present)
        )
        run(*_DIFF, "--cached", f"--output={scratch / CHANGES}", "HEAD", env=reading)
        return (scratch / CHANGES).read_bytes()


def _is_there(path: Path) -> bool:
    """As a file or a link, and not by way of a link that has taken a folder's place."""
    return (path.is_symlink() or path.is_file()) and path.parent.resolve() == path.parent


def _without_secrets(patch: bytes, record: CheckoutRecord) -> bytes:
    """Masking one would spoil the patch, so the whole file is left out."""
    kept = []
    for part in re.split(rb"(?m)^(?=diff --git )", patch):
        if redact.finds_secret(text := part.decode(errors="replace")):
            name = text.partition("\n")[0].replace('"', "").rpartition(" b/")[2]
            record.left_out[name] = _HAS_SECRET
        else:
            kept.append(part)
    return b"".join(kept)


def _is_binary_with_secret(content: bytes) -> bool:
    """The patch has such a file encoded, where no secret would show."""
    texts = (content.decode(encoding, "replace") for encoding in ("utf-8", "utf-16"))
    return b"\0" in content and any(map(redact.finds_secret, texts))
