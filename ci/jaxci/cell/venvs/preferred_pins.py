"""The versions of a lock file or of an earlier run, which a resolution keeps as far as it can."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar

from jaxci.config.projects.lock_files import LockFile
from jaxci.results import record
from jaxci.system import NoSolutionError, RecordError
from . import direct_urls
from .request import Request, name_in

T = TypeVar("T")

# A line of a constraints file can also be an option, such as another index.
_PIN = re.compile(r"[A-Za-z0-9][\w.-]*==\d[\w.+!-]*")


@dataclass(frozen=True)
class PreferredPins:
    tests: Mapping[str, str] = field(default_factory=dict)
    builds: Mapping[str, str] = field(default_factory=dict)
    """Both have a constraint for each package."""
    commits: Mapping[str, str] = field(default_factory=dict)
    """Of the git repositories that packages were required from."""

    def added_to(self, request: Request) -> Request:
        local = {wheel.name for wheel, _ in request.wheels}
        wanted = self.builds if request.for_build else self.tests
        return replace(request, preferred=[wanted[name] for name in wanted if name not in local])

    def without(self, names: Collection[str]) -> Self:
        return replace(self, tests={n: pin for n, pin in self.tests.items() if n not in names})


def within(request: Request, resolve: Callable[[Request], T]) -> T:
    """Gives up the preferred pins that a conflict names, and only those, until it is solved."""
    pins = list(request.preferred)
    while pins:
        try:
            return resolve(replace(request, constraints=[*request.constraints, *pins]))
        except NoSolutionError as error:
            blamed = [pin for pin in pins if _names(pin, error.explanation)]
            # One package that has gone is named along with those that depend on it.
            gone = [pin for pin in blamed if _names(f"no version of {pin}", error.explanation)]
            pins = [pin for pin in pins if blamed and pin not in (gone or blamed)]
    return resolve(request)


def of_record(path: Path) -> PreferredPins:
    found = record.read(path)
    tests, builds = (
        {name: f"{name}=={version}" for name, version in versions.items()}
        for versions in (found.packages, found.build_packages)
    )
    for name, version in (*found.packages.items(), *found.build_packages.items()):
        if not _PIN.fullmatch(f"{name}=={version}"):
            raise RecordError(
                f"the record has the package {name!r} at {version!r}, which is no version"
            )
    commits = direct_urls.commits(found.direct_urls.values())
    return PreferredPins(tests, builds, commits).without(found.direct_urls)


def of_lock(lock: LockFile) -> PreferredPins:
    pins = {
        name: f"{name}>={found[0]},<={found[-1]}" if found[1:] else f"{name}=={found[0]}"
        for name, found in lock.versions.items()
        if name == name_in(name)
    }
    return PreferredPins(pins, {}, direct_urls.commits(lock.git_urls.values()))


def _names(phrase: str, output: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(phrase)}", " ".join(output.split())))
