"""Notes a run's commit and the caller's variables, and saves its uncommitted changes."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from jaxci.projects.model import Project
from jaxci.results.record import CheckoutRecord, Record
from jaxci.results.recording import CHANGES, DURATIONS, Recording
from jaxci.settings import declared
from jaxci.settings.urlref import without_login
from jaxci.settings.values import Settings
from jaxci.sources import git, listing
from jaxci.system import files
from jaxci.system.cache import Cache
from jaxci.system.redaction import redact
from jaxci.system.runner import Command, Runner
from jaxci.testing import variables

LARGEST_CHANGES = 16 << 20
_HAS_SECRET = "its changes hold a secret"
# Records are uploaded, and CI actions leave such files in the checkout.
_LIKE_CREDENTIALS = re.compile(
    r"(^|/)(\.env(\.[^/]*)?|\.(netrc|pypirc|npmrc)|id_[a-z\d]+|[^/]*\.(pem|key|p12|pfx)"
    r"|[^/]*(?<![a-z])(creds?|credentials?|secrets?|token)(?![a-z])[^/]*(?<!\.py))$",
    re.IGNORECASE,
)
# Whatever the user's configuration says, `git apply` must read the result.
_DIFF = (
    *("-c", "core.quotePath=false", "diff", "--binary", "--no-color", "--no-ext-diff"),
    *("--no-textconv", "--no-renames", "--no-relative", "--ignore-submodules", "--unified=3"),
    *("--src-prefix=a/", "--dst-prefix=b/"),
)


def save(project: Project, settings: Settings, run: Recording, runner: Runner) -> None:
    if not run.folder:
        return
    run.record.caller_env = variables.worth_recording(settings.environ, {})
    if settings[declared.SHARD] and settings[declared.DURATIONS].is_file():
        shutil.copyfile(settings[declared.DURATIONS], run.folder / DURATIONS)
    _save_checkout(project, settings, run.record, run.folder / CHANGES, runner)
    run.checkpoint()


def _save_checkout(
    project: Project, settings: Settings, run: Record, path: Path, runner: Runner
) -> None:
    found = git.inspect(runner, project.home)
    if not (found and found.commit):
        return
    if found.top != project.home and git.ask(runner, project.home, "check-ignore", "."):
        return
    remote = git.ask(runner, found.top, "config", "--get", "remote.origin.url") or ""
    url = without_login(remote.strip())
    folder = str(project.home.relative_to(found.top))
    run.checkout = record = CheckoutRecord(found.commit, url, folder)
    changed = git.ask(runner, found.top, "status", "--porcelain", "-z", "--no-renames", "-uall")
    if not changed:
        return
    entries = changed.split("\0")[:-1]
    new = {entry[3:].rstrip("/") for entry in entries if entry[0] == "?"}
    if new:
        new &= {*listing.source_files(runner, found.top, settings.outputs, use_git=True)}
    new |= {entry[3:] for entry in entries if "A" in entry[:2]}
    names = sorted({entry[3:] for entry in entries if entry[0] != "?"} | new)
    record.left_out = _unfit(found.top, names, new)
    if kept := [name for name in names if name not in record.left_out]:
        with Cache(settings[declared.CACHE_DIR], runner.journal) as cache:
            patch = _diff(found, kept, cache, runner)
        if patch is None:
            record.left_out |= dict.fromkeys(kept, "git could not describe it")
            runner.journal.note("the uncommitted changes could not be saved for a replay")
        elif patch := _without_secrets(patch, record):
            with files.replacing(path) as partial:
                partial.write_bytes(patch)
            record.changes = hashlib.sha256(patch).hexdigest()


def _unfit(top: Path, names: Iterable[str], new: set[str]) -> dict[str, str]:
    sizes = {
        name: os.lstat(top / name).st_size if os.path.lexists(top / name) else 0 for name in names
    }
    reasons, total = {}, 0
    for name in sorted(sizes, key=lambda name: (name in new, sizes[name])):
        if (top / name / ".git").exists():
            reasons[name] = "it is a repository of its own"
        elif name in new and _LIKE_CREDENTIALS.search(name):
            reasons[name] = "it is named like a file of credentials"
        elif total + sizes[name] > LARGEST_CHANGES:
            reasons[name] = f"the changed files come to more than {LARGEST_CHANGES >> 20} MiB"
        elif _is_binary_with_secret(top / name):
            reasons[name] = _HAS_SECRET
        else:
            total += sizes[name]
    return reasons


def _diff(found: git.Checkout, names: list[str], cache: Cache, runner: Runner) -> bytes | None:
    """With an index and objects of its own, so that the user's repository is only read."""
    with cache.scratch("changes") as scratch:
        (scratch / "objects").mkdir()

        def listing(label: str, paths: Iterable[str]) -> tuple[str, ...]:
            (scratch / label).write_bytes(b"\0".join(map(os.fsencode, paths)))
            return "--force", "--pathspec-file-nul", f"--pathspec-from-file={scratch / label}"

        present = (name for name in names if _is_there(found.top / name))
        env = dict.fromkeys(git.LOCATING_VARIABLES) | {
            "GIT_INDEX_FILE": str(scratch / "index"),
            "GIT_OBJECT_DIRECTORY": str(scratch / "objects"),
            "GIT_LITERAL_PATHSPECS": "1",
        }
        # Not for `add`, which would change the time of each object that it finds there.
        reading = env | {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{found.common_dir}/objects"'}
        start = ("git", "-c", f"safe.directory={found.top}", "-c", "core.splitIndex=false")
        for argv in (
            ("read-tree", "HEAD"),
            ("rm", "--cached", "-r", "--ignore-unmatch", *listing("all", names)),
            ("add", *listing("present", present)),
            (*_DIFF, "--cached", f"--output={scratch / CHANGES}", "HEAD"),
        ):
            command = Command([*start, *argv], found.top, env if argv[0] == "add" else reading)
            if runner.query(command, timeout=600).status:
                return None
        return (scratch / CHANGES).read_bytes()


def _is_there(path: Path) -> bool:
    """As a file or a link, and not by way of a link that has taken a folder's place."""
    return (path.is_symlink() or path.is_file()) and path.parent.resolve() == path.parent


def _without_secrets(patch: bytes, record: CheckoutRecord) -> bytes:
    """Masking one would spoil the patch, so the whole file is left out."""
    kept = []
    for part in re.split(rb"(?m)^(?=diff --git )", patch):
        if _has_secret(text := part.decode(errors="replace")):
            name = text.partition("\n")[0].replace('"', "").rpartition(" b/")[2]
            record.left_out[name] = _HAS_SECRET
        else:
            kept.append(part)
    return b"".join(kept)


def _is_binary_with_secret(path: Path) -> bool:
    """The patch has such a file encoded, where no secret would show."""
    content = path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    texts = (content.decode(encoding, "replace") for encoding in ("utf-8", "utf-16"))
    return b"\0" in content and any(map(_has_secret, texts))


def _has_secret(text: str) -> bool:
    return redact(text) != text or bool(re.search("-----BEGIN [A-Z ]*PRIVATE KEY-----", text))
