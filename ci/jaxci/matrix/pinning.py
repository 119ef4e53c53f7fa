"""Settles what could change while the jobs run, so that they all build the same thing."""

from dataclasses import replace

from jaxci.matrix.model import Job, Layer, Matrix
from jaxci.settings import declared
from jaxci.settings.urlref import UrlRef, without_login
from jaxci.settings.values import Settings
from jaxci.sources import repositories
from jaxci.sources.packages import Packages
from jaxci.system import console
from jaxci.system.cache import Cache
from jaxci.system.journal import Journal
from jaxci.system.runner import Runner


def pinned(matrix: Matrix, settings: Settings, *, dated: bool) -> Matrix:
    """With each source override at the commit that it names now, and if `dated`, with the date."""
    given = _overrides(settings)
    if dated:
        given[declared.BUILD_DATE.name] = settings[declared.BUILD_DATE].isoformat()
    return replace(matrix, top=Layer(Job(settings=given)).under(matrix.top))


def _overrides(settings: Settings) -> dict[str, str]:
    packages, runner = Packages(settings), Runner(Journal(), settings.environ)
    found: dict[str, list[str]] = {}
    private = set()
    with Cache(settings[declared.CACHE_DIR], runner.journal) as cache:
        for name, override in packages.overrides.items():
            wanted = packages.wanted(name)
            if without_login(override.wanted.url) != override.wanted.url:
                private.add(override.variable)
                continue
            pin = f"{UrlRef(override.wanted.url, repositories.resolve(wanted, cache, runner))}"
            is_list = override.variable == declared.SOURCE_OVERRIDES.name
            found.setdefault(override.variable, []).append(f"{name}={pin}" if is_list else pin)
    for variable in sorted(private):
        console.warn(f"{variable} holds a login, so it is in no row: give it to each job")
    return {name: ",".join(pins) for name, pins in found.items() if name not in private}
