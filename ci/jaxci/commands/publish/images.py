"""Which images a release has, and their names and tags, which are JAX-Toolbox's."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

from jaxci.commands.report.legs import Leg
from jaxci.config import declared
from jaxci.results.record import ImageRecord, WheelRecord
from jaxci.system import PublishError
from . import wheels

# For each target, its moving tag and the start of its dated one.
_TAGS = {"final": ("latest", "nightly"), "mealkit": ("mealkit", "mealkit")}
_NAME = re.compile(r"[a-z0-9][a-z0-9._-]*")
_PUSHED = re.compile(r"[a-zA-Z0-9][\w.:/-]*@sha256:[0-9a-f]{64}")
_BACKEND = "{backend}"


@dataclass
class ReleaseImage:
    repository: str
    target: str
    sources: dict[str, str] = field(default_factory=dict)
    """For each architecture, `REPOSITORY@sha256:…`."""

    @property
    def moving(self) -> str:
        return f"{self.repository}:{_TAGS[self.target][0]}"

    def dated(self, day: date) -> str:
        return f"{self.repository}:{_TAGS[self.target][1]}-{day.isoformat()}"

    @property
    def architectures(self) -> str:
        return ", ".join(sorted(self.sources))


def choose(legs: Sequence[Leg], prefix: str | None) -> list[ReleaseImage]:
    """The images to publish under `prefix`. Without one, their names are only for show."""
    built = [(leg, image) for leg in _builders(legs) for image in leg.record.images]
    backends = sorted({image.backend for _, image in built})
    placeholder = f"REGISTRY/{_BACKEND}" if len(backends) > 1 else "REGISTRY"
    prefix = (prefix or placeholder).rstrip("/")
    if len(backends) > 1 and _BACKEND not in prefix:
        raise PublishError(
            f"the images for {' and '.join(backends)} would have the same names in {prefix}",
            hint=f"Give each backend its own, as in {prefix}/{_BACKEND}.",
        )
    _require_tested_after_building(legs)
    _require_built_wheels(legs)
    chosen: dict[tuple[str, str], ReleaseImage] = {}
    for leg, image in built:
        _require_publishable(leg, image)
        key = f"{prefix.replace(_BACKEND, image.backend)}/{image.name}", image.target
        sources = chosen.setdefault(key, ReleaseImage(*key)).sources
        if _digest(sources.setdefault(image.architecture, image.pushed)) != _digest(image.pushed):
            raise PublishError(
                f"{leg.name} and another leg built different {image.architecture} images, and "
                f"only one can be {chosen[key].moving}",
                hint="Publish each from its own folder of records, to its own --registry.",
            )
    return list(chosen.values())


def day_of(legs: Sequence[Leg]) -> date | None:
    """When the images were built, so that a rerun after midnight writes the same tags."""
    days = []
    for leg in _builders(legs):
        with suppress(ValueError):
            if given := leg.setting(declared.BUILD_DATE.name):
                days.append(date.fromisoformat(given))
            elif leg.started:
                days.append(leg.started.date())
    return min(days, default=None)


def _require_publishable(leg: Leg, image: ImageRecord) -> None:
    if not image.pushed:
        raise PublishError(
            f"{leg.name} did not push its {image.name} image, so no digest names it",
            hint="Run `images` with --push or JAXCI_IMAGE_REPOSITORY.",
        )
    names = all(map(_NAME.fullmatch, (image.name, image.backend)))
    if not (names and image.target in _TAGS and _PUSHED.fullmatch(image.pushed)):
        raise PublishError(
            f"the record of {leg.name} has an image that cannot be published: "
            f"{image.name!r}, target {image.target!r}, at {image.pushed!r}",
            hint="It takes the target `mealkit` or `final`, at REPOSITORY@sha256:DIGEST.",
        )


def _require_tested_after_building(legs: Sequence[Leg]) -> None:
    current = {_digest(image.pushed) for leg in legs for image in leg.record.images}
    earlier = (image for leg in legs for run in leg.earlier for image in run.record.images)
    replaced = {_digest(image.pushed) for image in earlier} - current - {""}
    staging = {image.pushed.partition("@")[0] for leg in legs for image in leg.record.images} - {""}
    for leg in (leg for leg in legs if leg.job != "images"):
        repository, _, digest = (leg.record.container or {}).get("digest", "").partition("@")
        if digest in replaced or (repository in staging and digest not in current):
            raise PublishError(
                f"{leg.name} ran in an image that has been built again since",
                hint="Run that leg again, in the new image.",
            )


def _require_built_wheels(legs: Sequence[Leg]) -> None:
    built = [wheel for leg in legs for wheel in wheels.made_by(leg)]
    for leg in _builders(legs):
        for held in leg.record.wheels:
            if held.origin in ("source", "prebuilt") and _is_another_build(held, built):
                raise PublishError(
                    f"the images of {leg.name} hold a {held.filename} that no `build` leg made",
                    hint="Run `images` again after the build, on its wheels as `prebuilt`.",
                )


def _is_another_build(held: WheelRecord, built: Sequence[WheelRecord]) -> bool:
    """An image's wheel may be for another Python than the released one, and not another build."""
    versions = {wheel.version for wheel in built if wheel.name == held.name}
    if versions and held.version not in versions:
        return True
    hashes = {wheel.sha256 for wheel in built if wheel.filename == held.filename}
    return bool(hashes) and held.sha256 not in hashes


def _builders(legs: Sequence[Leg]) -> list[Leg]:
    return [leg for leg in legs if leg.job == "images"]


def _digest(reference: str) -> str:
    return reference.rpartition("@")[2]
