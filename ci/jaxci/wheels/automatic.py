"""What `auto` means for jaxlib in a JAX checkout: the release, unless that would hide a change."""

from jaxci.projects.model import Project
from jaxci.results.record import Record
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.sources import git, packages, upstream, xla
from jaxci.system.errors import SettingsError
from jaxci.system.runner import Runner


def jaxlib_origin(project: Project, settings: Settings, runner: Runner, record: Record) -> str:
    of_checkout = project.kind == "jax" and settings[declared.JAX_FROM] in ("auto", "source")
    if not of_checkout or settings[declared.JAXLIB_FROM] != "auto":
        origin = settings[declared.JAX_FROM]
        return origin if origin in ("nightly", "installed") else "release"
    note = runner.journal.note
    if settings[declared.RBE] or xla.is_overridden(settings):
        reason = "RBE is on" if settings[declared.RBE] else "XLA is overridden"
        note(f"jaxlib is built, since {reason}")
        return "source"
    if git.ask(runner, project.root, "rev-parse", "--verify", "--quiet", "HEAD") is None:
        note("jaxlib is the release; without git, changes to its sources cannot be seen")
        record.unproved.append("jaxlib's sources in this folder: the release was used")
        return "release"
    changed = upstream.own_changes(runner, project.root, project.bazel({}).native_sources)
    if changed is None:
        raise SettingsError(
            "this checkout's history is too short to tell whether it has changed jaxlib",
            hint="Set JAXCI_JAXLIB_FROM to `release` or `source`, or fetch JAX's main or its tags.",
        )
    if changed:
        more = f" and {len(changed) - 1:,} more" if len(changed) > 1 else ""
        note(f"jaxlib is built, since this checkout changes {changed[0]}{more}")
        return "source"
    note("jaxlib is the release, since this checkout has no native changes of its own")
    return "release"


def require_xla_used(settings: Settings, runner: Runner, record: Record) -> None:
    """A run must not pass for an XLA that no wheel was built with."""
    override = packages.overrides(settings).get("xla")
    if not override or runner.dry_run or any(source.name == "xla" for source in record.sources):
        return
    if all(wheel.origin != "prebuilt" for wheel in record.wheels):
        raise SettingsError(
            f"{override.variable} names XLA's sources, and this cell builds nothing with them",
            hint="Building jaxlib takes a JAX checkout or JAX_SRC_REF, and no JAXCI_JAXLIB_FROM.",
        )
    runner.journal.note(f"{override.variable} has no effect on prebuilt wheels")
