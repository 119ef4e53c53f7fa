"""Whether `-k` can select any test of a file, from the names that its last collection had."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

_IMPORT = re.compile(rb"(?m)^\s*(?:from|import)\s[^(\n]*(?:\([^)]*)?")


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


def standing_alone(test_files: Collection[str], modules: Collection[str]) -> set[str]:
    """The test files that none of the `modules` imports, and so that name only their own tests."""
    words: set[bytes] = set()
    for path in filter(Path.is_file, map(Path, modules)):
        for statement in _IMPORT.findall(path.read_bytes()):
            words.update(re.findall(rb"\w+", statement))
    return {path for path in test_files if Path(path).stem.encode() not in words}
