"""The rows of `images` and `perf`, and the groups of the chain from sources to trained images."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from jaxci.config import declared
from jaxci.system import SettingsError, console, did_you_mean, files
from jaxci.system.tables import Table
from . import builds
from .schema import CHAIN, Combination, Host, JobConfig, Loader, settings_of

_LINKS, _WORKLOAD, _CASE = declared.IMAGE_LINKS, declared.PERF_WORKLOAD, declared.PERF_CASE
NAMING = (_WORKLOAD.key, _CASE.key)
"""The axes whose values are in a row's name without their keys."""
# Each workload's image, its case on a CPU, and its smallest one on an accelerator.
WORKLOADS = {
    "transformer": ("jax", "small", "small"),
    "maxtext": ("maxtext", "cpu", "1DP1FSDP1TP1PP"),
    "t5x": ("t5x", "cpu", "1P1G"),
    "pax": ("pax", "cpu", "1DP1FSDP1TP1PP"),
}
ONLY_PYTHON = {"pax": "3.10"}
"""For each image that can have no other, whichever the project has."""
_BUILT_BY_DEFAULT = ("base", "jax")
_AMD64_ONLY = ("t5x", "pax")


def groups(backend: str, python: str) -> dict[str, Table]:
    shared: Table = {"channel": CHAIN, "backend": backend, "python": python}
    found = {f"{CHAIN}-{backend}": shared | {"job": ["test", "images"]}}
    for name, (link, on_cpu, on_device) in WORKLOADS.items():
        found[f"{CHAIN}-{backend}-{name}"] = shared | {
            "job": "perf",
            _WORKLOAD.key: name,
            _CASE.key: on_cpu if backend == "cpu" else on_device,
            _LINKS.key: link,
            declared.PERF_NEEDS_BASELINE.key: False,
            "exclude": [{"arch": "arm64"}] if link in _AMD64_ONLY else [],
        }
    return found


def with_workloads(
    legs: Sequence[Combination], wanted: Collection[str], load: Loader
) -> list[Combination]:
    """The legs, without the `perf` legs of other workloads than the `wanted` ones."""
    workloads = [
        settings_of(leg, load)[_WORKLOAD] if leg.cell.job == "perf" else "" for leg in legs
    ]
    known = {*WORKLOADS, *filter(None, workloads), "none"}
    if unknown := [name for name in wanted if name not in known]:
        raise SettingsError(
            f"--workloads names {unknown[0]}, which no row trains",
            hint=did_you_mean(unknown[0], known)
            or f"It takes {', '.join(sorted(known))}. One of your own needs a `perf` group.",
        )
    for name in (name for name in wanted if name not in (*workloads, "none")):
        console.warn(f"no row trains {name}, for these Pythons, architectures and groups")
    return [leg for leg, name in zip(legs, workloads, strict=True) if name in ("", *wanted)]


def with_images(legs: Sequence[Combination], load: Loader) -> Iterator[Combination]:
    """The legs, and then one that builds the image of each that trains in one.

    With no repository to pass an image through, the leg that trains in it builds it.
    """
    training = []
    for leg in legs:
        if leg.cell.job != "perf" or not image_key(leg):
            yield leg
        elif settings_of(leg, load)[declared.IMAGE_REPOSITORY]:
            training.append(leg)
            yield leg
        else:
            own = dict(leg.settings)
            own[declared.PERF_BUILD_IMAGE.name] = own.pop(_LINKS.name).split(",")[-1]
            yield replace(leg, layer=replace(leg.layer, job=JobConfig(leg.layer.job.host, own)))
    for leg in training:
        given = {k: v for k, v in leg.settings.items() if not k.startswith("JAXCI_PERF_")}
        job = JobConfig(leg.builder.under(Host(container="")), given | {_LINKS.name: _links(leg)})
        choices = {key: leg.choices[key] for key in ("channel", "python", "backend", "arch")}
        layer = replace(leg.layer, job=job)
        yield Combination(leg.group, choices | {"job": "images"}, layer, leg.builder)


def image_key(leg: Combination) -> str:
    """The same for legs that build or train in the same images. Empty for a leg that has none."""
    cell = leg.cell
    if cell.job != "images" and not (cell.job == "perf" and _LINKS.name in leg.settings):
        return ""
    made_of = [builds.inputs(leg), leg.settings.get(declared.IMAGE_ROOT.name)]
    return files.digest([cell.python, cell.backend, leg.arch, _links(leg), made_of])


def words(leg: Combination) -> list[str]:
    """What tells its row's name from those of the same job."""
    naming = {"images": [_LINKS.name], "perf": [_WORKLOAD.name, _CASE.name]}
    return [leg.settings.get(name, "") for name in naming.get(leg.cell.job, [])]


def settings(leg: Combination) -> dict[str, str]:
    """What a cell has in its session's name."""
    python = {declared.HERMETIC_PYTHON_VERSION.name: leg.cell.python}
    if leg.cell.job == "images":
        backend = {declared.IMAGE_BACKEND.name: leg.cell.backend}
        return backend | python | {declared.IMAGE_ARCH.name: leg.arch}
    return {declared.PERF_BACKEND.name: leg.cell.backend} | python if leg.cell.job == "perf" else {}


def _links(leg: Combination) -> str:
    """Empty for the default ones, which must be built once: `publish` takes one image of a name."""
    links = leg.settings.get(_LINKS.name, "")
    return "" if leg.cell.job == "perf" and links in _BUILT_BY_DEFAULT else links
