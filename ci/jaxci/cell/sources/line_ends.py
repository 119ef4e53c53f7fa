"""git can change line ends on the way into a commit or a patch, and on the way out of one."""

import re
from collections.abc import Mapping
from pathlib import Path

from jaxci.system import Runner, files
from . import git
from .clone import Clone

_ENDS = {"lf": b"\n", "crlf": b"\r\n"}
_ENTRY = re.compile(r"i/(\S*) +w/(\S*) +attr/([^\t]*)\t([^\0]*)\0")


def converted(top: Path, home: Path, config: Mapping[str, str], runner: Runner) -> dict[str, str]:
    """The tracked files whose line ends a fresh clone might not have, each with its own."""
    attributes = "".join(files.read_end(f / ".gitattributes", 1 << 20) for f in {top, home})
    is_on = config.get("core.autocrlf", "false") != "false" or "core.eol" in config
    # Asking has git read every tracked file.
    if not is_on and not re.search(r"(?m)^[^#\n]*\s(text|eol|crlf)\b", attributes):
        return {}
    found = {}
    for entry in _ENTRY.finditer(git.ask(runner, top, "ls-files", "--eol", "-z") or ""):
        in_index, in_tree, attribute, name = entry.groups()
        in_clone = "crlf" if "eol=crlf" in attribute else in_index
        if in_tree in _ENDS and in_tree != in_clone:
            found[name] = in_tree
    return found


def of_text(content: bytes) -> str:
    """`lf` or `crlf`. Empty for a binary file, or one with no line ends or with both."""
    lines, with_return = content.count(b"\n"), content.count(b"\r\n")
    if b"\0" in content or not lines or with_return not in (0, lines):
        return ""
    return "crlf" if with_return else "lf"


def restore(clone: Clone, wanted: Mapping[str, str]) -> None:
    top = clone.folder.resolve()
    has_changed = False
    for name, kind in wanted.items():
        path = top / name
        # The names are a record's, and must not lead out of the copy.
        if kind in _ENDS and path.is_file() and path.resolve() == path:
            content = path.read_bytes()
            if (restored := re.sub(rb"\r?\n", _ENDS[kind], content)) != content:
                path.write_bytes(restored)
                has_changed = True
    if has_changed:
        # Or git would take those files for edited, and the version would say so.
        clone.do("config", "core.autocrlf", "input")
        clone.do("-c", "core.safecrlf=false", "add", "--update")
