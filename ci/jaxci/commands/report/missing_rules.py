"""The lines that some platform cannot lower, over all legs, and which of them are new."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxci.results import portability
from jaxci.results.portability import Portability, Site
from .legs import Leg


@dataclass(frozen=True)
class MissingRules:
    whole: Portability
    earlier: frozenset[str] | None
    """What an earlier run found. None if there is none that checked."""

    def is_new(self, site: Site) -> bool:
        return self.earlier is not None and not self.earlier.issuperset(_identities(site))

    @property
    def findings(self) -> list[Site]:
        return sorted(self.whole.findings, key=lambda site: not self.is_new(site))

    @property
    def clear(self) -> str:
        """What holds besides the findings, in words."""
        return portability.headline(self.whole)


def of_legs(legs: Sequence[Leg], before: Sequence[Leg] = ()) -> MissingRules | None:
    if not (whole := _combined(legs)):
        return None
    then = _combined(before)
    if not (then and then.programs):
        return MissingRules(whole, None)
    return MissingRules(whole, frozenset(key for s in then.findings for key in _identities(s)))


def _combined(legs: Sequence[Leg]) -> Portability | None:
    whole = portability.combined([leg.record.portability for leg in legs if leg.record.portability])
    return whole if whole.programs or whole.not_checked else None


def _identities(site: Site) -> set[str]:
    """Not by line, since an edit above a finding moves it."""
    return {f"{site.allowance} on {platform}" for platform in site.platforms}
