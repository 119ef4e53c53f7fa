"""Whether what has changed since a note was made can reach the test file that it is about."""

import hashlib
import importlib.util
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePath

from . import outline
from .notes import INSTALLED, Input, Module, Note, Store
from .outline import DOCSTRINGS, OWN_NAMES, Outline
from .snapshot import Snapshot

Import = tuple[str, str]
"""A file, and the modules that were being imported when it was."""

# Python and pytest look these up in a module.
_USED_UNSEEN = re.compile(r"__(?!all__)\w+__|pytest\w*")
# Libraries open these from native code. Checkpoints have files with no suffix.
_READ_UNSEEN = re.compile(
    r".*\.(so(\.\d+)*|dylib|pth|h5|hdf5?|nc|parquet|arrow|safetensors|tfrecords?|pb|onnx|ckpt|ptx"
    r"|cubin|hsaco|bc)|(.*/)?[^A-Z./][^./]*"
)
# A name that leads to more is taken to be used by every test.
_MOST_BINDINGS = 200


@dataclass(frozen=True)
class Reached:
    reason: str = ""
    """Why the file must run. Empty if no change reaches it."""
    imports: frozenset[Import] = frozenset()
    """It may still fail as it imports these, unless another file has just imported them."""


@dataclass
class _Users:
    """The parts of the project's files that mention something, also by way of other names."""

    functions: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    bindings: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    effects: set[str] = field(default_factory=set)
    is_everything: bool = False

    def reach(self, note: Note) -> bool:
        if self.is_everything or not self.effects.isdisjoint(note.modules):
            return True
        for file in note.modules.keys() & {*self.functions, *self.bindings}:
            module, names = note.modules[file], self.bindings.get(file, set())
            ran = module.functions.split()
            looked_up = {*note.names, *(function.partition(".")[0] for function in ran)}
            if not self.functions.get(file, set()).isdisjoint(ran) or names & looked_up:
                return True
            if names and (module.is_exposed or any(map(_USED_UNSEEN.fullmatch, names))):
                return True
        return False


