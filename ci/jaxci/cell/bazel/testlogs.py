"""Turns the results of Bazel's test targets into the same cases as pytest's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from xml.etree import ElementTree

import msgspec

from jaxci.results import cases
from jaxci.results.cases import Case, CaseOutcome
from jaxci.system import files
from .events import TestAttempt

_LONGEST_OUTPUT = 64 << 10


def results(attempts: Iterable[TestAttempt]) -> dict[str, Case]:
    parts = defaultdict(list)
    for attempt in sorted(attempts, key=lambda attempt: attempt.number):
        parts[attempt.label, attempt.part].append(attempt)
    found: dict[str, Case] = {}
    for *before, last in parts.values():
        failed = [case for attempt in before for case in _cases(attempt) if case.is_bad]
        final = list(_cases(last))
        names = {case.id for case in final}
        for index, case in enumerate(final):
            # A try that failed as a whole is kept with the first case, so that it is not hidden.
            tries = [c for c in failed if c.id == case.id or (index == 0 and c.id not in names)]
            cases.add(found, msgspec.structs.replace(case, earlier=tuple(tries)))
    return found


def _cases(attempt: TestAttempt) -> Iterator[Case]:
    listed: list[Case] = []
    with suppress(KeyError, OSError, ElementTree.ParseError, ValueError):
        elements = ElementTree.parse(attempt.outputs["test.xml"]).iter("testcase")
        listed = [_case(attempt.label, element) for element in elements]
    # For a test that writes no XML, Bazel makes up a file with one case, named for the target.
    name = attempt.label.lstrip("@/:").replace(":", "/")
    if len(listed) == 1 and listed[0].id.startswith(f"{attempt.label}::{name}"):
        listed = []
    yield from listed
    passed = attempt.status == "PASSED"
    if passed and not listed:
        yield Case(attempt.label, "passed", attempt.seconds)
    elif not passed and (attempt.status != "FAILED" or not any(case.is_bad for case in listed)):
        outcome: CaseOutcome = "timed_out" if attempt.status == "TIMEOUT" else "failed"
        log = attempt.outputs.get("test.log")
        output = files.read_end(log, _LONGEST_OUTPUT) if log else ""
        yield Case(attempt.label, outcome, attempt.seconds, f"Bazel says {attempt.status}", output)


def _case(label: str, element: ElementTree.Element) -> Case:
    names = (element.get("classname", "").removeprefix("__main__."), element.get("name", ""))
    case_id = "::".join([label, *filter(None, names)])
    seconds = float(element.get("time") or 0)
    for child in element:
        if child.tag in ("failure", "error", "skipped"):
            outcome: CaseOutcome = "skipped" if child.tag == "skipped" else "failed"
            output = (child.text or "")[-_LONGEST_OUTPUT:]
            return Case(case_id, outcome, seconds, child.get("message", "")[:1000], output)
    # absl and GoogleTest mark a skip with an attribute.
    if element.get("status") == "notrun" or element.get("result") in ("skipped", "suppressed"):
        return Case(case_id, "skipped", seconds)
    return Case(case_id, "passed", seconds)
