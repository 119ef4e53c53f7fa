"""Where jax, jaxlib and the plugins come from: what `auto` means in the JAXCI_*_FROM settings."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxci.cell.sources import git, packages, xla
from jaxci.cell.venvs.request import Wheel
from jaxci.config import Project, Settings, declared
from jaxci.system import Runner, SettingsError, console


class Origins(NamedTuple):
    """Where each comes from: source, release, nightly, prebuilt, installed, or still `auto`."""

    jax: str
    jaxlib: str
    plugin: str

    def with_auto_as(self, origin: str) -> "Origins":
        return Origins(*(origin if each == "auto" else each for each in self))


def from_settings(project: Project, settings: Settings, *, is_pinned: bool = False) -> Origins:
    """All that can be told without JAX's history, which shows whether jaxlib has been changed."""

    def origin(setting: declared.Setting[str], automatic: str) -> str:
        return automatic if settings[setting] == "auto" else settings[setting]

    jax = origin(declared.JAX_FROM, "source" if is_pinned else project.profile.jax_from)
    usual = jax if jax in ("nightly", "installed") else "release"
    # A plugin's repository is for the released jaxlib.
    may_build = project.profile.has_jax_sources or (is_pinned and not project.profile.jax_pin)
    if jax == "source" and may_build:
        usual = "source" if _reason_to_build(settings) else "auto"
    jaxlib = origin(declared.JAXLIB_FROM, usual)
    return Origins(jax, jaxlib, origin(declared.PLUGIN_FROM, jaxlib))


def decide(project: Project, settings: Settings, runner: Runner) -> tuple[Origins, list[str]]:
    """The origins, and what they leave unproved. jaxlib is built only if it has been changed."""
    found, note = from_settings(project, settings), runner.journal.note
    has_jax = project.profile.has_jax_sources or project.profile.jax_pin
    if has_jax and found.jax == "source" and settings[declared.JAX_VERSION]:
        console.warn(
            f"{settings.describe(declared.JAX_VERSION)} has no effect, since jax is built from its "
            "sources. JAXCI_JAX_FROM=release tests that release instead."
        )
    if found.jaxlib == "source" and settings[declared.JAXLIB_FROM] == "auto":
        note(f"jaxlib is built, since {_reason_to_build(settings)}")
    if found.jaxlib != "auto":
        return found, []
    if git.ask(runner, project.root, "rev-parse", "--verify", "--quiet", "HEAD") is None:
        note("jaxlib is the release; without git, changes to its sources cannot be seen")
        unproved = "jaxlib's sources in this folder: the release was used"
        return found.with_auto_as("release"), [unproved]
    table = project.bazel({})
    paths = [*table.native_sources, *(f":(exclude,glob)**/{name}" for name in table.not_native)]
    changed = own_changes(runner, project.root, paths)
    if changed is None:
        raise SettingsError(
            "this checkout's history is too short to tell whether it has changed jaxlib",
            hint="Set JAXCI_JAXLIB_FROM to `release` or `source`, or fetch JAX's main or its tags.",
        )
    if changed:
        more = f" and {len(changed) - 1:,} more" if len(changed) > 1 else ""
        note(f"jaxlib is built, since this checkout changes {changed[0]}{more}")
    else:
        note("jaxlib is the release, since this checkout has no native changes of its own")
    return found.with_auto_as("source" if changed else "release"), []


def _reason_to_build(settings: Settings) -> str:
    if settings[declared.RBE]:
        return "RBE is on"
    return "XLA is overridden" if xla.is_overridden(settings) else ""


def refuse_unused_xla(wheels: Sequence[Wheel], settings: Settings, runner: Runner) -> None:
    """Refuses an override of XLA in a cell that has built nothing with XLA's sources."""
    override = packages.overrides(settings).get("xla")
    if not override or runner.dry_run:
        return
    if all(wheel.origin != "prebuilt" for wheel in wheels):
        raise SettingsError(
            f"{override.variable} names XLA's sources, and this cell builds nothing with them",
            hint="Building jaxlib takes a JAX checkout or JAX_SRC_REF, and no JAXCI_JAXLIB_FROM.",
        )
    runner.journal.note(f"{override.variable} has no effect on prebuilt wheels")


_HOSTED = re.compile(r"(?!file:)\w+://|[\w.-]+@")
_UPSTREAM = re.compile(r"[:/](jax-ml|google)/jax(\.git)?/?$")
_UPSTREAM_COMMITTER = "google-ml-automation@google.com"


def own_changes(runner: Runner, root: Path, paths: Sequence[str]) -> list[str] | None:
    """The files under `paths` that it has changed. None where its history is too short to tell."""
    flags = ("--porcelain", "-z", "--no-renames", "--untracked-files=all")
    uncommitted = git.ask(runner, root, "status", *flags, "--", *paths)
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
    # In a fork with no remote for upstream, its committer shows where upstream's main was.
    yield from ask("rev-list", "-1", f"--committer=<{_UPSTREAM_COMMITTER}>", "HEAD")
    if not remotes and ask("rev-parse", "--is-shallow-repository") == ["false"]:
        yield from ask("rev-list", "--max-parents=0", "HEAD")