class Reach:
    def __init__(
        self, store: Store, now: Snapshot, conditions: Mapping[str, str], modules: Collection[str]
    ) -> None:
        """`modules` are all the files that any of the notes has imported."""
        self._store, self._now, self._conditions, self._modules = store, now, conditions, modules
        self._text, self._outline = cache(now.text), cache(self._load_outline)
        self._users_of_name, self._users_of_file = cache(self._of_name), cache(self._of_file)
        self._users_of_docs = cache(self._of_docs)
        self._changed_data, self._containing = cache(self._data_since), cache(self._with_text)

    def of(self, note: Note) -> Reached:
        if note.doubt:
            return Reached(note.doubt)
        for name, value in self._conditions.items():
            if note.conditions.get(name) != value:
                return Reached(f"{name} changed")
        imports: set[Import] = set()
        for file, module in note.modules.items():
            is_edited = self._now.content(file) != module.content
            if is_edited and (reason := self._of_module(note, file, imports)):
                return Reached(reason)
        for given, value in note.inputs:
            if self._now.value(given) != value:
                return Reached(_in_words(given))
        return Reached(self._of_data(note), frozenset(imports))

    def _of_module(self, note: Note, file: str, imports: set[Import]) -> str:
        module, shown = note.modules[file], file.removeprefix(INSTALLED)
        old, new = self._outline(module.content, ""), self._present(file)
        if not old or not new or (note.is_coarse and old.code != new.code):
            return f"{shown} changed"
        for name in module.functions.split():
            if _digest(old.functions, name) != _digest(new.functions, name):
                return f"{name} changed, in {shown}"
        if _effects(old, note, file) != _effects(new, note, file):
            return f"what {shown} does as it is imported changed"
        affected = {file} if (old.code, old.docs) != (new.code, new.docs) else set()
        for name in sorted({*old.bindings, *new.bindings}):
            if _digest(old.bindings, name) != _digest(new.bindings, name):
                users = self._users_of_name(file, name)
                if users.reach(note):
                    return f"{name} changed, in {shown}"
                affected |= users.bindings.keys() & note.modules.keys()
        reads_docs = note.reads_docs or note.is_coarse
        if old.docs != new.docs and (reads_docs or self._users_of_docs().reach(note)):
            return f"a docstring changed, in {shown}"
        if any(not note.modules[name].has_loaded for name in affected):
            return f"{shown} changed"
        imports.update((name, note.modules[name].within) for name in affected)
        return ""

    def _of_data(self, note: Note) -> str:
        """A file that Python did not open may still have been read by native code."""
        changed = self._changed_data(note.data_files)
        if changed is None:
            return "what was noted of it is incomplete"
        for name, is_edit in changed.items():
            is_seen = name.endswith(".py") or not self._users_of_file(name).reach(note)
            if not is_seen or _READ_UNSEEN.fullmatch(name) or (note.is_coarse and not is_edit):
                return f"{name.removeprefix(INSTALLED)} changed"
        return ""

    def _data_since(self, digest: str) -> dict[str, bool] | None:
        """The files that differ, and whether each is there both then and now."""
        if (old := self._store.load(digest, dict[str, str])) is None:
            return None
        new = self._now.data_files
        return {name: name in old and name in new for name, _ in sorted(old.items() ^ new.items())}

    def _present(self, file: str) -> Outline | None:
        return self._outline(content, file) if (content := self._now.content(file)) else None

    def _load_outline(self, content: str, file: str) -> Outline | None:
        """Of `file` as it is, or with none, of the text that the store has."""
        name = f"{content[:32]}-{self._conditions['jaxci']}"
        if known := self._store.load(name, Outline):
            return known
        text = self._text(file) if file else self._store.read(content)
        if text is None or hashlib.sha256(text).hexdigest() != content:
            return None
        made = outline.of(text)
        if made and (not file or self._now.is_public(file)):
            self._store.save(name, made)
        return made

    def _with_text(self, word: str) -> list[str]:
        """Few files have any one word, and the others need not be parsed."""
        return [file for file in self._modules if word.encode() in self._text(file)]

    def _of_name(self, file: str, name: str) -> _Users:
        return self._with_their_users(_Users(), [(file, name)])

    def _of_docs(self) -> _Users:
        found = {*self._containing("__doc__"), *self._containing("help(")}
        return self._of_mentions(found, lambda mentions: DOCSTRINGS in mentions)

    def _of_file(self, name: str) -> _Users:
        def names_it(mentions: set[str]) -> bool:
            return any(name.endswith(each[1:]) for each in mentions if each[0] == "/")

        suffix = PurePath(name).suffix
        return self._of_mentions(self._containing(suffix) if suffix else (), names_it)

    def _of_mentions(self, found: Collection[str], fits: Callable[[set[str]], bool]) -> _Users:
        users = _Users()
        return self._with_their_users(users, [b for f in found for b in self._add(users, f, fits)])

    def _with_their_users(self, users: _Users, bindings: list[tuple[str, str]]) -> _Users:
        seen = set()
        while bindings and not users.is_everything:
            if (binding := bindings.pop()) in seen:
                continue
            seen.add(binding)
            users.is_everything = len(seen) > _MOST_BINDINGS
            file, name = binding
            users.bindings[file].add(name)
            module = PurePath(file.removeprefix(INSTALLED).removesuffix("/__init__.py")).stem
            from_outside = {f".{name}", OWN_NAMES + module}
            for other in {file, *self._containing(name), *self._containing(f"{module}.__dict__")}:
                mentions = from_outside | ({name, OWN_NAMES} if other == file else set())
                bindings += self._add(users, other, mentions.intersection)
        return users

    def _add(
        self, users: _Users, file: str, fits: Callable[[set[str]], object]
    ) -> list[tuple[str, str]]:
        """Adds the parts of `file` whose mentions fit, and returns the bindings among them."""
        found = self._present(file)
        if not found or fits(found.mentioned_by_effects):
            users.effects.add(file)
        if not found:
            return []
        users.functions[file] |= {n for n, part in found.functions.items() if fits(part.mentions)}
        return [(file, name) for name, part in found.bindings.items() if fits(part.mentions)]


def _digest(parts: Mapping[str, outline.Part], name: str) -> str | None:
    return parts[name].digest if name in parts else None


def _effects(found: Outline, note: Note, file: str) -> list[str]:
    """Its effects, less the imports of modules that were ready before it began."""
    module = note.modules[file]
    before = note.order[: max(note.order.find(f"\n{file}\n"), 0) + 1]
    ready = {name.removesuffix("/") for name in before.split()} | sys.stdlib_module_names
    effects = []
    for effect in found.effects:
        if not effect.startswith("import "):
            effects.append(effect)
            continue
        for target in _imported_by(effect, module, note.order):
            if target not in ready:
                effects.append(target)
                ready.add(target)
    return effects


def _imported_by(effect: str, module: Module, order: str) -> Iterator[str]:
    _, target, *names = effect.split()
    try:
        target = importlib.util.resolve_name(target, module.package)
    except ImportError:
        yield effect
    yield target
    if names and f"\n{target}/\n" in order:
        # What is taken from a package may be a module.
        yield f"{target}.{names[0]}"


def _in_words(given: Input) -> str:
    name = given.name.removeprefix(INSTALLED)
    if given.kind == "variable":
        return "a variable changed, and it reads them all" if name == "*" else f"${name} changed"
    return (
        f"the files in {name} changed"
        if given.kind in ("listed", "searched")
        else f"{name} changed"
    )
