"""The package versions of an earlier run, which a resolution keeps as far as it can."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from jaxci.results import record
from jaxci.system import NoSolutionError, RecordError
from . import direct_urls
from .request import Request

T = TypeVar("T")

# A line of a constraints file can also be an option, such as another index.
_PIN = re.compile(r"[A-Za-z0-9][\w.-]*==\d[\w.+!-]*")


@dataclass(frozen=True)
class RecordedPins:
    tests: Mapping[str, str] = field(default_factory=dict)
    builds: Mapping[str, str] = field(default_factory=dict)
    commits: Mapping[str, str] = field(default_factory=dict)
    """Of the git repositories that packages were required from."""

    def within(self, request: Request, resolve: Callable[[Request], T]) -> T:
        """Gives up the pins that a conflict names, and only those, until there is a solution."""
        local = {wheel.name for wheel, _ in request.wheels}
        wanted = self.builds if request.for_build else self.tests
        pins = {name: f"{name}=={version}" for name, version in wanted.items() if name not in local}
        while pins:
            try:
                return resolve(replace(request, constraints=[*request.constraints, *pins.values()]))
            except NoSolutionError as error:
                blamed = [name for name, pin in pins.items() if _names(pin, error.output)]
                # One package that has gone is named along with those that depend on it.
                gone = [
                    name for name in blamed if _names(f"no version of {pins[name]}", error.output)
                ]
                pins = {n: pin for n, pin in pins.items() if blamed and n not in (gone or blamed)}
        return resolve(request)


def read(path: Path | None) -> RecordedPins:
    if path is None:
        return RecordedPins()
    found = record.read(path)
    for name, version in (*found.packages.items(), *found.build_packages.items()):
        if not _PIN.fullmatch(f"{name}=={version}"):
            raise RecordError(
                f"the record has the package {name!r} at {version!r}, which is no version"
            )
    indexed = {name: v for name, v in found.packages.items() if name not in found.direct_urls}
    return RecordedPins(
        indexed, found.build_packages, direct_urls.commits(found.direct_urls.values())
    )


def _names(phrase: str, output: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(phrase)}", " ".join(output.split())))
