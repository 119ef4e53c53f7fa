"""Whether a test file has to run again. It has to, unless each edit since its pass is:

1. in a Python module that it did not import or open;
2. inside the body of a function that it did not run;
3. to comments or layout, in a source that it did not read; or
4. to a document that it did not open.
"""

from collections.abc import Iterable, Mapping
from functools import cache

from .notes import INSTALLED, Input, Module, Note, Store
from .outlines import Outlines
from .snapshot import Snapshot


class Rule:
    def __init__(
        self, store: Store, outlines: Outlines, now: Snapshot, conditions: Mapping[str, str]
    ) -> None:
        self._store, self._outlines, self._now, self._conditions = store, outlines, now, conditions
        self._other_file = cache(self._other_file_since)

    def prepare(self, notes: Iterable[Note]) -> None:
        """Reads every edited module in one go."""
        edited = {}
        for note in notes:
            for name, module in note.modules.items():
                if (content := self._now.content(name)) != module.content:
                    edited[self._now.path_of(name)] = content
        self._outlines.add(edited)

    def reason_to_run(self, note: Note) -> str:
        """Empty if the note still stands for a run."""
        if note.always_runs:
            return note.always_runs
        for name, value in self._conditions.items():
            if note.conditions.get(name) != value:
                return f"{name} changed"
        if reason := self._other_file(note.files, note.sees_calls):
            return reason
        for name, module in note.modules.items():
            if reason := self._of_module(name, module, sees_calls=note.sees_calls):
                return reason
        for given, value in note.inputs:
            if self._now.value(given) != value:
                return _in_words(given)
        return ""

    def _of_module(self, name: str, module: Module, *, sees_calls: bool) -> str:
        content = self._now.content(name)
        if content == module.content:
            return ""
        shown = name.removeprefix(INSTALLED)
        old, new = self._outlines.of(module.content), self._outlines.of(content)
        if not old or not new or old.rest != new.rest:
            return f"{shown} changed"
        edited = old.edited_functions(new)
        if sees_calls:
            edited &= module.functions.keys()
        return f"{min(edited)} changed, in {shown}" if edited else ""

    def _other_file_since(self, digest: str, sees_calls: bool) -> str:
        """Native code can read any file unseen, so all count but modules and documents."""
        new = self._now.files
        if digest == self._now.files_digest:
            return ""
        if (old := self._store.load(digest, dict[str, str])) is None:
            return "what was noted of it is incomplete"
        for name in sorted({name for name, _ in old.items() ^ new.items()}):
            is_new_or_gone = (name in old) != (name in new)
            # Where calls are seen, so is a test's question whether the file exists.
            if not (is_new_or_gone and sees_calls and self._now.counts_only_if_used(name)):
                return f"{name.removeprefix(INSTALLED)} changed"
        return ""


def _in_words(given: Input) -> str:
    name = given.name.removeprefix(INSTALLED)
    if given.kind == "variable":
        return "a variable changed, and it reads them all" if name == "*" else f"${name} changed"
    if given.kind in ("listed", "searched"):
        return f"the files in {name} changed"
    return f"{name} changed"
