"""Splits Python files into the bodies of their functions and all the rest, and gives digests.

    python -I outline.py <PATHS.json

It runs on the cell's Python, which alone knows whether a file compiles there.
"""

import ast
import hashlib
import json
import sys
import warnings
from typing import Any

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def outline(path: str) -> dict[str, Any] | None:
    """None unless it compiles with no warning. Comments and layout are in no digest."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            text = file.read()
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            module = ast.parse(text)
            compile(module, path, "exec")
        functions: dict[str, str] = {}
        _take_bodies(module, "", functions)
        rest = _digest(_words(module))
    except (OSError, SyntaxError, ValueError, RecursionError, Warning):
        return None
    return {"content": hashlib.sha256(text).hexdigest(), "rest": rest, "functions": functions}


def _take_bodies(parent: ast.AST, prefix: str, functions: dict[str, str]) -> None:
    """Of each outermost function, leaves only what shows without calling it."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, _FUNCTIONS):
            words, name = _words(node), prefix + node.name
            # Overloads, and a property's getter and setter, share a name.
            functions[name] = _digest([functions.get(name), words])
            is_generator = b"Yield" in words or b"YieldFrom" in words
            docstring = ast.get_docstring(node, clean=False)
            node.body = [ast.Expr(ast.Constant(repr((docstring, is_generator))))]
        elif isinstance(node, ast.ClassDef):
            _take_bodies(node, f"{prefix}{node.name}.", functions)
        elif not isinstance(node, ast.expr):
            _take_bodies(node, prefix, functions)


def _words(top: ast.AST) -> list[object]:
    """What `ast.dump` would say, several times as fast."""
    words: list[object] = []
    waiting: list[object] = [top]
    while waiting:
        item = waiting.pop()
        if isinstance(item, ast.AST):
            words.append(type(item).__name__.encode())
            waiting += [getattr(item, name, None) for name in item._fields]
        elif isinstance(item, list):
            words.append(len(item))
            waiting += item
        else:
            words.append(item)
    return words


def _digest(words: list[object]) -> str:
    return hashlib.sha256(ascii(words).encode()).hexdigest()[:16]


if __name__ == "__main__":
    json.dump([outline(path) for path in json.load(sys.stdin)], sys.stdout)
