"""Matches tests' ids against the patterns of known failures, in jaxci and in its plugin alike."""

import re
from collections.abc import Iterable

_BOUNDARY = re.compile(r"/|::|\[")
_WILDCARD = re.compile(r"(?<!\\)\*")


class IdPatterns:
    """A pattern covers a test if it names the test, or its function, class, file or folder.

    `*` is the only wildcard, since brackets and question marks occur in parameters. A backslash
    before it makes it a plain star.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact: set[str] = set()
        self._wild: dict[str, re.Pattern[str]] = {}
        for pattern in patterns:
            if "*" in pattern:
                pieces = [re.escape(p.replace(r"\*", "*")) for p in _WILDCARD.split(pattern)]
                self._wild[pattern] = re.compile(".*".join(pieces), re.DOTALL)
            else:
                self._exact.add(pattern)

    def covering(self, test: str) -> list[str]:
        if not (self._exact or self._wild):
            return []
        names = _enclosing(test)
        found = [name for name in names if name in self._exact]
        for pattern, expression in self._wild.items():
            if any(map(expression.fullmatch, names)):
                found.append(pattern)
        return found


def _enclosing(test: str) -> list[str]:
    """The id and what it is within, innermost first. `FILE::*` stands for the file too."""
    address, bracket, _ = test.partition("[")
    ends = [boundary.start() for boundary in _BOUNDARY.finditer(address + bracket)]
    names = [test, *(test[:end] for end in reversed(ends) if end)]
    return names if "::" in test else [*names, f"{test}::"]
