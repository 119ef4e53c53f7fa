"""Goes through one run's JUnit file without holding it: a nightly has millions of results."""

import heapq
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from jaxci.results import junit
from jaxci.results.cases import MAX_SECONDS
from jaxci.results.junit import Totals
from jaxci.system import RecordError
from jaxci.system.redaction import MASK

SLOWEST = 20
_CHUNK = 1 << 20


@dataclass
class Suite:
    path: Path
    totals: Totals = field(default_factory=Totals)
    slowest: list[tuple[float, str]] = field(default_factory=list)
    """Seconds and node ids, in no order."""
    ids: "array[int]" = field(default_factory=lambda: array("q"))
    """A hash of each test's name, which holds in this process only."""
    start: int = 0
    end: int = 0
    """The bytes between these two are the test cases."""

    def testcases(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.start)
            while chunk := file.read(min(_CHUNK, self.end - file.tell())):
                yield chunk


def scan(path: Path) -> Suite:
    suite, seconds = Suite(path), 0.0
    seen: Counter[str] = Counter()
    parser = expat.ParserCreate("utf-8")

    def opened(tag: str, attributes: dict[str, str]) -> None:
        nonlocal seconds
        seen[tag] += 1
        if tag == "testcase":
            suite.start = suite.start or parser.CurrentByteIndex
            seconds += _note(suite, attributes)

    def closed(tag: str) -> None:
        if tag == "testsuite" and suite.start:
            suite.end = parser.CurrentByteIndex

    def refuse(*_: object) -> None:
        # Its entities would mean nothing in the merged file.
        raise ValueError("it has a DOCTYPE")

    parser.StartElementHandler, parser.EndElementHandler = opened, closed
    parser.StartDoctypeDeclHandler = refuse
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                parser.Parse(chunk)
        parser.Parse(b"", True)
        if seen["testsuite"] != 1 or suite.end < suite.start:
            raise ValueError("its tests are not in one suite")
    except OSError as error:
        raise RecordError(f"cannot read {path.name}: {error.strerror}") from None
    except (expat.ExpatError, ValueError) as error:
        raise RecordError(f"{path.name} is damaged: {error}") from None
    counts = (seen[tag] for tag in ("testcase", "failure", "error", "skipped"))
    suite.totals = Totals._make([*counts, seconds])
    return suite


def _note(suite: Suite, attributes: dict[str, str]) -> float:
    seconds = float(attributes.get("time") or 0)
    if not abs(seconds) <= MAX_SECONDS:
        raise ValueError(f"a test took {seconds} seconds")
    name = attributes.get("classname", ""), attributes.get("name", ""), attributes.get("file", "")
    # Masking can give two tests one name.
    if MASK not in name[1]:
        suite.ids.append(hash(name))
    if len(suite.slowest) < SLOWEST:
        heapq.heappush(suite.slowest, (seconds, junit.node_id(*name)))
    elif seconds > suite.slowest[0][0]:
        heapq.heapreplace(suite.slowest, (seconds, junit.node_id(*name)))
    return seconds
