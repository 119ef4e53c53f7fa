"""One JUnit file for a whole run: every phase, crashes included, each test once."""

import html
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from jaxci.system import files
from jaxci.system.github import COLOUR
from jaxci.system.redaction import redact
from . import cases
from .cases import Case

DECLARATION = '<?xml version="1.0" encoding="utf-8"?>\n'
CARRIED = "carried_over_from"
_ELEMENTS = {"failed": "failure", "crashed": "error", "timed_out": "error", "skipped": "skipped"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Totals(NamedTuple):
    tests: int = 0
    failures: int = 0
    errors: int = 0
    skipped: int = 0
    time: float = 0.0

    @classmethod
    def of(cls, results: Collection[Case]) -> "Totals":
        counts = cases.count(results)
        errors = counts["crashed"] + counts["timed_out"]
        seconds = sum(case.seconds for case in results)
        skipped = counts["skipped"] + counts.get(cases.KNOWN, 0)
        return cls(len(results), counts["failed"], errors, skipped, seconds)

    @property
    def is_red(self) -> bool:
        return bool(self.failures or self.errors)

    def tag(self, element: str, name: str) -> str:
        return (
            f'<{element} name="{_escape(name)}" tests="{self.tests}" failures="{self.failures}" '
            f'errors="{self.errors}" skipped="{self.skipped}" time="{self.time:.3f}">\n'
        )


def write(path: Path, session: str, results: Collection[Case]) -> None:
    with files.replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(f"{DECLARATION}<testsuites>\n{Totals.of(results).tag('testsuite', session)}")
        file.writelines(map(testcase, results))
        file.write("</testsuite>\n</testsuites>\n")


def node_id(classname: str, name: str, file: str) -> str:
    """The id that `testcase` made these attributes from."""
    classes = classname.removeprefix(_module(file)).removeprefix(".")
    return file if name == file else "::".join(filter(None, (file, classes, name)))


def testcase(case: Case) -> str:
    address, bracket, parameters = case.id.partition("[")
    path, *names = address.split("::")
    classname = ".".join([_module(path), *names[:-1]])
    name = (names[-1] if names else path) + bracket + parameters
    # The names for earlier tries are Maven Surefire's, which CI services read.
    retry = "flakyFailure" if case.is_flaky else "rerunFailure"
    body = "".join(_element(retry, earlier) for earlier in case.earlier)
    if case.is_known:
        body = _element("skipped", case) + body
    elif case.outcome != "passed":
        body = _element(_ELEMENTS[case.outcome], case) + body
    if case.carried_from:
        carried = f'<property name="{CARRIED}" value="{_escape(case.carried_from)}"/>'
        body = f"<properties>{carried}</properties>{body}"
    return (
        f'<testcase classname="{_escape(classname)}" name="{_escape(name)}" '
        f'file="{_escape(path)}" time="{case.seconds:.3f}">{body}</testcase>\n'
    )


def _module(path: str) -> str:
    return path.removesuffix(".py").replace("/", ".")


def _element(tag: str, case: Case) -> str:
    attributes = f'type="{case.counted_as}" message="{_escape(case.message)}"'
    return f"<{tag} {attributes}>{_escape(case.output)}</{tag}>"


def _escape(text: str) -> str:
    text = COLOUR.sub("", redact(text))
    return html.escape(_NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text))
