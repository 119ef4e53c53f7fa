"""A Python file as the parts that a change can be confined to, each with the names it mentions.

- A *function* is an outermost function or method. It matters to a test that has run it.
- A *binding* is a statement that only gives a name its value. It matters where the name is used.
- An *effect* is any other statement of the module. It matters to every test that imports the file.

Comments, layout and line numbers are in none of them.
"""

import ast
import builtins
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from jaxci.system import files
from .inert import Inertness

# A mention is a bare name, `.name` for one of any module, `/name` for a file, or one of these.
OWN_NAMES = "*"
"""Any name of this module. With a module's name after it, any of that one."""
DOCSTRINGS = "?doc"

_LOOKS_AT_OWN_NAMES = {"globals", "eval", "exec"}
_NAMES = re.compile(r"[\w.:\[\]]+(?:(?:, | \| )[\w.:\[\]]+)*")
_FILE_NAME = re.compile(r"(?:.*[/*{}])?([^/*{}\n]*\.[A-Za-z]\w*)")
_LONGEST_NAME = 200
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class Part(Struct, array_like=True):
    digest: str
    mentions: set[str]


class Outline(Struct):
    code: str
    """A digest of it all, but for the docstrings."""
    docs: str
    functions: dict[str, Part]
    bindings: dict[str, Part]
    effects: list[str]
    """In order: each one's digest, or `import MODULE` or `import MODULE NAME`."""
    mentioned_by_effects: set[str]


def of(source: bytes) -> Outline | None:
    """None where this Python cannot read it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _Reader(ast.parse(source)).outline()
    except (SyntaxError, ValueError, RecursionError):
        return None


class _Reader:
    def __init__(self, module: ast.Module) -> None:
        self._statements = list(_at_run_time(module.body))
        self._inertness = Inertness(self._statements)
        self._docs: list[str] = []
        self._functions: dict[str, Part] = {}
        self._bindings: dict[str, Part] = {}
        self._effects: list[str] = []
        self._mentioned: set[str] = set()
        self._has_star = False

    def outline(self) -> Outline:
        bound = Counter(name for name, _ in {*_bound_by(self._statements)})
        # Where such a statement stands decides which value the others get.
        self._ordered = {
            name for name, times in bound.items() if times > 1 or name in vars(builtins)
        }
        for statement in self._statements:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self._add_import(statement)
            else:
                self._add(statement)
        parts = [*self._functions.values(), *self._bindings.values()]
        for mentions in [self._mentioned, *(p.mentions for p in parts)] if self._has_star else ():
            mentions |= {f".{name}" for name in mentions if name.isidentifier()}
        tables = [
            {k: p.digest for k, p in each.items()} for each in (self._functions, self._bindings)
        ]
        code = files.digest([tables, list(self._bindings), self._effects])
        docs = files.digest(self._docs)
        return Outline(code, docs, self._functions, self._bindings, self._effects, self._mentioned)

    def _add(self, statement: ast.stmt) -> None:
        part = self._part(statement, prefix="")
        names = self._inertness.names_bound_by(statement)
        if names is None or not self._ordered.isdisjoint(names):
            self._add_effect(part)
            return
        if not isinstance(statement, _Function):
            # It may read what an effect changes.
            place = sum(not effect.startswith("import ") for effect in self._effects)
            part.digest += f" after {place}"
        self._bindings |= dict.fromkeys(names, part)

    def _add_effect(self, part: Part) -> None:
        self._effects.append(part.digest)
        self._mentioned |= part.mentions

    def _add_import(self, statement: ast.Import | ast.ImportFrom) -> None:
        for alias in statement.names:
            if isinstance(statement, ast.Import):
                name = alias.asname or alias.name.partition(".")[0]
                self._effects.append(f"import {alias.name}")
                part = Part(alias.name if alias.asname else name, set())
            else:
                name, module = alias.asname or alias.name, "." * statement.level
                module += statement.module or ""
                self._effects.append(f"import {module} {alias.name}")
                part = Part(f"{module} {alias.name}", {f".{alias.name}"})
            if name == "*":
                self._has_star = True
                self._add_effect(Part(part.digest, {".__all__"}))
            elif name in self._ordered or part.digest.startswith("__future__"):
                self._add_effect(Part(f"{name} = {part.digest}", part.mentions))
            else:
                self._bindings[name] = part

    def _part(self, node: ast.AST, prefix: str | None) -> Part:
        """With a `prefix` for their names, the functions in it become parts of their own."""
        words: list[Any] = []
        mentions: set[str] = set()
        self._scan(node, prefix, words, mentions)
        if ".__doc__" in mentions or "__doc__" in mentions or "help" in mentions:
            mentions |= set() if _copies_docstrings(node) else {DOCSTRINGS}
        if not _LOOKS_AT_OWN_NAMES.isdisjoint(mentions) or (prefix == "" and "locals" in mentions):
            mentions.add(OWN_NAMES)
        return Part(files.digest(repr(words)), mentions)

    def _scan(self, node: Any, prefix: str | None, words: list[Any], mentions: set[str]) -> None:
        kind, fields = type(node), node._fields
        if kind is ast.Expr and _is_text(node.value):
            self._docs.append(node.value.value)
            return
        words.append(kind.__name__)
        if kind is ast.Name:
            mentions.add(node.id)
        elif kind is ast.Attribute:
            mentions.add(f".{node.attr}")
            if node.attr == "__dict__":
                mentions.add(OWN_NAMES + self._inertness.resolve(node.value).rpartition(".")[2])
        elif kind is ast.ImportFrom:
            mentions.update(f".{alias.name}" for alias in node.names)
            self._has_star |= node.names[0].name == "*"
        elif _is_text(node):
            mentions.update(_mentioned_in(node.value))
        elif prefix is not None and kind is ast.ClassDef:
            prefix = f"{prefix}{node.name}."
        elif prefix is not None and isinstance(node, _Function):
            self._add_function(prefix + node.name, self._part(node, None))
            words.append(_yields(node))
            fields = tuple(name for name in fields if name != "body")
        for name in fields:
            value = getattr(node, name, None)
            for item in value if isinstance(value, list) else (value,):
                if isinstance(item, ast.AST):
                    self._scan(item, prefix, words, mentions)
                else:
                    words.append(item)
            words.append(())

    def _add_function(self, name: str, part: Part) -> None:
        """Overloads, and a property's getter and setter, share a name."""
        other = self._functions.get(name, Part("", set()))
        self._functions[name] = Part(other.digest + part.digest, other.mentions | part.mentions)


