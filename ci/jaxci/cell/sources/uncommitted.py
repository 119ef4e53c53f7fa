"""Saves a checkout's uncommitted changes as a patch, so that a replay can restore them."""

import json
import os
import re
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

import msgspec

from jaxci.cell.context import Context
from jaxci.config.settings.urlref import without_login
from jaxci.results.record import CheckoutRecord
from jaxci.results.recorder import CHANGES
from jaxci.system import Cache, Command, Runner, SourceError, files
from jaxci.system.redaction import redact
from . import file_list, git, line_ends
from .hashes import Hashes

LARGEST_CHANGES = 16 << 20
_HAS_SECRET = "its changes hold a secret"
# The patch is uploaded with the record, and any other untracked file may hold credentials.
# Shell scripts are not listed, since that is where people export them.
_SOURCE_CODE = (
    *("*.py", "*.pyi", "*.pyx", "*.pxd", "py.typed", "*.rs", "*.f90", "*.proto", "*.mlir"),
    *("*.c", "*.cc", "*.cpp", "*.cxx", "*.h", "*.hh", "*.hpp", "*.cu", "*.cuh", "*.hip"),
    *("CMakeLists.txt", "*.cmake", "meson.build", "BUILD", "BUILD.bazel", "*.bzl"),
)
_DESCRIPTION = "description.json"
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
    found = git.inspect(runner, home)
    if not (found and found.commit):
        return None
    if found.top != home and git.ask(runner, home, "check-ignore", "."):
        return None
    redact.allow(found.commit)
    pattern = r"^(remote\.origin\.url|core\.autocrlf|core\.eol)$"
    lines = (git.ask(runner, found.top, "config", "--get-regexp", pattern) or "").splitlines()
    config = {name: value for name, _, value in (line.partition(" ") for line in lines)}
    url = without_login(config.get("remote.origin.url", "").strip())
    folder = str(home.relative_to(found.top))
    record = CheckoutRecord(found.commit, url, folder)
    record.line_ends = line_ends.converted(found.top, home, config, runner)
    changed = git.ask(runner, found.top, "status", "--porcelain", "-z", "--no-renames", "-uall")
    entries = (changed or "").split("\0")[:-1]
    tracked = {entry[3:] for entry in entries if entry[0] != "?"}
    unknown = (entry[3:].rstrip("/") for entry in entries if entry[0] == "?")
    untracked = {*file_list.without_leftovers(found.top, unknown, context.settings.outputs)}
    if names := sorted(tracked | untracked):
        _save_changes(found, names, untracked, record, path, context.cache, runner)
    record.left_out = {redact(name): reason for name, reason in record.left_out.items()}
    return record


def _save_changes(
    found: git.Checkout,
    names: list[str],
    untracked: set[str],
    record: CheckoutRecord,
    path: Path,
    cache: Cache,
    runner: Runner,
) -> None:
    """The patch is kept in the cache, since git takes long over thousands of new files."""
    stats = {name: _stat(f"{found.top}/{name}") for name in names}
    record.left_out = _unfit(found.top, stats, untracked)
    kept = [name for name in names if name not in record.left_out]
    hashes = Hashes(cache, [found.top, CHANGES])
    contents = [_content(f"{found.top}/{name}", stats[name], hashes) for name in kept]
    hashes.save()
    entry = cache.entry("changes", [found.top, found.commit, kept, contents, redact.digest])
    try:
        entry.ensure(lambda folder: _describe(found, kept, folder, cache, runner))
    except SourceError:
        record.left_out |= dict.fromkeys(kept, "git could not describe it")
        runner.journal.note("the uncommitted changes could not be saved for a replay")
        return
    described = CheckoutRecord(**json.loads((entry.path / _DESCRIPTION).read_bytes()))
    record.left_out |= described.left_out
    record.line_ends |= described.line_ends
    if (entry.path / CHANGES).stat().st_size:
        with files.replacing(path) as partial:
            shutil.copyfile(entry.path / CHANGES, partial)
        record.changes = entry.hashes()[entry.path / CHANGES]


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _content(path: str, found: os.stat_result | None, hashes: Hashes) -> str:
    if found and stat.S_ISREG(found.st_mode):
        return f"{found.st_mode} {hashes.of(path, found)}"
    return str(Path(path).readlink()) if found and stat.S_ISLNK(found.st_mode) else ""


def _unfit(
    top: Path, stats: Mapping[str, os.stat_result | None], untracked: set[str]
) -> dict[str, str]:
    sizes = {name: found.st_size if found else 0 for name, found in stats.items()}
    reasons, total = {}, 0
    for name in sorted(sizes, key=lambda name: (name in untracked, sizes[name])):
        found = stats[name]
        if found and stat.S_ISDIR(found.st_mode) and (top / name / ".git").exists():
            reasons[name] = "it is a repository of its own"
        elif name in untracked and not files.matches(Path(name).name, *_SOURCE_CODE):
            reasons[name] = "it is not source code, and `git add` had not been run on it"
        elif total + sizes[name] > LARGEST_CHANGES:
            reasons[name] = f"the changed files come to more than {LARGEST_CHANGES >> 20} MiB"
        else:
            total += sizes[name]
    return reasons


def _describe(
    found: git.Checkout, names: list[str], folder: Path, cache: Cache, runner: Runner
) -> None:
    """Writes the patch, and what the record has to say about it."""
    record = CheckoutRecord(found.commit)
    present = {name for name in names if _is_there(found.top / name)}
    has_attributes = (found.top / ".gitattributes").exists()
    for name in present:
        path = found.top / name
        content = b"" if path.is_symlink() else path.read_bytes()
        if _is_binary_with_secret(content):
            record.left_out[name] = _HAS_SECRET
        elif (kind := line_ends.of_text(content)) == "crlf" or (kind and has_attributes):
            record.line_ends[name] = kind
    kept = [name for name in names if name not in record.left_out]
    patch = _diff(found, kept, present, cache, runner)
    (folder / CHANGES).write_bytes(_without_secrets(patch, record))
    (folder / _DESCRIPTION).write_text(json.dumps(msgspec.to_builtins(record)))


def _diff(
    found: git.Checkout, names: list[str], present: set[str], cache: Cache, runner: Runner
) -> bytes:
    """With an index and objects of its own, so that the user's repository is only read."""
    with cache.scratch("changes") as scratch:
        (scratch / "objects").mkdir()
        env = dict.fromkeys(git.LOCATING_VARIABLES) | {
            "GIT_INDEX_FILE": str(scratch / "index"),
            "GIT_OBJECT_DIRECTORY": str(scratch / "objects"),
        }
        reading = env | {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{found.common_dir}/objects"'}
        start = ["git", "-c", f"safe.directory={found.top}"]
        start += [word for setting in _CONFIG for word in ("-c", setting)]
        # `git add` would match each name against every other. These take them one by one.
        update = ("update-index", "-z")
        for argv, listed in (
            (("read-tree", "HEAD"), []),
            ((*update, "--force-remove", "--stdin"), [n for n in names if n not in present]),
            ((*update, "--add", "--replace", "--stdin"), [n for n in names if n in present]),
            ((*_DIFF, "--cached", f"--output={scratch / CHANGES}", "HEAD"), []),
        ):
            (scratch / "names").write_bytes(b"".join(os.fsencode(n) + b"\0" for n in listed))
            # Adding would change the time of each object that it finds in the user's repository.
            variables = env if "--add" in argv else reading
            command = Command([*start, *argv], found.top, variables, stdin=scratch / "names")
            runner.query(command, timeout=600).check(SourceError, f"git {argv[0]}")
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
