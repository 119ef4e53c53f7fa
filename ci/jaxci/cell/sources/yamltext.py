"""A YAML file of nested mappings, read as text and edited in place.

Every value is a string, since `1.10` and `1234e56` are a tag and a commit here. An edit changes
that value's characters alone, at the place that ruamel.yaml's parser gives. Its own round trip
would indent the file anew, drop `null`, and lose the comments before `---`.
"""

import copy
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxci.system import SourceError

Place = tuple[str, ...]
_PLAIN = re.compile(r"[\w][\w./:+@-]*\w")
_NUMBER = re.compile(r"[\d_.]+(e\d+)?|0b[01]+")
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
_DEEPEST = 4


class Document:
    def __init__(self, text: str, path: Path) -> None:
        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError

        self._text, self._path = text, path
        self._nodes: dict[Place, tuple[Any, Any]] = {}
        try:
            root = YAML(typ="safe", pure=True).compose(text)
        except (YAMLError, RecursionError, AssertionError) as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
            where = f"{path}:{mark.line + 1}" if mark else path
            hint = "Indent with spaces, and put a space after each colon."
            raise SourceError(f"{where}: this is not YAML: {problem}", hint=hint) from None
        self.value: Any = self._convert(root, ()) if root else None

    def line_of(self, *place: str) -> int:
        return int(self._nodes[place][0].start_mark.line) + 1

    def edited(self, changes: Mapping[Place, str]) -> str:
        """The text with these values. A key that is missing is added to its mapping."""
        text, expected = self._text, copy.deepcopy(self.value)
        edits = []
        for place, value in changes.items():
            mapping = expected
            for key in place[:-1]:
                mapping = mapping[key]
            if mapping.get(place[-1]) != value:
                mapping[place[-1]] = value
                edits.append(self._edit(place, value))
        for start, end, written in sorted(edits, reverse=True):
            text = text[:start] + written + text[end:]
        try:
            if Document(text, self._path).value == expected:
                return text
        except SourceError:
            pass
        raise SourceError(
            f"{self._path} cannot be updated without changing more than was meant",
            hint="Write each pin and patch out on a line of its own, without anchors.",
        )

    def _edit(self, place: Place, value: str) -> tuple[int, int, str]:
        is_plain = _PLAIN.fullmatch(value) and not _NUMBER.fullmatch(value)
        written = value if is_plain else json.dumps(value)
        if place not in self._nodes:
            return self._addition(self._nodes[place[:-1]][1], f"{place[-1]}: {written}")
        key, old = self._nodes[place]
        if old.value == "" and not old.style:
            after = self._text.find(":", key.end_mark.index) + 1
            return after, after, f" {written}"
        if old.style in ("'", '"') and _PLAIN.fullmatch(value):
            written = f"{old.style}{value}{old.style}"
        return old.start_mark.index, old.end_mark.index, written

    def _addition(self, mapping: Any, entry: str) -> tuple[int, int, str]:
        if mapping.flow_style:
            at = mapping.value[-1][0].start_mark.index
            return at, at, f"{entry}, "
        # After a line that is whole, so that no comment is parted from its key.
        one_liners = [(key, value) for key, value in mapping.value if value.id == "scalar"]
        key, value = (one_liners or mapping.value)[0]
        at = f"{self._text}\n".index("\n", max(key.end_mark.index, value.end_mark.index))
        return at, at, f"\n{' ' * key.start_mark.column}{entry}"

    def _convert(self, node: Any, place: Place, depth: int = 0) -> Any:
        if node.id == "scalar":
            return None if node.tag == _NULL else str(node.value).strip()
        if node.id == "sequence" or depth > _DEEPEST:
            return []
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if key.tag == _MERGE and place:
                for part in value.value if value.id == "sequence" else [value]:
                    found = self._convert(part, (*place, "<<"), depth + 1)
                    merged = (found if isinstance(found, dict) else {}) | merged
                continue
            name = str(key.value)
            if name in own:
                where = f"{self._path}:{key.start_mark.line + 1}"
                first = self.line_of(*place, name)
                raise SourceError(f"{where}: {name} is there already, in line {first}")
            self._nodes[(*place, name)] = key, value
            own[name] = self._convert(value, (*place, name), depth + 1)
        return merged | own
