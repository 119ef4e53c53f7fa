"""Turns what a process has used into a note, and keeps a note up to date while it holds."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path

import msgspec

from jaxci.cell.testing import arguments
from jaxci.cell.testing.pytest_runner import PytestCall
from jaxci.guest.protocol import Usage
from jaxci.system import files
from .notes import INSTALLED, Input, Kind, Module, Note, Store
from .reach import Import
from .snapshot import Snapshot


class NoteTaker:
    def __init__(self, store: Store, now: Snapshot, conditions: Mapping[str, str]) -> None:
        self._store, self._now, self._conditions = store, now, dict(conditions)
        self._kept = cache(self._keep)

    def take(self, usage: Usage, call: PytestCall, test_file: str) -> Note:
        now = self._now
        modules = self._modules(usage, test_file)
        inputs = list(dict.fromkeys(self._inputs(usage, call, test_file)))
        values = [(given, now.value(given)) for given in inputs]
        # The venv cannot change during a run.
        watched = [*inputs, *(Input("read", name) for name in modules)]
        moved = (g.name for g in watched if not g.name.startswith(INSTALLED) and now.has_moved(g))
        doubt = usage["doubt"] or next((f"{name} changed while it ran" for name in moved), "")
        order = (now.name_of(name) if name.startswith("/") else name for name in usage["order"])
        return Note(
            self._conditions,
            modules,
            values,
            self._data_files,
            "\n" + "\n".join(order) + "\n",
            set(usage["names"]),
            usage["reads_docs"],
            usage["is_coarse"],
            doubt,
        )

    def imported_in(self, usage: Usage, test_file: str) -> set[Import]:
        found = self._modules(usage, test_file).items()
        return {(name, module.within) for name, module in found if module.has_loaded}

    def renewed(self, note: Note) -> Note | None:
        """A note that nothing has reached, as a run would make it now. None if it is the same."""
        edited = {
            name: msgspec.structs.replace(module, content=content)
            for name, module in note.modules.items()
            if (content := self._kept(name)) != module.content
        }
        if not edited and note.data_files == self._data_files:
            return None
        modules = note.modules | edited
        return msgspec.structs.replace(note, modules=modules, data_files=self._data_files)

    def _modules(self, usage: Usage, test_file: str) -> dict[str, Module]:
        # Pytest looks through these files' names itself.
        of_pytest = (Path(test_file).stem, "conftest")
        found = {}
        for path, used in usage["modules"].items():
            name = self._now.name_of(path)
            within = [n for n in used["within"].split() if n.rpartition(".")[2] not in of_pytest]
            found[name] = Module(
                self._kept(name),
                used["package"],
                files.digest(within)[:8],
                " ".join(used["functions"]),
                used["is_exposed"] or path.rpartition("/")[2].removesuffix(".py") in of_pytest,
                used["has_loaded"],
            )
        return found

    def _keep(self, name: str) -> str:
        """Keeps the file's text, to tell later what has changed in it."""
        content = self._now.content(name)
        if content and self._now.is_public(name) and not self._store.has(content):
            text = self._now.text(name)
            if hashlib.sha256(text).hexdigest() == content:
                self._store.write(content, text)
        return content

    @cached_property
    def _data_files(self) -> str:
        if not self._store.has(digest := files.digest(self._now.data_files)):
            self._store.save(digest, self._now.data_files)
        return digest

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
        # A test that looks at line numbers is changed by a comment.
        if test_file and (path.suffix != ".py" or b"lineno" in now.text(now.name_of(test_file))):
            yield Input("read", now.name_of(test_file))
