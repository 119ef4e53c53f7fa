"""One JUnit file for a whole run: every phase, crashes included, each test once."""

import html
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from jaxci.results import cases
from jaxci.results.cases import Case
from jaxci.system import files
from jaxci.system.redaction import redact

_ELEMENTS = {"failed": "failure", "crashed": "error", "timed_out": "error", "skipped": "skipped"}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def write(path: Path, session: str, results: Collection[Case]) -> None:
    with files.replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(_document(session, results))


def _document(session: str, results: Collection[Case]) -> Iterator[str]:
    counts = cases.count(results)
    yield '<?xml version="1.0" encoding="utf-8"?>\n<testsuites>\n'
    yield (
        f'<testsuite name="{_escape(session)}" tests="{len(results)}" '
        f'failures="{counts["failed"]}" errors="{counts["crashed"] + counts["timed_out"]}" '
        f'skipped="{counts["skipped"]}" time="{sum(case.seconds for case in results):.3f}">\n'
    )
    yield from map(_testcase, results)
    yield "</testsuite>\n</testsuites>\n"


def _testcase(case: Case) -> str:
    address, bracket, parameters = case.id.partition("[")
    path, *names = address.split("::")
    module = path.removesuffix(".py").replace("/", ".")
    classname = ".".join([module, *names[:-1]])
    name = (names[-1] if names else path) + bracket + parameters
    # The names for earlier tries are Maven Surefire's, which CI services read.
    retry = "flakyFailure" if case.is_flaky else "rerunFailure"
    body = "".join(_element(retry, earlier) for earlier in case.earlier)
    if case.outcome != "passed":
        body = _element(_ELEMENTS[case.outcome], case) + body
    return (
        f'<testcase classname="{_escape(classname)}" name="{_escape(name)}" '
        f'file="{_escape(path)}" time="{case.seconds:.3f}">{body}</testcase>\n'
    )


def _element(tag: str, case: Case) -> str:
    attributes = f'type="{case.outcome}" message="{_escape(case.message)}"'
    return f"<{tag} {attributes}>{_escape(case.output)}</{tag}>"


def _escape(text: str) -> str:
    text = _COLOUR.sub("", redact(text))
    return html.escape(_NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text))
