"""The primitives that a run has lowered, and for which other platforms have no rule."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from jaxci.guest.protocol import ALLOWED, GUARDED, OF_A_TEST, PINNED, PLATFORMS
from jaxci.system import console
from .cases import Count

EXCUSES = {
    ALLOWED: "allowed by the project",
    GUARDED: "behind a check of the backend",
    PINNED: "pinned to the CPU",
    OF_A_TEST: "in the tests' own code",
}


class Site(Struct, frozen=True):
    """One line's use of one primitive."""

    primitive: str
    platforms: tuple[str, ...]
    """Those that have no rule for it."""
    file: str
    line: Count
    function: str
    excuse: str = ""
    """Why it is no finding: a key of `EXCUSES`."""
    tests: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.file else "no line of the project"

    @property
    def allowance(self) -> str:
        """What `allow-unportable` has for it."""
        return f"{self.primitive} in {self.function}"

    @property
    def in_words(self) -> str:
        reached = console.plural(len(self.tests), "test")
        return f"{self.primitive} at {self.place}, reached by {reached}"


class Portability(Struct):
    programs: Count = 0
    sites: list[Site] = []
    not_checked: str = ""
    """Why some programs were not."""
    promised: list[str] = []
    """The platforms for which a finding fails the run."""

    @property
    def findings(self) -> list[Site]:
        return [site for site in self.sites if not site.excuse]

    @property
    def apart(self) -> list[Site]:
        return [site for site in self.sites if site.excuse]

    def breaks_promise(self, site: Site) -> bool:
        return not site.excuse and not set(self.promised).isdisjoint(site.platforms)


def combined(parts: Collection[Portability]) -> Portability:
    return Portability(
        sum(part.programs for part in parts),
        _by_line(site for part in parts for site in part.sites),
        next((part.not_checked for part in parts if part.not_checked), ""),
        sorted({platform for part in parts for platform in part.promised}),
    )


def _by_line(sites: Iterable[Site]) -> list[Site]:
    """A line that any test reaches with no excuse is a finding."""
    groups: dict[tuple[str, int, str], list[Site]] = {}
    for site in sites:
        groups.setdefault((site.file, site.line, site.primitive), []).append(site)
    merged = []
    for _, group in sorted(groups.items()):
        counted = [site for site in group if not site.excuse] or group
        platforms = sorted({name for site in counted for name in site.platforms})
        tests = sorted({test for site in counted for test in site.tests})
        merged.append(replace(counted[0], platforms=tuple(platforms), tests=tuple(tests)))
    return merged


def headline(found: Portability) -> str:
    """Which platforms have no finding. Empty if all have one."""
    if found.not_checked:
        return f"not checked, since this JAX's internals differ ({found.not_checked})"
    lacking = {name for site in found.findings for name in site.platforms}
    clear = ", ".join(name for name in PLATFORMS if name not in lacking)
    if not (clear and found.programs):
        return ""
    return f"{clear}: no missing rule in {console.plural(found.programs, 'program')}"


def lines(found: Portability, limit: int) -> Iterator[str]:
    """It in words, with the first `limit` findings."""
    if first := headline(found):
        yield first
    findings = found.findings
    findings.sort(key=lambda site: not found.breaks_promise(site))
    for site in findings[:limit]:
        yield f"{', '.join(site.platforms)}: {site.in_words}"
    if findings[limit:]:
        yield f"and {len(findings) - limit:,} more, which the record has"
    if excuses := Counter(site.excuse for site in found.apart):
        counts = (f"{count:,} {EXCUSES.get(name, name)}" for name, count in excuses.items())
        yield f"not counted: {', '.join(counts)}"
