"""Turns what a process has used into a note."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import msgspec

from jaxci.cell.testing import arguments
from jaxci.cell.testing.pytest_runner import PytestCall
from jaxci.guest.protocol import Usage
from .notes import INSTALLED, Input, Kind, Module, Note, Store
from .outlines import Outlines
from .snapshot import Snapshot


class NoteBuilder:
    def __init__(
        self, store: Store, outlines: Outlines, now: Snapshot, conditions: Mapping[str, str]
    ) -> None:
        self._store, self._outlines, self._now = store, outlines, now
        self._conditions = dict(conditions)

    def build(
        self, usage: Usage, call: PytestCall, test_file: str = "", without: Collection[str] = ()
    ) -> Note:
        """`without` are the paths of modules that the caller keeps track of."""
        now, modules = self._now, {}
        for path, functions in usage["modules"].items():
            if path not in without:
                name = now.name_of(path)
                modules[name] = Module(now.content(name), msgspec.msgpack.encode(functions))
        self._outlines.add({now.path_of(name): each.content for name, each in modules.items()})
        if not self._store.has(now.files_digest):
            self._store.save(now.files_digest, now.files)
        inputs = list(dict.fromkeys(self._inputs(usage, call, test_file)))
        values = [(given, now.value(given)) for given in inputs]
        # The venv cannot change during a run.
        watched = [*inputs, *(Input("read", name) for name in modules)]
        moved = (g.name for g in watched if not g.name.startswith(INSTALLED) and now.has_moved(g))
        reason = usage["always_runs"] or next((f"{n} changed while it ran" for n in moved), "")
        return Note(
            self._conditions,
            modules,
            values,
            now.files_digest,
            usage["sees_calls"],
            reason,
            wheels=usage["wheels"],
        )

    def _inputs(self, usage: Usage, call: PytestCall, test_file: str) -> Iterator[Input]:
        now = self._now
        yield from (Input("variable", name) for name in usage["variables"])
        yield from (Input("read", now.name_of(path)) for path in usage["read"])
        yield from (Input("listed", now.name_of(path)) for path in usage["listed"])
        yield from (Input("probed", now.name_of(path)) for path in usage["probed"])
        searched = defaultdict(list)
        for place, name in usage["searched"]:
            searched[now.name_of(place)].append(name)
        yield from (
            Input("searched", folder, " ".join(names)) for folder, names in searched.items()
        )

        # What pytest reads before anything is noted, or for itself.
        path = Path(test_file or call.folder / "-")
        named = arguments.parse(call.args).options.get("inifilename")
        yield from [Input("read", now.name_of(str(call.folder / named)))] if named else ()
        for folder in (folder for folder in path.parents if folder.is_relative_to(call.root)):
            for name in arguments.CONFIG_FILES:
                kind: Kind = "read" if (folder / name).exists() else "probed"
                yield Input(kind, now.name_of(str(folder / name)))
            for name in ("conftest.py", "__init__.py"):
                yield Input("probed", now.name_of(str(folder / name)))
        # Pytest reads it, and a test can look at its own line numbers.
        if test_file:
            yield Input("read", now.name_of(test_file))
