"""Reads from a module's text whether a line is kept from some backends. It is a guess."""

import ast
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .protocol import GUARDED, PINNED

_ASK_FOR_BACKEND = {"default_backend", "get_backend", "device_kind", "device_under_test"}
_PLATFORMS = {"cpu", "gpu", "tpu", "cuda", "rocm"}
_TAKE_A_BACKEND = {"devices", "local_devices", "default_device", "jit", "partial"}
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)


class _Binding(NamedTuple):
    name: str
    value: ast.expr
    function: ast.AST | None
    """That of a local variable."""


class Source:
    def __init__(self, text: bytes) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._module = ast.parse(text)
        self._flags: list[_Binding] = []
        """Variables, and functions that return a comparison, with the answer about the backend."""
        self._cpus: list[_Binding] = []
        """Variables that hold a CPU device."""
        for binding in _bindings(self._module, None):
            if self._names_the_cpu(binding.value):
                self._cpus.append(binding)
            elif self._asks(binding.value):
                self._flags.append(binding)

    def names_around(self, line: int) -> list[str]:
        return [node.name for node in self._around(line) if isinstance(node, _DEFINITIONS)]

    def excuse(self, line: int) -> str:
        around = self._around(line)
        functions = [node for node in around if isinstance(node, _FUNCTIONS)]
        if functions and self._names_the_cpu(functions[0]):
            return PINNED
        if self._is_guarded(line) or (functions and self._is_chosen_by_backend(functions[0].name)):
            return GUARDED
        return ""

    def _around(self, line: int) -> list[ast.AST]:
        """Outermost first."""
        return [node for node in ast.walk(self._module) if node is self._module or _has(node, line)]

    def _is_guarded(self, line: int) -> bool:
        for node in self._around(line):
            if any(map(self._asks, _conditions(node, line))):
                return True
            is_tried = isinstance(node, ast.Try) and any(_has(part, line) for part in node.body)
            if is_tried and any(map(_falls_back, getattr(node, "handlers", ()))):
                return True
        return False

    def _is_chosen_by_backend(self, function: str) -> bool:
        """As in `solve = on_cpu if jax.default_backend() == "cpu" else elsewhere`."""
        if not function.startswith("_"):
            # Users can call it themselves.
            return False
        names = (node for node in ast.walk(self._module) if isinstance(node, ast.Name))
        lines = [name.lineno for name in names if name.id == function]
        return bool(lines) and all(map(self._is_guarded, lines))

    def _asks(self, expression: ast.AST) -> bool:
        names, texts = _words(expression)
        # Alone, `platform` could be that of `sys`.
        compares_platform = "platform" in names and not texts.isdisjoint(_PLATFORMS)
        askers = _ASK_FOR_BACKEND | _visible(self._flags, expression)
        return compares_platform or not names.isdisjoint(askers)

    def _names_the_cpu(self, code: ast.AST) -> bool:
        for call in (node for node in ast.walk(code) if isinstance(node, ast.Call)):
            names, texts = _words(call)
            if not names.isdisjoint(_visible(self._cpus, call)):
                return True
            if "cpu" in texts and not _words(call.func)[0].isdisjoint(_TAKE_A_BACKEND):
                return True
        return False


def _has(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0)


def _words(code: ast.AST) -> tuple[set[str], set[str]]:
    """Its names and attributes, and its strings."""
    names, texts = set(), set()
    for node in ast.walk(code):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            texts.add(node.value.lower())
    return names, texts


def _bindings(parent: ast.AST, function: ast.AST | None) -> Iterator[_Binding]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            yield _Binding(node.targets[0].id, node.value, function)
        elif isinstance(node, _FUNCTIONS):
            yield from _bindings(node, node)
            answer = getattr(node.body[-1], "value", None)
            if isinstance(answer, (ast.Compare, ast.BoolOp)):
                yield _Binding(node.name, answer, function)
        elif not isinstance(node, ast.expr):
            yield from _bindings(node, function)


def _visible(bindings: Iterable[_Binding], place: ast.AST) -> set[str]:
    line = getattr(place, "lineno", 0)
    return {each.name for each in bindings if not each.function or _has(each.function, line)}


def _conditions(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """What decides, within `node`, whether its line runs."""
    if isinstance(node, (ast.If, ast.IfExp)):
        yield node.test
    elif isinstance(node, ast.Match):
        yield node.subject
    elif isinstance(node, _DEFINITIONS):
        # As `skipif` does.
        yield from node.decorator_list
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If) and child.lineno < line and _leaves(child.body[-1]):
            yield child.test


def _leaves(statement: ast.stmt) -> bool:
    is_skip = not _words(statement)[0].isdisjoint({"skip", "skipTest"})
    return is_skip or isinstance(statement, (ast.Return, ast.Raise))


def _falls_back(handler: ast.ExceptHandler) -> bool:
    """JAX raises NotImplementedError for a missing rule."""
    caught = _words(handler.type)[0] if handler.type else set()
    return "NotImplementedError" in caught and not isinstance(handler.body[-1], ast.Raise)
