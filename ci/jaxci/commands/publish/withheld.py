"""What a release leaves out: whatever a leg that does not block was to test, and no other has."""

from collections.abc import Collection, Sequence

from jaxci.commands.report.legs import Leg


def wheels(legs: Sequence[Leg]) -> set[str]:
    """By file name."""
    involved = [
        each for leg in _non_blocking_users(legs) for each in (leg, *_needed_by(leg, legs, "build"))
    ]
    return _wheels_of(involved) - _wheels_of(_blocking_testers(legs))


def images(legs: Sequence[Leg]) -> set[str]:
    """By the references that were pushed. An image and its mealkit go together."""
    untested_wheels = wheels(legs)
    tested = set(map(_image_of, _blocking_testers(legs)))
    tried = set(map(_image_of, _non_blocking_users(legs)))
    # One that has not started does not say which of its builder's images it is for.
    unstarted = [leg for leg in _non_blocking_users(legs) if not _image_of(leg)]
    their_builders = {each for leg in unstarted for each in _needed_by(leg, legs, "images")}
    found: set[str] = set()
    for builder in legs:
        holds_untested = not untested_wheels.isdisjoint(_wheels_of([builder]))
        for name in {image.name for image in builder.record.images}:
            pair = {image.pushed for image in builder.record.images if image.name == name} - {""}
            needs_a_test = holds_untested or builder in their_builders or pair & tried
            if needs_a_test and pair.isdisjoint(tested):
                found |= pair
    return found


def _blocking_testers(legs: Sequence[Leg]) -> list[Leg]:
    """A check or a command vouches for nothing."""
    return [leg for leg in legs if leg.is_blocking and (leg.runs_tests or leg.metrics)]


def _non_blocking_users(legs: Sequence[Leg]) -> list[Leg]:
    return [leg for leg in legs if not leg.is_blocking and leg.job not in ("build", "images")]


def _needed_by(leg: Leg, legs: Sequence[Leg], job: str) -> list[Leg]:
    return [other for other in legs if other.job == job and other.given_name in leg.needs]


def _wheels_of(legs: Collection[Leg]) -> set[str]:
    used = [wheel for leg in legs for wheel in leg.record.wheels]
    return {wheel.filename for wheel in used if wheel.origin in ("source", "prebuilt")}


def _image_of(leg: Leg) -> str:
    return (leg.record.container or {}).get("digest", "")
