"""A change that made a run fail: its two sides, a link, and the pin that undoes it."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from jaxci.config import declared
from jaxci.results import links
from jaxci.results.record import Record
from . import factors
from .factors import Factor
from .history import History


@dataclass(frozen=True)
class Culprit:
    factor: Factor
    good: str
    bad: str
    untested: Sequence[str]
    """The values between the two that could not be tried. Any of them may be the first bad one."""
    subject: str
    link: str
    pin: str

    def in_words(self) -> str:
        factor = self.factor
        good, bad = (factors.shown(factor, value) for value in (self.good, self.bad))
        name = f"{factor.name}, in the build," if factor.part == "build" else factor.name
        if factor.kind == "commit" and self.bad == f"{self.good}+{self.bad.partition('+')[2]}":
            return f"the uncommitted changes to {name} ({good} passes)"
        if self.untested:
            first = factors.shown(factor, self.untested[0])
            return f"{name} from {first} to {bad}, which cannot be told apart ({good} passes)"
        joined = f"{name}={bad}" if factor.kind == "setting" else f"{name} {bad}"
        return f"{joined}{f', “{self.subject}”' if self.subject else ''} ({good} passes)"

    def as_json(self) -> dict[str, object]:
        """With a key for each further thing that is known."""
        good, bad = (
            v.partition("+")[0] if self.factor.kind == "commit" else v
            for v in (self.good, self.bad)
        )
        told = {"kind": self.factor.kind, "name": self.factor.name, "good": good, "bad": bad}
        more = {"untested": list(self.untested), "uncommitted": bad != self.bad}
        return told | {key: value for key, value in more.items() if value}


def culprit(
    factor: Factor, values: Sequence[str], history: History, good_run: Record, bad_run: Record
) -> Culprit:
    """`values` go from the last good one to the first that is known to be bad."""
    good, *untested, bad = values
    subject = link = ""
    pin = f"{factor.name}={shlex.quote(good)}"
    if factor.kind == "commit":
        old, new, url = good.partition("+")[0], bad.partition("+")[0], history.url_of(factor)
        subject = history.described(factor, bad, "%s") if bad == new else ""
        link = links.between_commits(url, old, new) if old != new else ""
        pin = f"{factor.name.upper()}_SRC_REF={shlex.quote(f'{url}#{old}')}"
        if factor.part:
            pin = "git stash --include-untracked" if good == new else f"git checkout {old[:10]}"
            pin += ", with the good run's changes.patch" if good != old else ""
    elif factor.kind == "image":
        pin = (
            f"{declared.DOCKER_IMAGE.name}={good}"
            if good
            else f"{declared.RUN_DOCKER_CONTAINER.name}=0"
        )
    elif factor.name == factors.PYTHON:
        pin = f"Python {good}"
    elif factor.kind == "package":
        if good == bad:
            # It is jaxlib or a plugin that has changed.
            name = next(
                n
                for n in factors.jax_set(bad_run)
                if good_run.packages.get(n) != bad_run.packages[n]
            )
            good, bad = good_run.packages[name], bad_run.packages[name]
            factor = Factor("package", name)
        pin, link = _of_package(factor.name, good, [*untested, bad])
    return Culprit(factor, good, bad, untested, subject, link, pin)


def _of_package(name: str, good: str, later: Sequence[str]) -> tuple[str, str]:
    with suppress(InvalidVersion):
        sign = "<" if Version(good) < Version(later[-1]) else ">"
        return f"{name}{sign}{later[0]}", links.between_releases(name, good, later[-1])
    return f"{name} @ {good}", ""
