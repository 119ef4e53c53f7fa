"""A release from start to finish. Each step can be done twice, so a rerun completes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TypeVar

from jaxci.commands.report import text
from jaxci.commands.report.legs import Leg
from jaxci.commands.report.verdict import Verdict
from jaxci.config import Settings, declared
from jaxci.results import cases
from jaxci.system import JaxciError, PublishError, Runner, console, github
from . import images, index, wheels, withheld
from .images import ReleaseImage
from .registry import Registry
from .wheels import Upload

T = TypeVar("T")
_LEFT_OUT = "is left out, since only legs that do not block were to test it"


@dataclass(frozen=True)
class ReleasePlan:
    wheels: Sequence[Upload]
    images: Sequence[ReleaseImage]
    day: date
    index: str | None
    registry: str | None

    @property
    def has_target(self) -> bool:
        return bool(self.index or self.registry)


def plan(verdict: Verdict, top: Path, settings: Settings) -> ReleasePlan:
    if not verdict.passed:
        hint = next((error.hint for error in verdict.errors), "`nox -s report` shows more of why.")
        raise PublishError(f"nothing is published, since {verdict.headline}", hint=hint)
    if carried := [leg.name for leg in verdict.legs if leg.record.carried_over]:
        raise PublishError(
            f"nothing is published, since {text.some(carried)} carried tests over",
            hint="Run those legs without --changed, or with `--env release`.",
        )
    url = settings[declared.PUBLISH_INDEX]
    prefix = settings[declared.PUBLISH_REGISTRY]
    if (url or prefix) and not verdict.has_matrix:
        raise PublishError(
            "nothing is published without --expect, since a missing leg could not be seen",
            hint="Give it the file that `nox -s matrix` printed for this run.",
        )
    folders = list(dict.fromkeys([top.absolute(), settings[declared.OUTPUT_DIR]]))
    legs = verdict.deciding.legs
    day = None if settings.is_set(declared.BUILD_DATE) else images.day_of(legs)
    uploads = _chosen(lambda: wheels.choose(legs, folders), is_needed=bool(url))
    built = _chosen(lambda: images.choose(legs, prefix), is_needed=bool(prefix))
    made = ReleasePlan(
        _tested_wheels(uploads, verdict.legs),
        _tested_images(built, verdict.legs),
        day or settings[declared.BUILD_DATE],
        url,
        prefix,
    )
    if made.has_target and not ((url and made.wheels) or (prefix and made.images)):
        targets = {"a wheel built from sources": url, "an image": prefix}
        kinds = [kind for kind, target in targets.items() if target]
        raise PublishError(
            f"there is nothing to publish: no record names {' or '.join(kinds)}",
            hint="Wheels come from the records of `build` sessions, and images from `images`.",
        )
    index.check_versions(url, [upload.wheel for upload in made.wheels])
    return made


def _tested_wheels(uploads: Sequence[Upload], legs: Sequence[Leg]) -> list[Upload]:
    names = withheld.wheels(legs)
    left_out = [upload for upload in uploads if upload.wheel.path.name in names]
    for upload in left_out:
        console.warn(f"{upload.wheel.path.name} {_LEFT_OUT}")
    return [upload for upload in uploads if upload not in left_out]


def _tested_images(built: Sequence[ReleaseImage], legs: Sequence[Leg]) -> list[ReleaseImage]:
    references = withheld.images(legs)
    left_out = [image for image in built if not references.isdisjoint(image.sources.values())]
    for image in left_out:
        console.warn(f"{image.moving} {_LEFT_OUT}")
    return [image for image in built if image not in left_out]


def show(plan: ReleasePlan) -> None:
    if not plan.wheels and not plan.images:
        console.say("There is no wheel and no image to publish.")
    if plan.wheels:
        console.say(f"wheels for {plan.index or 'no index (--index names one)'}")
    for upload in plan.wheels:
        legs = text.first_line(text.some([leg.name for leg in upload.tested_in]))
        tested = f"tested in {legs}" if legs else console.paint("tested in no leg", "yellow")
        if known := sum(leg.record.tests.get(cases.KNOWN, 0) for leg in upload.tested_in):
            tested += f", with {console.plural(known, 'known failure')}"
        console.say(f"  {upload.wheel.path.name}  {upload.wheel.sha256[:12]}  {tested}")
        if upload.is_dirty:
            console.warn(f"{upload.wheel.path.name} was built with uncommitted changes")
    if plan.images:
        console.say(f"images for {plan.registry or 'no registry (--registry names one)'}")
    for image in plan.images:
        console.say(f"  {image.dated(plan.day)}, and last {image.moving}")
        for architecture, source in sorted(image.sources.items()):
            console.say(f"    {text.first_line(architecture)}  {source}")
    if plan.index and not plan.wheels:
        console.warn(
            f"no record names any wheel built from sources, so nothing goes to {plan.index}"
        )
    if plan.registry and not plan.images:
        console.warn(f"no record names any image, so nothing goes to {plan.registry}")


def publish(plan: ReleasePlan, home: Path, settings: Settings, runner: Runner) -> None:
    """Publishes the release. First all that can refuse. Then dated tags, which can be written
    again; then wheels, which cannot; and last the tags that users follow."""
    paths = [upload.wheel.path for upload in plan.wheels] if plan.index else []
    chosen = plan.images if plan.registry else []
    destination = index.at(plan.index, home, runner) if plan.index and paths else None
    registry = Registry(settings[declared.DOCKER_ENGINE] or "docker", runner)
    contents = []
    if chosen:
        with runner.journal.step("check the images") as step:
            registry.require_buildx()
            contents = [(image, registry.resolve(image)) for image in chosen]
            step.detail = console.plural(len(contents), "image")
    if destination:
        destination.check(paths)

    published = [path.name for path in paths]
    for image, digests in contents:
        registry.tag(image, image.dated(plan.day), digests)
        published.append(image.dated(plan.day))
    if destination:
        for path in paths:
            destination.upload(path)
    for image, digests in contents:
        if later := registry.later_release(image, plan.day):
            runner.journal.note(f"{image.moving} stays as it is, since {later} is newer")
        else:
            registry.tag(image, image.moving, digests)
            published.append(image.moving)

    counts = f"{console.plural(len(paths), 'wheel')} and {console.plural(len(chosen), 'image')}"
    if runner.dry_run:
        console.say(f"Would publish {counts}.")
    else:
        console.say(f"Published {counts}.")
        listed = "".join(f"\n- {github.text(name)}" for name in published)
        github.add_summary(f"## Published {counts}\n{listed}")


def _chosen(choose: Callable[[], list[T]], *, is_needed: bool) -> list[T]:
    """What has no target is only shown, so its faults stop nothing."""
    try:
        return choose()
    except JaxciError as error:
        if is_needed:
            raise
        console.warn(f"a release would be refused: {error.message}")
        return []
