"""The commits behind wheels that an earlier job has built, which only the settings can name."""

import re
from collections.abc import Iterator, Sequence

from packaging.version import Version

from jaxci.results.record import Record, SourceRecord
from jaxci.settings.urlref import without_login
from jaxci.sources import repositories
from jaxci.sources.packages import PINNED, Packages
from jaxci.system.cache import Cache
from jaxci.system.errors import BuildError
from jaxci.system.runner import Runner
from jaxci.venvs.request import Wheel

_BUILT_FROM = {"jax": "jax", "jaxlib": "xla"}


def sources(
    wheels: Sequence[Wheel], packages: Packages, cache: Cache, runner: Runner, record: Record
) -> Iterator[SourceRecord]:
    """A wheel whose version names another commit is refused, and one that names none is noted."""
    known = {source.name for source in record.sources}
    for wheel in wheels:
        name = _BUILT_FROM.get(wheel.name)
        if wheel.origin != "prebuilt" or not name or name in known:
            continue
        if not (packages.override(name) or packages.is_listed(name)):
            continue
        wanted = packages.wanted(name)
        commit = repositories.resolve(wanted, cache, runner)
        # Patches make another commit, and jaxlib's version has that of JAX.
        is_telling = name == wheel.name and not packages.patches(name) and not runner.dry_run
        stamp = re.fullmatch(r"g?([0-9a-f]{6,40})", Version(wheel.version).local or "")
        if not (is_telling and stamp):
            record.unproved.append(f"that {wheel.path.name} was built from {name} {commit}")
        # A version drops the zeros in front of a number.
        elif not commit.lstrip("0").startswith(stamp[1].lstrip("0")):
            raise BuildError(
                f"{wheel.path.name} was not built from {wanted}, which is {commit[:12]}",
                hint="Give this job the commit that the build had, or build the wheel again.",
            )
        yield SourceRecord(name, PINNED, commit, commit, url=without_login(wanted.url))
