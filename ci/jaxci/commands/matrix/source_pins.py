"""Settles what could change while the jobs run, so that they all build the same thing."""

from dataclasses import replace

from jaxci.cell.context import Context
from jaxci.cell.sources import pinned_jax, repositories
from jaxci.cell.sources.packages import PinnedSources
from jaxci.config import Project, Settings, declared
from jaxci.config.settings.urlref import UrlRef, without_login
from jaxci.system import console
from .schema import JobConfig, Layer, Matrix


def pinned(matrix: Matrix, project: Project, settings: Settings, *, dated: bool) -> Matrix:
    """The matrix with each source override at its commit, and if `dated`, with the date."""
    given = _overrides(project, settings)
    if dated:
        given[declared.BUILD_DATE.name] = settings[declared.BUILD_DATE].isoformat()
    return replace(matrix, top=Layer(JobConfig(settings=given)).under(matrix.top))


def _overrides(project: Project, settings: Settings) -> dict[str, str]:
    packages = PinnedSources(settings)
    if packages.override("jax"):
        packages = pinned_jax.sources_of(project, settings)
    found: dict[str, list[str]] = {}
    private = set()
    with Context.open(settings) as context:
        for name, override in packages.overrides.items():
            wanted = packages.wanted(name)
            if without_login(override.wanted.url) != override.wanted.url:
                private.add(override.variable)
                continue
            commit = repositories.resolve(wanted, context.cache, context.runner)
            pin = str(UrlRef(override.wanted.url, commit))
            is_list = override.variable == declared.SOURCE_OVERRIDES.name
            found.setdefault(override.variable, []).append(f"{name}={pin}" if is_list else pin)
    for variable in sorted(private):
        console.warn(f"{variable} holds a login, so it is in no row: give it to each job")
    return {name: ",".join(pins) for name, pins in found.items() if name not in private}
