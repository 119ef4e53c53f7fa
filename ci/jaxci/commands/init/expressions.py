"""What can be worked out of a workflow from the file alone: its matrix, and the uses of that."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from .scripts import Unreadable

Values = Mapping[str, Any]
_VALUE = re.compile(r"\$\{\{\s*((?:matrix|env)\.[\w.-]+)\s*\}\}")
_COMPARISON = re.compile(r"\s*((?:matrix|env)\.[\w.-]+)\s*([=!]=)\s*'([^']*)'\s*")
_MOST_COMBINATIONS = 256


def combinations(matrix: object) -> list[dict[str, Any]]:
    """As GitHub multiplies it out."""
    if not isinstance(matrix, dict) or not all(isinstance(v, list) for v in matrix.values()):
        raise Unreadable("its matrix is made during the run")
    axes = {key: values for key, values in matrix.items() if key not in ("include", "exclude")}
    product = itertools.islice(itertools.product(*axes.values()), 64 * _MOST_COMBINATIONS)
    found = [dict(zip(axes, values, strict=True)) for values in product]
    for rule in matrix.get("exclude", ()):
        found = [each for each in found if any(each.get(k) != v for k, v in rule.items())]
    originals = list(found) if axes else []
    found = list(originals) if matrix.get("include") else found
    for extra in matrix.get("include", ()):
        shared = extra.keys() & axes.keys()
        fitting = [each for each in originals if all(each[key] == extra[key] for key in shared)]
        for each in fitting:
            each.update(extra)
        if not fitting:
            found.append(dict(extra))
    if len(found) > _MOST_COMBINATIONS:
        raise Unreadable("its matrix has more jobs than GitHub runs")
    return found


def filled(text: object, context: Values) -> str:
    """With each plain use of `matrix` or `env` replaced. Other expressions stay."""
    return _VALUE.sub(lambda found: _look_up(found[1], context, found[0]), str(text))


def holds(condition: object, context: Values) -> bool:
    """Of an `if` that only compares the matrix with texts."""
    text = str(condition).strip().removeprefix("${{").removesuffix("}}").strip()
    if text in ("", "always()", "success()", "!cancelled()"):
        return True

    def compare(part: str) -> bool:
        if not (found := _COMPARISON.fullmatch(part)):
            raise Unreadable("it runs only on a condition")
        return (_look_up(found[1], context, "").lower() == found[3].lower()) == (found[2] == "==")

    answers = [[*map(compare, choice.split("&&"))] for choice in text.split("||")]
    return any(map(all, answers))


def _look_up(name: str, context: Values, spelt: str) -> str:
    value: Any = context
    for key in name.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    if value is None:
        # A key that this job's matrix lacks is empty. An earlier step may set a variable.
        return "" if name.startswith("matrix.") else spelt
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
