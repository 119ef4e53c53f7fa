"""The XLA to build with, where that is not the one that the checkout pins."""

from jaxci.cell.context import Context
from jaxci.config import Settings, declared
from jaxci.config.settings.urlref import UrlRef, without_login
from jaxci.results.record import SourceRecord
from jaxci.system import SettingsError
from . import git, repositories, tree
from .packages import PinnedSources, Source


def is_overridden(settings: Settings) -> bool:
    return _is_asked_for(settings) or _is_pinned(PinnedSources(settings), settings)


def _is_pinned(packages: PinnedSources, settings: Settings) -> bool:
    """XLA_SRC_REF comes before the JAXCI_XLA_* settings, and the manifest after them."""
    has_say = not settings[declared.XLA_TRACK] and not _is_asked_for(settings)
    return bool(packages.override("xla")) or (has_say and packages.is_listed("xla"))


def _is_asked_for(settings: Settings) -> bool:
    track = settings[declared.XLA_TRACK]
    asked = settings[declared.XLA_GIT_DIR] or settings[declared.XLA_COMMIT]
    return track != "pinned" and bool(track or asked or settings[declared.CLONE_MAIN_XLA])


def obtain(context: Context) -> Source | None:
    """The XLA that the settings name, if any. The user's own folder is only ever read."""
    settings, cache, runner = context.settings, context.cache, context.runner
    packages = PinnedSources(settings)
    if _is_pinned(packages, settings):
        return packages.obtain("xla", cache, runner)
    if not _is_asked_for(settings):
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
            return Source(folder, tree.describe("xla", found))
        wanted = UrlRef(settings[declared.XLA_URL], ref or "")
        if folder and (commit := git.commit_of(runner, folder, wanted.ref)):
            wanted = UrlRef(str(folder), commit)
        fetched = repositories.check_out(wanted, cache, runner)
        step.cached, step.detail = fetched.cached, fetched.commit
    url = without_login(wanted.url)
    record = SourceRecord("xla", "git", fetched.commit, fetched.commit, url=url)
    return Source(fetched.folder, record)
