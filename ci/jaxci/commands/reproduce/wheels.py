"""Has a replay use the very wheels of its run, where they are at hand."""

import platform
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from jaxci.config import declared
from jaxci.results.record import Record, WheelRecord
from jaxci.system import files


def choose(
    record: Record, places: Sequence[Path], plugins: Collection[str], *, same_backend: bool
) -> tuple[dict[str, str], list[Path], list[str]]:
    """The `JAXCI_*_FROM` settings, the files for them, and what will differ."""
    groups: dict[str, list[WheelRecord]] = defaultdict(list)
    for wheel in record.wheels:
        setting = {"jax": declared.JAX_FROM, "jaxlib": declared.JAXLIB_FROM}.get(wheel.name)
        if wheel.name not in plugins:
            groups[(setting or declared.WHEELS_FROM).name].append(wheel)
        elif same_backend and wheel.name != "libtpu":
            groups[declared.PLUGIN_FROM.name].append(wheel)
    settings, differences = {}, []
    paths: list[Path] = []
    at_hand = [path for place in places for path in sorted(place.glob("**/*.whl"))]
    for name, wheels in groups.items():
        made = [wheel for wheel in wheels if wheel.origin in ("source", "prebuilt")]
        if not made:
            if name != declared.WHEELS_FROM.name:
                settings[name] = wheels[0].origin
            continue
        found = [_find(wheel, at_hand) for wheel in made]
        is_pure = all(wheel.filename.endswith("-any.whl") for wheel in made)
        suit = is_pure or record.host.get("machine") == platform.machine()
        # A build is repeated by building.
        if all(found) and suit and record.job != "build":
            settings[name] = "prebuilt"
            paths += filter(None, found)
            continue
        settings[name] = "source"
        for wheel in (wheel for wheel, path in zip(made, found, strict=True) if not path):
            if any(places[0] in p.parents and p.name == wheel.filename for p in at_hand):
                differences.append(f"{wheel.filename} beside the record is not the run's")
            elif wheel.origin == "prebuilt":
                differences.append(f"{wheel.filename} was prebuilt, and is not beside the record")
    return settings, paths, differences


def _find(wheel: WheelRecord, paths: Sequence[Path]) -> Path | None:
    namesakes = (path for path in paths if path.name == wheel.filename)
    return next((path for path in namesakes if files.sha256(path) == wheel.sha256), None)
