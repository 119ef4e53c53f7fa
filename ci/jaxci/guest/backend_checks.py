"""Reads from a module's text whether a line is kept from some backends. It is a guess."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_ASK_FOR_BACKEND = {"default_backend", "get_backend", "device_kind", "device_under_test"}
_PLATFORMS = frozenset({"cpu", "gpu", "tpu", "cuda", "rocm"})
# Such a name is often imported, so its value is in another file.
_FLAG = re.compile(r"(?:\w*_)?(?:on|is|has|using)_(cpu|gpu|tpu|cuda|rocm)", re.IGNORECASE)
_A_CPU = re.compile(r"cpu|host", re.IGNORECASE)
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
            if any(self._calls_for_the_cpu(binding.value)):
                self._cpus.append(binding)
            elif self._asks(binding.value):
                self._flags.append(binding)

    def names_around(self, line: int) -> list[str]:
        return [node.name for node in self._around(line) if isinstance(node, _DEFINITIONS)]

    def is_pinned(self, line: int) -> bool:
        """Whether its function has asked for a CPU device by the end of its statement."""
        around = self._around(line)
        functions = [node for node in around if isinstance(node, _FUNCTIONS)]
        statements = [node for node in around if isinstance(node, ast.stmt)]
        if not functions:
            return False
        is_compound = hasattr(statements[-1], "body")
        end = line if is_compound else statements[-1].end_lineno or line
        return any(call.lineno <= end for call in self._calls_for_the_cpu(functions[0]))

    def kept_from(self, line: int, current: str) -> set[str]:
        """The platforms that may never reach a line which the `current` one has reached."""
        kept: set[str] = set()
        for named in self._checks(line) or self._checks_of_callers(line):
            named |= {"cuda", "rocm"} if "gpu" in named else set()
            kept |= named if named and current not in named else _PLATFORMS
        return kept

    def _around(self, line: int) -> list[ast.AST]:
        """Outermost first."""
        return [node for node in ast.walk(self._module) if node is self._module or _has(node, line)]

    def _checks(self, line: int) -> list[set[str]]:
        """For each check of the backend on the way to a line, the platforms that it names."""
        found: list[set[str]] = []
        for node in self._around(line):
            found += map(self._platforms_in, filter(self._asks, _conditions(node, line)))
            is_tried = isinstance(node, ast.Try) and any(_has(part, line) for part in node.body)
            if is_tried and any(map(_falls_back, getattr(node, "handlers", ()))):
                found.append(set())
        return found

    def _checks_of_callers(self, line: int) -> list[set[str]]:
        """As in `solve = _on_cpu if jax.default_backend() == "cpu" else elsewhere`."""
        functions = [node.name for node in self._around(line) if isinstance(node, _FUNCTIONS)]
        if not (functions and functions[0].startswith("_")):
            # Users can call it themselves.
            return []
        names = (node for node in ast.walk(self._module) if isinstance(node, ast.Name))
        uses = [self._checks(name.lineno) for name in names if name.id == functions[0]]
        return [named for checks in uses for named in checks] if all(uses) else []

    def _asks(self, expression: ast.AST) -> bool:
        names, texts = _words(expression)
        # Alone, `platform` could be that of `sys`.
        compares_platform = "platform" in names and not texts.isdisjoint(_PLATFORMS)
        askers = _ASK_FOR_BACKEND | _visible(self._flags, expression)
        return compares_platform or not names.isdisjoint(askers) or any(map(_FLAG.fullmatch, names))

    def _platforms_in(self, expression: ast.AST) -> set[str]:
        """Also those in the values of the flags that it uses."""
        names, texts = _words(expression)
        # A flag can use only earlier ones.
        for flag in reversed(self._flags):
            if flag.name in names:
                more_names, more_texts = _words(flag.value)
                names |= more_names
                texts |= more_texts
        texts |= {found[1].lower() for found in map(_FLAG.fullmatch, names) if found}
        return texts & _PLATFORMS

    def _calls_for_the_cpu(self, code: ast.AST) -> Iterator[ast.Call]:
        for call in (node for node in ast.walk(code) if isinstance(node, ast.Call)):
            names, texts = _words(call)
            called = _words(call.func)[0]
            uses_one = not names.isdisjoint(_visible(self._cpus, call))
            asks_for_one = "cpu" in texts and not called.isdisjoint(_TAKE_A_BACKEND)
            prefers_one = "default_device" in called and any(map(_A_CPU.search, names))
            if uses_one or asks_for_one or prefers_one:
                yield call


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
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value:
            yield _Binding(node.target.id, node.value, function)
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
        elif isinstance(child, ast.Assign) and "pytestmark" in _words(child.targets[0])[0]:
            yield child.value


def _leaves(statement: ast.stmt) -> bool:
    is_skip = not _words(statement)[0].isdisjoint({"skip", "skipTest"})
    return is_skip or isinstance(statement, (ast.Return, ast.Raise))


def _falls_back(handler: ast.ExceptHandler) -> bool:
    """JAX raises NotImplementedError for a missing rule."""
    caught = _words(handler.type)[0] if handler.type else set()
    return "NotImplementedError" in caught and not isinstance(handler.body[-1], ast.Raise)
