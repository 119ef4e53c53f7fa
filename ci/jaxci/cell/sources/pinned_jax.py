"""The JAX that a cell builds, where an override, the manifest or the repository names one."""

import re
from dataclasses import dataclass, replace

from msgspec import structs

from jaxci.cell.context import Context
from jaxci.config import Project, Settings, declared
from jaxci.config.projects import discovery
from jaxci.config.settings.urlref import UrlRef
from jaxci.results.record import SourceRecord
from jaxci.system import SettingsError, SourceError, files
from . import patch_stack
from .packages import PinnedSources


@dataclass(frozen=True)
class PinnedJax:
    project: Project
    record: SourceRecord


def is_wanted(project: Project, settings: Settings) -> bool:
    """Whether JAX's sources come from an override, the manifest or the repository's pin.

    A JAX checkout gives way to an override, tests and all, and never to the manifest alone.
    """
    if project.profile.jax_pin:
        return True
    packages, origin = PinnedSources(settings), settings[declared.JAX_FROM]
    is_overridden = bool(packages.override("jax"))
    if project.profile.has_jax_sources:
        return is_overridden
    is_listed = packages.is_listed("jax") and not settings[declared.JAX_VERSION]
    return origin in ("auto", "source") and (is_overridden or is_listed)


def for_cell(project: Project, context: Context) -> tuple[Project, PinnedJax | None]:
    """The project to test, and the JAX to build for it."""
    settings, runner = context.settings, context.runner
    pin, origin = project.profile.jax_pin, settings[declared.JAX_FROM]
    packages = sources_of(project, settings)
    override = packages.override("jax")
    if override and not pin and origin in ("release", "nightly", "installed"):
        raise SettingsError(
            f"{override.variable} names JAX's sources, and {settings.describe(declared.JAX_FROM)} "
            "does not build them",
            hint="Unset one of the two.",
        )
    if not is_wanted(project, settings):
        return project, None
    # Its history tells whether it has changed jaxlib.
    source = packages.obtain("jax", context.cache, runner, history=True)
    if pin:
        project = replace(project, root=source.folder)
    if not source.folder.exists():
        runner.journal.note("JAX is not fetched yet, so the steps below are those without it")
        unread = structs.replace(project.config, test_requires=[]) if pin else project.config
        return replace(project, config=unread), None
    jax = discovery.load(source.folder)
    if not jax.profile.has_jax_sources:
        raise SourceError(
            f"{packages.wanted('jax')} is not JAX: it lacks jax/version.py or build/build.py",
            hint="Check the URL.",
        )
    if project.profile.has_jax_sources:
        runner.journal.note(f"this runs on {packages.wanted('jax')}, and not on {project.home}")
        project = jax.with_suite(project.suite_name)
    return project, PinnedJax(jax, source.record)


def sources_of(project: Project, settings: Settings) -> PinnedSources:
    """The sources, with the repository's own pin and patches for JAX unless a manifest has it."""
    if not (pin := project.profile.jax_pin):
        return PinnedSources(settings)
    text = re.sub(r"(?m)^\s*#.*", "", files.read_text(project.home / pin.file, SourceError))
    commit = re.search(r'\b(?:JAX_)?COMMIT\s*=\s*"(\w+)"', text)
    url = re.search(r'\bremote\s*=\s*"(.+?)"', text) or re.search(r'"([^"]+)/archive/', text)
    if not (url and commit):
        raise SourceError(
            f"{pin.file} does not say which JAX has the tests",
            hint='It needs JAX_COMMIT = "…" and remote = "…".',
        )
    paths = sorted(project.home.glob(pin.patches))
    patches = [patch_stack.read(path.stem, path, "jax") for path in paths]
    return PinnedSources(settings, {"jax": UrlRef(url[1], commit[1])}, {"jax": patches})
