"""Remembers which words are in which test files, so that `-k` imports only those that can match."""

import itertools
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from jaxci.sources.tree import Tree
from jaxci.system import files

_TEST_FILE = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
_TOKEN = re.compile(r"[()]|[\w:+\-.\[\]\\/]+|\S")
_WORD = re.compile(r"[\w:+\-.\[\]\\/]+")
_OPERATORS = ("and", "or", "not", "(", ")")
_MOST_WORDS = 8


class Index(msgspec.Struct):
    conditions: str = ""
    """Everything that could change the tests' names, but for the test files themselves."""
    hashes: dict[str, str] = {}
    words: dict[str, str] = {}

    def hopeless(self, expression: str) -> list[str]:
        """The files in which no test can match. None, if the expression is not understood."""
        parsed = _parse(expression)
        if parsed is None:
            return []
        words, holds = parsed

        def can_match(text: str) -> bool:
            # A word that is nowhere in the file is false for every test. Any other could be either.
            options = [(False, True) if word in text else (False,) for word in words]
            return any(map(holds, itertools.product(*options)))

        return [name for name, text in self.words.items() if not can_match(text)]


def load(path: Path, tree: Tree, conditions: object) -> Index:
    """What is left of the stored index, once everything in doubt is dropped."""
    hashes = {file.name: file.content for file in tree.files if _TEST_FILE.fullmatch(file.name)}
    others = [file for file in tree.files if file.name not in hashes]
    current = Index(files.digest([conditions, others]), hashes)
    with suppress(OSError, msgspec.DecodeError):
        stored = msgspec.json.decode(path.read_bytes(), type=Index)
        changed = {name for name, _ in stored.hashes.items() ^ hashes.items()}
        if stored.conditions == current.conditions and not _are_named_elsewhere(changed, tree):
            current.words = {
                name: text for name, text in stored.words.items() if name not in changed
            }
    return current


def save(index: Index, learnt: Mapping[str, object], tree: Tree, path: Path) -> None:
    # A change to a file that git ignores would go unnoticed.
    watched = {file.name for file in tree.files}
    if new := {name: str(text) for name, text in learnt.items() if name in watched}:
        index.words |= new
        with files.replacing(path) as partial:
            partial.write_bytes(msgspec.json.encode(index))


def _are_named_elsewhere(changed: set[str], tree: Tree) -> bool:
    """One test file can take its classes or cases from another."""
    stems = {name: Path(name).stem.encode() for name in changed}
    for file in tree.files if changed else ():
        if file.name.endswith(".py"):
            text = (tree.root / file.name).read_bytes()
            if any(stem in text for name, stem in stems.items() if name != file.name):
                return True
    return False


def _parse(expression: str) -> tuple[list[str], Callable[[tuple[bool, ...]], bool]] | None:
    """Pytest's grammar is Python's for and, or and not. Only those and numbers are evaluated."""
    tokens = _TOKEN.findall(expression)
    words = list(dict.fromkeys(token.lower() for token in tokens if token not in _OPERATORS))
    if not words or len(words) > _MOST_WORDS or not all(map(_WORD.fullmatch, words)):
        return None
    if any(a not in _OPERATORS[:4] and b == "(" for a, b in itertools.pairwise(tokens)):
        return None
    source = " ".join(t if t in _OPERATORS else f"v[{words.index(t.lower())}]" for t in tokens)
    try:
        code = compile(source, "-k", "eval")
    except SyntaxError:
        return None
    return words, lambda values: bool(eval(code, {"v": values}))
