"""Cuts what tests have printed down to what a report can show."""

import re
from collections.abc import Sequence

from jaxci.results import cases
from jaxci.system.github import COLOUR
from jaxci.system.redaction import redact

_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_LONGEST_LINE = 300


def visible(text: str) -> str:
    """The text without colours and secrets, and with control characters spelt out."""
    plain = COLOUR.sub("", redact(text)).replace("\r\n", "\n")
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], plain)


def first_line(text: str) -> str:
    line = visible(cases.headline(text))
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"


def abridged(text: str, limit: int) -> str:
    """The text's start and its end, which is where a traceback names the error."""
    text = visible(text).strip("\n")
    if len(text) <= limit:
        return text
    gap = f"\n… {len(text) - limit:,} more characters in junit.xml …\n"
    return text[: limit // 2] + gap + text[-limit // 2 :]


def some(names: Sequence[str], limit: int = 2) -> str:
    if len(names) <= limit + 1:
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit:,} more"


def number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
