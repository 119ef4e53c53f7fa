"""What can differ between two runs. A trial is the replay of a record that mixes the two."""

import copy
import re
from collections.abc import Collection
from dataclasses import replace
from typing import Literal, NamedTuple

from jaxci.cell.sources.packages import PINNED
from jaxci.commands.reproduce import environment, plan
from jaxci.config import declared
from jaxci.config.settings.values import DEFAULT
from jaxci.results.record import Record

Kind = Literal["commit", "setting", "image", "package"]
PYTHON = "Python"

_OF_JAX = re.compile(r"jax|jaxlib|jax-[\w-]+-(plugin|pjrt)|libtpu(-nightly)?")
# What these decide is compared in their place: the packages, the commits and the image.
_CHOOSING_VERSIONS = (declared.JAX_VERSION, declared.RESOLUTION, declared.AS_OF)
_NO_FACTOR = re.compile(
    r"JAXCI_(\w+_FROM|XLA_\w+|CLONE_MAIN_XLA|BUILD_DATE|DOCKER_IMAGE|RUN_DOCKER_CONTAINER|SHARD"
    r"|CHANGED|SUITE|TEST_RETRIES|HERMETIC_PYTHON_VERSION)|\w+_SRC_REF|SOURCE_OVERRIDES"
)


class Factor(NamedTuple):
    kind: Kind
    name: str
    part: Literal["", "checkout", "build"] = ""
    """`checkout` is the project's own commit, and `build` a package of its build."""


def values_of(record: Record) -> dict[Factor, str]:
    """In the order of how likely each is to be a cause. A commit can have `+` and its changes."""
    found = {}
    if checkout := record.checkout:
        revision = "+".join(filter(None, (checkout.commit, checkout.changes)))
        found[Factor("commit", record.project.get("name", ""), "checkout")] = revision
    for source in record.sources:
        if source.commit and source.url and (source.kind == PINNED or source.name == "xla"):
            found[Factor("commit", source.name)] = source.commit
    built = {wheel.name for wheel in record.wheels if wheel.origin in ("source", "prebuilt")}
    fetched = {n: v for n, v in record.packages.items() if n not in {*built, *record.direct_urls}}
    if of_jax := jax_set(record):
        found[Factor("package", of_jax[0])] = fetched[of_jax[0]]
    found |= {Factor("package", name): fetched[name] for name in fetched if name not in of_jax}
    found |= {Factor("package", name, "build"): v for name, v in record.build_packages.items()}
    found |= {
        Factor("package", name): url for name, url in record.direct_urls.items() if "+" in url
    }
    image = record.container or {}
    found[Factor("image", "container")] = image.get("digest") or image.get("id", "")
    found[Factor("setting", PYTHON)] = "" if record.job == "perf" else plan.cell_of(record).python
    stated = {name: each for name, each in record.settings.items() if each.get("origin") != DEFAULT}
    variables = {name: each.get("value", "") for name, each in stated.items()}
    for name, value in {**record.caller_env, **variables}.items():
        is_chosen = name in {setting.name for setting in _CHOOSING_VERSIONS}
        if environment.is_replayed(name) and not is_chosen and not _NO_FACTOR.fullmatch(name):
            found[Factor("setting", name)] = environment.moved(value, record, ".")
    return found


def jax_set(record: Record) -> list[str]:
    """Those of jax, jaxlib and the plugins that came from an index. They move as one."""
    names = {wheel.name for wheel in record.wheels if wheel.origin in ("release", "nightly")}
    return sorted(filter(_OF_JAX.fullmatch, names & {*record.packages}), key=lambda n: (len(n), n))


def between(good: Record, bad: Record) -> list[Factor]:
    """A package that only one of them has is no factor: something else has brought it in."""
    old, new = values_of(good), values_of(bad)
    shared = [
        factor
        for factor in {**new, **old}
        if factor.kind == "setting" or (factor in old and factor in new)
    ]
    differing = [factor for factor in shared if old.get(factor, "") != new.get(factor, "")]
    if (names := jax_set(bad)) and (factor := Factor("package", names[0])) in old:
        is_other = any(
            good.packages.get(name, "") not in ("", bad.packages[name]) for name in names
        )
        differing += [factor] if is_other and factor not in differing else []
    return differing


def mixed(base: Record, other: Record, factors: Collection[Factor]) -> Record:
    """`base`, with what `other` has for `factors`."""
    made, values = copy.deepcopy(base), values_of(other)
    made.packages = {**other.packages, **base.packages}
    made.build_packages = {**other.build_packages, **base.build_packages}
    for factor in factors:
        if factor.kind == "package" and not factor.part and factor.name in jax_set(other):
            names = jax_set(other)
            made.packages |= {name: other.packages[name] for name in names}
            made.wheels = [w for w in made.wheels if w.name not in names]
            made.wheels += copy.deepcopy([w for w in other.wheels if w.name in names])
        elif factor.kind == "image":
            made.container = other.container
        else:
            _set(made, factor, values.get(factor, ""))
    return made


def with_value(base: Record, factor: Factor, value: str) -> Record:
    made = copy.deepcopy(base)
    if factor.kind == "package" and not factor.part and factor.name in jax_set(base):
        # They only prefer that version. The solver finds the ones that go with it.
        made.packages |= dict.fromkeys(jax_set(base), value)
    else:
        _set(made, factor, value)
    return made


def unpinned(base: Record) -> Record:
    """A record whose replay resolves every package anew, from the releases."""
    made = copy.deepcopy(base)
    made.packages, made.build_packages, made.direct_urls = {}, {}, {}
    made.settings.pop(declared.JAX_VERSION.name, None)
    for wheel in (wheel for wheel in made.wheels if wheel.origin == "nightly"):
        wheel.origin = "release"
    return made


def _set(record: Record, factor: Factor, value: str) -> None:
    if factor.kind == "commit":
        if factor.part and record.checkout:
            record.checkout.commit, _, record.checkout.changes = value.partition("+")
        for source in (s for s in record.sources if s.name == factor.name and not factor.part):
            source.commit = value
        # The run's own wheels are not those of another commit.
        for wheel in (wheel for wheel in record.wheels if wheel.origin in ("source", "prebuilt")):
            wheel.origin, wheel.sha256 = "source", ""
    elif factor.kind == "package" and factor.name in record.direct_urls and not factor.part:
        record.direct_urls[factor.name] = value
    elif factor.kind == "package":
        (record.build_packages if factor.part else record.packages)[factor.name] = value
    elif factor.name == PYTHON:
        record.session = str(replace(plan.cell_of(record), python=value))
    else:
        record.caller_env.pop(factor.name, None)
        record.settings.pop(factor.name, None)
        if value:
            record.settings[factor.name] = {"value": value, "origin": "bisect"}


def shown(factor: Factor, value: str) -> str:
    if factor.kind != "commit":
        return value or ("none" if factor.kind == "image" else "unset")
    commit, _, changes = value.partition("+")
    return commit[:10] + (" with uncommitted changes" if changes else "")
