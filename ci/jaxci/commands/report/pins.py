"""Says which of the project's pins can go, from the legs that ran without one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from jaxci.config import declared
from .legs import Leg
from .runs import grouped


def needless(legs: Sequence[Leg]) -> Iterator[str]:
    """Only a whole pass on a release that the pin would have kept out shows that it can go."""
    by_pin = grouped(legs, lambda leg: leg.setting(declared.UNPIN.name))
    failing_anyway = _known_failures(by_pin.pop("", []))
    for stated, without in by_pin.items():
        first = without[0]
        has_every_shard = len(without) >= (first.shard[1] if first.shard else 1)
        has_passed = has_every_shard and all(leg.passed for leg in without)
        if has_passed and _known_failures(without) <= failing_anyway:
            with suppress(InvalidRequirement, InvalidVersion):
                yield from _advice(Requirement(stated), first)


def _known_failures(legs: Sequence[Leg]) -> set[str]:
    return {test for leg in legs for entry in leg.record.known_failures for test in entry.failed}


def _advice(pin: Requirement, leg: Leg) -> Iterator[str]:
    name, record = canonicalize_name(pin.name), leg.record
    versions = filter(None, (record.packages.get(name), record.build_packages.get(name)))
    if excluded := [v for v in versions if not pin.specifier.contains(v, prereleases=True)]:
        yield f"the pin {pin} can go: {leg.name} passes with {name} {excluded[0]}"
