"""Cuts what tests have printed down to what a report can show."""

import re
from collections.abc import Sequence

from jaxci.system.github import COLOUR
from jaxci.system.redaction import redact

_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_LONGEST_LINE = 300


def visible(text: str) -> str:
    """Without colours and secrets, and with control characters spelt out."""
    plain = COLOUR.sub("", redact(text)).replace("\r\n", "\n")
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], plain)


def first_line(text: str) -> str:
    line = visible(text.strip().partition("\n")[0].rstrip())
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…"


def abridged(text: str, most: int) -> str:
    """Its start and its end, which is where a traceback names the error."""
    text = visible(text).strip("\n")
    if len(text) <= most:
        return text
    gap = f"\n… {len(text) - most:,} more characters in junit.xml …\n"
    return text[: most // 2] + gap + text[-most // 2 :]


def some(names: Sequence[str], most: int = 2) -> str:
    if len(names) <= most + 1:
        return ", ".join(names)
    return f"{', '.join(names[:most])} and {len(names) - most:,} more"


def number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
