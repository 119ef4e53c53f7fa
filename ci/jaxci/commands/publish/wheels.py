"""Which wheel files a release has: those that a `build` leg made from sources."""

import graphlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from jaxci.cell.venvs import metadata
from jaxci.cell.venvs.request import Wheel, name_in
from jaxci.commands.report import text
from jaxci.commands.report.legs import Leg
from jaxci.config import declared
from jaxci.config.projects import profiles
from jaxci.results.record import WheelRecord
from jaxci.system import PublishError, console, files


@dataclass(frozen=True)
class Upload:
    wheel: Wheel
    tested_in: Sequence[Leg]
    is_dirty: bool


def choose(legs: Sequence[Leg], folders: Sequence[Path]) -> list[Upload]:
    """The wheels to upload, in order. Their files lie anywhere below `folders`."""
    built: dict[str, dict[str, Leg]] = defaultdict(dict)
    tested: dict[str, dict[str, list[Leg]]] = defaultdict(lambda: defaultdict(list))
    for leg in legs:
        for wheel in made_by(leg):
            built[wheel.filename].setdefault(wheel.sha256, leg)
        for wheel in leg.record.wheels if leg.runs_tests or leg.metrics else ():
            tested[wheel.filename][wheel.sha256].append(leg)
    present = [path for folder in folders for path in sorted(folder.glob("**/*.whl"))]
    uploads = []
    for name in sorted(built):
        sha256 = _which(name, built[name], tested[name])
        path = _find(name, sha256, [path for path in present if path.name == name], folders)
        found = metadata.read(path, "source", sha256)
        maker = built[name][sha256]
        is_nightly = maker.setting(declared.ARTIFACT_TYPE.name) == "nightly"
        if is_nightly and not Version(found.version).is_prerelease:
            raise PublishError(
                f"{name} is a nightly, and would use up the version of a release",
                hint="Have its build add `.devDATE` from JAXCI_BUILD_DATE: see docs/releases.md.",
            )
        is_dirty = any(source.dirty for source in maker.record.sources)
        uploads.append(Upload(found, tested[name][sha256], is_dirty))
    return _dependencies_first(uploads)


def made_by(leg: Leg) -> Iterator[WheelRecord]:
    # A wheel that was built from a downloaded sdist is still someone else's release.
    others = {source.name for source in leg.record.sources if source.kind == "sdist"}
    # A plugin's repository builds jax only to test on.
    if leg.record.project.get("kind") == profiles.ROCM_JAX.kind:
        others.add("jax")
    for wheel in leg.record.wheels if leg.job == "build" else ():
        if wheel.origin == "source" and wheel.name not in others:
            yield wheel


def _which(name: str, built: dict[str, Leg], tested: dict[str, list[Leg]]) -> str:
    """The hash to publish under `name`, of those that legs have built."""
    both = sorted(built.keys() & tested.keys())
    if tested and not both:
        testers = text.some([leg.name for legs in tested.values() for leg in legs])
        raise PublishError(
            f"{testers} tested another {name} than the one that was built",
            hint="Have the tests take the build's wheels as `prebuilt`, and run them after it.",
        )
    candidates = both or sorted(built)
    # A wheel for every Python is built once for each, and not always to the same bytes.
    if len({_recipe(built[sha256]) for sha256 in candidates}) > 1:
        makers = text.some([built[sha256].name for sha256 in candidates])
        raise PublishError(
            f"{makers} built different wheels, each named {name}",
            hint="An index takes one file of a name. Give each its own name or local version.",
        )
    return candidates[0]


def _recipe(leg: Leg) -> str:
    asked = {**leg.variant, "session": leg.backend}
    return files.digest([asked, sorted(source.digest for source in leg.record.sources)])


def _find(name: str, sha256: str, namesakes: Sequence[Path], folders: Sequence[Path]) -> Path:
    if found := next((path for path in namesakes if files.sha256(path) == sha256), None):
        return found
    if namesakes:
        raise PublishError(
            f"{console.short_path(namesakes[0].absolute())} is not the file that its record "
            f"names, whose SHA-256 is {sha256}",
            hint="Download the build job's wheels again.",
        )
    places = " or ".join(console.short_path(folder.absolute()) for folder in folders)
    raise PublishError(
        f"{name} was built, and is not in {places}", hint="Download the build job's wheels there."
    )


def _dependencies_first(uploads: Sequence[Upload]) -> list[Upload]:
    """So that nobody finds a new jax on the index before the jaxlib that it needs."""
    needs: dict[str, list[str]] = defaultdict(list)
    for wheel in (upload.wheel for upload in uploads):
        needs[wheel.name] += [name for name in map(name_in, wheel.requires) if name != wheel.name]
    while True:
        try:
            order = list(graphlib.TopologicalSorter(needs).static_order())
            return sorted(uploads, key=lambda upload: order.index(upload.wheel.name))
        except graphlib.CycleError as cycle:
            needed, needing = cycle.args[1][:2]
            needs[needing].remove(needed)
