"""Names the group or extra that has a package which a test or a command could not import."""

import re
from collections.abc import Iterable, Iterator

from jaxci.cell.installation import Installation
from jaxci.results import tracebacks
from .suite import SuiteResult

_NOT_FOUND = re.compile(r"(?:No module named|could not import) ['\"]?((\w+)[\w.]*)")
_FOR_LACK = re.compile(r"(?i)install|requir|need|missing|not (available|found)|unavailable|import")


def of_suite(installation: Installation, result: SuiteResult) -> Iterator[str]:
    found = result.cases.values()
    errors = [*(c.message for c in found if c.is_bad), *(each.message for each in result.problems)]
    return notes(installation, errors, (c.message for c in found if c.outcome == "skipped"))


def notes(
    installation: Installation, errors: Iterable[str], skips: Iterable[str] = ()
) -> Iterator[str]:
    """One for each group or extra that would help. `skips` are reasons, in any words."""
    # A part of a namespace package has a package of its own.
    modules = {name for text in errors for pair in _NOT_FOUND.findall(text) for name in pair}
    for reason in filter(_FOR_LACK.search, {*skips}):
        modules.update(re.findall(r"[A-Za-z][\w-]+", reason))
    return about(installation, modules)


def about(installation: Installation, modules: Iterable[str]) -> Iterator[str]:
    wanted = set()
    for names in map(tracebacks.packages_named_like, modules):
        if names.isdisjoint(installation.provenance.packages):
            wanted |= names
    offers = installation.offers() if wanted else {}
    # The one with the most of them first, and of those the smallest.
    while best := max(offers, key=lambda o: (len(offers[o] & wanted), -len(offers[o])), default=""):
        if not (found := sorted(offers[best] & wanted)):
            return
        wanted -= offers[best]
        kind = "group" if best.startswith("--") else "extra"
        name = best.removeprefix("--group ").strip(".[]")
        lines = ", ".join(f'"{line}"' for line in (*installation.stated, best))
        yield (
            f"the project's {kind} {name} has {', '.join(found)}, which this cell lacks. "
            f"To install it: --{kind} {name}, or test-requires = [{lines}] under [tool.jaxci]"
        )
