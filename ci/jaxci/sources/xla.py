"""The XLA to build with, where that is not the one that the checkout pins."""

import re
from dataclasses import dataclass
from pathlib import Path

from jaxci.results.record import SourceRecord
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.sources import git, tree
from jaxci.system.cache import Cache
from jaxci.system.errors import BuildError, SettingsError
from jaxci.system.runner import Command, Runner

_HINT = "Check JAXCI_XLA_URL and JAXCI_XLA_COMMIT. A remote commit must be given in full."


@dataclass(frozen=True)
class Xla:
    folder: Path
    record: SourceRecord


def is_overridden(settings: Settings) -> bool:
    track = settings[declared.XLA_TRACK]
    asked = settings[declared.XLA_GIT_DIR] or settings[declared.XLA_COMMIT]
    return track != "pinned" and bool(track or asked or settings[declared.CLONE_MAIN_XLA])


def obtain(settings: Settings, cache: Cache, runner: Runner) -> Xla | None:
    """The user's own folder is only ever read: another commit of it is checked out in the cache."""
    if not is_overridden(settings):
        return None
    track, folder = settings[declared.XLA_TRACK], settings[declared.XLA_GIT_DIR]
    ref = None if track == "head" else settings[declared.XLA_COMMIT]
    if track == "commit" and not ref:
        raise SettingsError(f"{settings.describe(declared.XLA_TRACK)} needs JAXCI_XLA_COMMIT")
    if folder and not folder.is_dir():
        raise SettingsError(f"{settings.describe(declared.XLA_GIT_DIR)} is not a folder")
    with runner.journal.step("get XLA") as step:
        if folder and not ref:
            found = tree.read(folder, runner, cache, ())
            step.detail = str(folder)
            return Xla(folder, tree.describe("xla", found, runner))
        local = folder and git.ask(runner, folder, "rev-parse", "--verify", f"{ref}^{{commit}}")
        url = str(folder) if local else settings[declared.XLA_URL]
        commit = local.strip() if local else _look_up(url, ref or "HEAD", runner)
        entry = cache.entry("checkouts", commit)
        step.cached = entry.ensure(lambda to: _check_out(url, commit, to / "xla", runner))
        step.detail = commit
        return Xla(entry.path / "xla", SourceRecord("xla", "git", commit, commit))


def _git(*argv: str | Path) -> Command:
    env = {**dict.fromkeys(git.LOCATING_VARIABLES), "GIT_TERMINAL_PROMPT": "0"}
    return Command(["git", *argv], Path.cwd(), env)


def _look_up(url: str, ref: str, runner: Runner) -> str:
    if re.fullmatch(r"[0-9a-f]{40}", ref):
        return ref
    finished = runner.run(_git("ls-remote", "--exit-code", "--", url, ref), capture=True)
    finished.check(BuildError, f"looking for {ref} in {url}", _HINT)
    return ref if runner.dry_run else finished.stdout.split()[0]


def _check_out(url: str, commit: str, folder: Path, runner: Runner) -> None:
    for command in (
        _git("init", "--quiet", folder),
        _git("-C", folder, "fetch", "--quiet", "--depth=1", "--", url, commit),
        _git("-C", folder, "checkout", "--quiet", "FETCH_HEAD"),
    ):
        runner.run(command).check(BuildError, f"fetching XLA {commit}", _HINT)
