"""Notes a run's commit and the caller's variables, and saves its uncommitted changes."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from jaxci.projects.model import Project
from jaxci.results.record import CheckoutRecord
from jaxci.results.recording import CHANGES, Recording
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
# Records are uploaded, and CI actions leave such files in the checkout.
_LIKE_CREDENTIALS = re.compile(
    r"(^|/)(\.env(\.[^/]*)?|\.(netrc|pypirc|npmrc)|id_[a-z\d]+|[^/]*(cred|secret|token)[^/]*"
    r"(?<!\.py)|[^/]*\.(pem|key|p12|pfx))$",
    re.IGNORECASE,
)
# Whatever the user's configuration says, `git apply` must read the result.
_DIFF = (
    *("-c", "core.quotePath=false", "diff", "--binary", "--no-color", "--no-ext-diff"),
    *("--no-textconv", "--no-renames", "--no-relative", "--ignore-submodules", "--unified=3"),
    *("--src-prefix=a/", "--dst-prefix=b/"),
)


def save(project: Project, settings: Settings, run: Recording, runner: Runner) -> None:
    run.record.caller_env = variables.worth_recording(settings.environ, {})
    found = git.inspect(runner, project.home) if run.folder else None
    if not (run.folder and found and found.commit):
        return
    if found.top != project.home and git.ask(runner, project.home, "check-ignore", "."):
        return
    remote = git.ask(runner, found.top, "config", "--get", "remote.origin.url") or ""
    url = without_login(remote.strip())
    folder = str(project.home.relative_to(found.top))
    run.record.checkout = record = CheckoutRecord(found.commit, url, folder)
    changed = git.ask(runner, found.top, "status", "--porcelain", "-z", "--no-renames", "-uall")
    if not changed:
        return
    entries = changed.split("\0")[:-1]
    new = {entry[3:].rstrip("/") for entry in entries if entry[0] == "?"}
    if new:
        new &= {*listing.source_files(runner, found.top, settings.outputs, use_git=True)}
    # "AD" was added and then deleted, and so is in neither the commit nor the folder.
    names = sorted({entry[3:] for entry in entries if entry[:2] not in ("??", "AD")} | new)
    record.left_out = _unfit(found.top, names, new)
    if kept := [name for name in names if name not in record.left_out]:
        with Cache(settings[declared.CACHE_DIR], runner.journal) as cache:
            patch = _diff(found, kept, cache, runner)
        if patch is None:
            record.left_out |= dict.fromkeys(kept, "git could not describe it")
        elif patch := _without_secrets(patch, record):
            with files.replacing(run.folder / CHANGES) as partial:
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
        else:
            total += sizes[name]
    return reasons


def _diff(found: git.Checkout, names: list[str], cache: Cache, runner: Runner) -> bytes | None:
    """With an index and objects of its own, so that the user's repository is only read."""
    with cache.scratch("changes") as scratch:
        (scratch / "objects").mkdir()
        listed = scratch / "names"
        listed.write_bytes(b"\0".join(map(os.fsencode, names)))
        env = dict.fromkeys(git.LOCATING_VARIABLES) | {
            "GIT_INDEX_FILE": str(scratch / "index"),
            "GIT_OBJECT_DIRECTORY": str(scratch / "objects"),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{found.common_dir}/objects"',
        }
        start = ("git", "-c", f"safe.directory={found.top}", "-c", "core.splitIndex=false")
        for argv in (
            ("read-tree", "HEAD"),
            (
                "--literal-pathspecs",
                "add",
                "--force",
                "--pathspec-file-nul",
                f"--pathspec-from-file={listed}",
            ),
            (*_DIFF, "--cached", f"--output={scratch / CHANGES}", "HEAD"),
        ):
            if runner.query(Command([*start, *argv], found.top, env), timeout=600).status:
                return None
        return (scratch / CHANGES).read_bytes()


def _without_secrets(patch: bytes, record: CheckoutRecord) -> bytes:
    """Masking one would spoil the patch, so the whole file is left out."""
    kept = []
    for part in re.split(rb"(?m)^(?=diff --git )", patch):
        text = part.decode(errors="replace").replace("://git@", "://")
        if redact(text) != text or re.search("-----BEGIN [A-Z ]*PRIVATE KEY-----", text):
            name = text.partition("\n")[0].replace('"', "").rpartition(" b/")[2]
            record.left_out[name] = "its changes hold a secret"
        else:
            kept.append(part)
    return b"".join(kept)
