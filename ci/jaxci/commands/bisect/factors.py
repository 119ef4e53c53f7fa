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
_NO_FACTOR = re.compile(
    r"JAXCI_(\w+_FROM|XLA_\w+|CLONE_MAIN_XLA|BUILD_DATE|DOCKER_IMAGE|RUN_DOCKER_CONTAINER|SHARD"
    r"|CHANGED|SUITE|TEST_RETRIES|HERMETIC_PYTHON_VERSION|JAX_VERSION|RESOLUTION|AS_OF)"
    r"|JAXCI_UNPIN"
    r"|\w+_SRC_REF|SOURCE_OVERRIDES"
)


class Factor(NamedTuple):
    kind: Kind
    name: str
    part: Literal["", "checkout", "build"] = ""
    """`checkout` is the project's own commit, and `build` a package of its build."""

    def shown(self, value: str) -> str:
        if self.kind != "commit":
            return value or ("none" if self.kind == "image" else "unset")
        return commit_in(value)[:10] + (" with uncommitted changes" if "+" in value else "")

    def moves_with_jax(self, record: Record) -> bool:
        return self.kind == "package" and not self.part and self.name in jax_set(record)


_IMAGE = Factor("image", "container")


def own_commit(record: Record) -> Factor:
    return Factor("commit", record.project.get("name", ""), "checkout")


def commit_in(value: str) -> str:
    """A commit's value can also have `+` and the digest of its uncommitted changes."""
    return value.partition("+")[0]


def values_of(record: Record) -> dict[Factor, str]:
    """In the order of how likely each is to be a cause."""
    found = {}
    if checkout := record.checkout:
        found[own_commit(record)] = "+".join(filter(None, (checkout.commit, checkout.changes)))
    for source in record.sources:
        if source.commit and source.url and (source.kind == PINNED or source.name == "xla"):
            found[Factor("commit", source.name)] = source.commit
    found |= _packages(record)
    image = record.container or {}
    found[_IMAGE] = image.get("digest") or image.get("id", "")
    found[Factor("setting", PYTHON)] = "" if record.job == "perf" else plan.cell_of(record).python
    variables = dict(record.caller_env)
    for name, setting in record.settings.items():
        if setting.get("origin") != DEFAULT:
            variables[name] = setting.get("value", "")
    for name, value in variables.items():
        if environment.is_replayed(name) and not _NO_FACTOR.fullmatch(name):
            found[Factor("setting", name)] = environment.moved(value, record, ".")
    return found


def _packages(record: Record) -> dict[Factor, str]:
    of_jax = jax_set(record)
    built = [wheel.name for wheel in record.wheels if wheel.origin in plan.BUILT]
    apart = {*of_jax, *built, *record.direct_urls}
    names = of_jax[:1] + [name for name in record.packages if name not in apart]
    found = {Factor("package", name): record.packages[name] for name in names}
    for name, version in record.build_packages.items():
        found[Factor("package", name, "build")] = version
    for name, url in record.direct_urls.items():
        if "+" in url:
            found[Factor("package", name)] = url
    return found


def jax_set(record: Record) -> list[str]:
    """Those of jax, jaxlib and the plugins that came from an index. They move as one."""
    names = {wheel.name for wheel in record.wheels if wheel.origin in ("release", "nightly")}
    return sorted(filter(_OF_JAX.fullmatch, names & {*record.packages}), key=lambda n: (len(n), n))


def between(good: Record, bad: Record) -> list[Factor]:
    """A package that only one of them has is no factor: something else has brought it in."""
    old, new = values_of(good), values_of(bad)
    differing = []
    for factor in new | old:
        is_shared = factor.kind == "setting" or (factor in old and factor in new)
        if is_shared and old.get(factor, "") != new.get(factor, ""):
            differing.append(factor)
    if changed_of_jax(good, bad):
        first = Factor("package", jax_set(bad)[0])
        if first in old and first not in differing:
            differing.append(first)
    return differing


def changed_of_jax(good: Record, bad: Record) -> list[str]:
    shared = [name for name in jax_set(bad) if name in good.packages]
    return [name for name in shared if good.packages[name] != bad.packages[name]]


def like(base: Record, other: Record) -> Record:
    """`base`, with what `other` has for every factor."""
    return mixed(base, other, between(other, base))


def mixed(base: Record, other: Record, factors: Collection[Factor]) -> Record:
    """`base`, with what `other` has for `factors`."""
    made, values = copy.deepcopy(base), values_of(other)
    made.packages = {**other.packages, **base.packages}
    made.build_packages = {**other.build_packages, **base.build_packages}
    for factor in factors:
        if factor.moves_with_jax(other):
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
    if factor.moves_with_jax(base):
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
    for wheel in made.wheels:
        if wheel.origin == "nightly":
            wheel.origin = "release"
    return made


def _set(record: Record, factor: Factor, value: str) -> None:
    if factor.kind == "commit":
        if factor.part and record.checkout:
            record.checkout.commit, _, record.checkout.changes = value.partition("+")
        for source in record.sources:
            if source.name == factor.name and not factor.part:
                source.commit = value
        # The run's own wheels are not those of another commit.
        for wheel in record.wheels:
            if wheel.origin in plan.BUILT:
                wheel.origin, wheel.sha256 = "source", ""
    elif factor.part == "build":
        record.build_packages[factor.name] = value
    elif factor.kind == "package":
        table = record.direct_urls if factor.name in record.direct_urls else record.packages
        table[factor.name] = value
    elif factor.name == PYTHON:
        record.session = str(replace(plan.cell_of(record), python=value))
    else:
        record.caller_env.pop(factor.name, None)
        record.settings.pop(factor.name, None)
        if value:
            record.settings[factor.name] = {"value": value, "origin": "bisect"}
