"""A change that made a run fail: its two sides, a link, and the pin that undoes it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from jaxci.config import declared
from jaxci.results import links
from jaxci.results.record import Record
from . import factors
from .factors import Factor, commit_in
from .history import History


@dataclass(frozen=True)
class Culprit:
    factor: Factor
    good: str
    bad: str
    untested: Sequence[str]
    """The values between the two that could not be tried. Any of them may be the first bad one."""
    pin: str
    link: str = ""
    subject: str = ""

    def in_words(self) -> str:
        factor = self.factor
        good, bad = factor.shown(self.good), factor.shown(self.bad)
        name = f"{factor.name}, in the build," if factor.part == "build" else factor.name
        if factor.kind == "commit" and self.bad.startswith(f"{self.good}+"):
            what = f"the uncommitted changes to {name}"
        elif self.untested:
            first = factor.shown(self.untested[0])
            what = f"{name} from {first} to {bad}, which cannot be told apart"
        elif self.subject:
            what = f"{name} {bad}, “{self.subject}”"
        else:
            what = f"{name}={bad}" if factor.kind == "setting" else f"{name} {bad}"
        return f"{what} ({good} passes)"

    def as_json(self) -> dict[str, object]:
        """With a key for each further thing that is known."""
        good, bad = self.good, self.bad
        if self.factor.kind == "commit":
            good, bad = commit_in(good), commit_in(bad)
        told = {"kind": self.factor.kind, "name": self.factor.name, "good": good, "bad": bad}
        more = {"untested": list(self.untested), "uncommitted": bad != self.bad}
        return told | {key: value for key, value in more.items() if value}


def describe(
    factor: Factor, values: Sequence[str], history: History, good_run: Record, bad_run: Record
) -> Culprit:
    """`values` go from the last good one to the first that is known to be bad."""
    good, *untested, bad = values
    if factor.kind == "commit":
        url = history.url_of(factor)
        old, new = commit_in(good), commit_in(bad)
        pin = _commit_pin(factor, url, good, new)
        link = links.between_commits(url, old, new) if old != new else ""
        subject = history.described(factor, bad, "%s") if bad == new else ""
        return Culprit(factor, good, bad, untested, pin, link, subject)
    if factor.kind != "package":
        return Culprit(factor, good, bad, untested, _setting_pin(factor, good))
    if good == bad:
        # It is jaxlib or a plugin that has changed.
        name = factors.changed_of_jax(good_run, bad_run)[0]
        factor = Factor("package", name)
        good, bad = good_run.packages[name], bad_run.packages[name]
    try:
        sign = "<" if Version(good) < Version(bad) else ">"
    except InvalidVersion:
        return Culprit(factor, good, bad, untested, f"{factor.name} @ {good}")
    pin = f"{factor.name}{sign}{untested[0] if untested else bad}"
    return Culprit(factor, good, bad, untested, pin, links.between_releases(factor.name, good, bad))


def _commit_pin(factor: Factor, url: str, good: str, bad_commit: str) -> str:
    commit = commit_in(good)
    if not factor.part:
        return f"{factor.name.upper()}_SRC_REF={shlex.quote(f'{url}#{commit}')}"
    if good == bad_commit:
        return "git stash --include-untracked"
    pin = f"git checkout {commit[:10]}"
    return pin if good == commit else f"{pin}, with the good run's changes.patch"


def _setting_pin(factor: Factor, good: str) -> str:
    if factor.kind == "image" and good:
        return f"{declared.DOCKER_IMAGE.name}={good}"
    if factor.kind == "image":
        return f"{declared.RUN_DOCKER_CONTAINER.name}=0"
    if factor.name == factors.PYTHON:
        return f"Python {good}"
    return f"{factor.name}={shlex.quote(good)}"
