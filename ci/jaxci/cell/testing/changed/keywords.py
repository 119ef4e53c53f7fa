"""Whether `-k` can select any test of a file, from the names that its last collection had."""

import re
from collections.abc import Callable
from typing import Any


def matcher(expression: str) -> Callable[[str], bool]:
    """Takes a line for each test. Pytest has no public function for this, and judges a bad one."""
    from _pytest.mark.expression import Expression

    try:
        compiled: Any = Expression.compile(expression.lstrip())
    except Exception:
        return lambda _: True
    words = {word.lower() for word in re.findall(r"[^\s()]+", expression)} - {"and", "or", "not"}

    def selects(names: str) -> bool:
        return bool(compiled.evaluate(lambda word, **_: word.lower() in names))

    def can_match(keywords: str) -> bool:
        if not any(word in keywords for word in words):
            return bool(keywords) and selects("")
        return any(map(selects, keywords.split("\n")))

    return can_match