def _at_run_time(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in statements:
        is_for_checkers = isinstance(statement, ast.If) and ast.unparse(statement.test) in (
            "TYPE_CHECKING",
            "typing.TYPE_CHECKING",
        )
        yield from statement.orelse if is_for_checkers else [statement]  # type: ignore[attr-defined]


def _bound_by(nodes: Sequence[ast.AST]) -> Iterator[tuple[str, object]]:
    """Each name of the module that is bound, with something that tells one value from another."""
    for node in nodes:
        if isinstance(node, _Function | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id, node
        elif isinstance(node, ast.Import):
            yield from (
                (a.asname or a.name.partition(".")[0], a.asname and a.name) for a in node.names
            )
        elif isinstance(node, ast.ImportFrom):
            yield from ((alias.asname or alias.name, alias) for alias in node.names)
        elif not isinstance(node, ast.comprehension):
            yield from _bound_by(list(ast.iter_child_nodes(node)))


def _is_text(node: Any) -> bool:
    return type(node) is ast.Constant and isinstance(node.value, str)


def _mentioned_in(text: str) -> Iterator[str]:
    """A string can name an attribute, a type or a file."""
    if len(text) > _LONGEST_NAME or not text.isprintable():
        return
    if _NAMES.fullmatch(text):
        for word in re.findall(r"\w+", text):
            yield from (word, f".{word}")
    if found := _FILE_NAME.fullmatch(text):
        yield f"/{found[1]}"


def _yields(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(node))


def _copies_docstrings(node: ast.AST) -> bool:
    """Code that sets a `__doc__` reads one only to make another."""
    return any(
        (
            isinstance(each, ast.Attribute)
            and each.attr == "__doc__"
            and isinstance(each.ctx, ast.Store)
        )
        or (isinstance(each, ast.Name) and each.id == "__doc__" and isinstance(each.ctx, ast.Store))
        or (isinstance(each, ast.Name) and each.id == "setattr")
        for each in ast.walk(node)
    )
