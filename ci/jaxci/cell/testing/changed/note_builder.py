"""Turns what a process has used into a note."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from jaxci.cell.testing import arguments
from jaxci.cell.testing.pytest_command import PytestCall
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
        now = self._now
        modules = {}
        for path, functions in usage["modules"].items():
            if path not in without:
                name = now.name_of(path)
                modules[name] = Module(now.content(name), msgspec.msgpack.encode(functions))
        self._outlines.add({now.path_of(name): each.content for name, each in modules.items()})
        if not self._store.has(now.files_digest):
            self._store.save(now.files_digest, now.files)
        inputs = [*self._tracked_inputs(usage), *self._inputs_of_pytest(call, test_file)]
        values = {given: now.value(given) for given in inputs}
        sources = [Input("read", name) for name in modules]
        return Note(
            conditions=self._conditions,
            modules=modules,
            inputs=list(values.items()),
            files=now.files_digest,
            sees_calls=usage["sees_calls"],
            always_runs=usage["always_runs"] or self._changed_meanwhile([*values, *sources]),
            wheels=usage["wheels"],
        )

    def _changed_meanwhile(self, inputs: Iterable[Input]) -> str:
        for given in inputs:
            # The venv cannot change during a run.
            if not given.name.startswith(INSTALLED) and self._now.may_have_changed(given):
                return f"{given.name} changed while it ran"
        return ""

    def _tracked_inputs(self, usage: Usage) -> Iterator[Input]:
        now = self._now
        yield from (Input("variable", name) for name in usage["variables"])
        yield from (Input("read", now.name_of(path)) for path in usage["read"])
        yield from (Input("listed", now.name_of(path)) for path in usage["listed"])
        yield from (Input("probed", now.name_of(path)) for path in usage["probed"])
        searched = defaultdict(list)
        for place, name in usage["searched"]:
            searched[now.name_of(place)].append(name)
        for folder, names in searched.items():
            yield Input("searched", folder, " ".join(names))

    def _inputs_of_pytest(self, call: PytestCall, test_file: str) -> Iterator[Input]:
        """What pytest reads before anything is noted, or for itself."""
        now = self._now
        if named := arguments.parse(call.args).options.get("inifilename"):
            yield Input("read", now.name_of(str(call.folder / named)))
        innermost = Path(test_file).parent if test_file else call.folder
        for folder in (innermost, *innermost.parents):
            if not folder.is_relative_to(call.root):
                break
            for name in arguments.CONFIG_FILES:
                kind: Kind = "read" if (folder / name).exists() else "probed"
                yield Input(kind, now.name_of(str(folder / name)))
            for name in ("conftest.py", "__init__.py"):
                yield Input("probed", now.name_of(str(folder / name)))
        # Pytest reads it, and a test can look at its own line numbers.
        if test_file:
            yield Input("read", now.name_of(test_file))
