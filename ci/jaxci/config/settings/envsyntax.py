"""Rewrites an env file so that Bash reads it as its author meant it, line for line.

Real Bash passes through. A plain `KEY = value` line that Bash would misread is quoted. A line
that could be either is an error.
"""

import re
from dataclasses import dataclass

from jaxci.system import SettingsError

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_ASSIGNMENT = re.compile(rf"(?P<export>export\s+)?(?P<name>{_NAME})\s*(?P<op>\+?=)(?P<gap>[ \t]*)")
_STARTS_ASSIGNMENT = re.compile(rf"{_NAME}=")
_FOREIGN = re.compile(rf"(set\s+\"?{_NAME}\s*=|setenv\s|\$env:|{_NAME}:\s|[\w.-]*[.-][\w.-]*\s*=)")
_HERE_DOCUMENT = re.compile(r"<<-?\s*(['\"]?)(\w+)\1")
_NEXT_COMMAND = re.compile(r";;?(?=\s|$)|(?<=\s)(&&|\|\|)(?=\s)")
# A pipe, a redirection or a background job.
_BASH_GOES_ON = re.compile(r"\s(\||\d?>>?|<)\s|\s&$")
_END_OF_WORD = re.compile(r"[\s;]|&&|\|\|")
# No program is named like an option or a number, and a bracket there is an error to Bash.
_NO_COMMAND = re.compile(r"(?:[\s;&|]|\\\n)*(?:[-(#]|[\d.]*\d(?!\S)|$)")
_OPENERS = (("$(", ")"), ("${", "}"), ("`", "`"), ('"', '"'), ("$'", "$'"), ("'", "'"))
_NO_BREAK_SPACE = "\u00a0"
_BLANKS = " \t" + _NO_BREAK_SPACE
_CURLY_QUOTES = "\u201c\u201d\u2018\u2019"
_QUOTE_IT = "Put the whole value in single quotes to take it as it is."


class _AmbiguousError(Exception):
    pass


@dataclass
class _ShellText:
    """Shell text up to its comment or the end of its (continued) line."""

    text: str
    bare: str
    """`text` with each quoted, escaped or substituted character replaced by NUL."""
    end: int
    closed: bool


def normalise(source: str, shown: str) -> str:
    """`source` as Bash, with every line where it was. `shown` names the file in errors."""
    out: list[str] = []
    position = 0
    while position < len(source):
        try:
            text, end = _statement(source, position)
        except _AmbiguousError as error:
            line = source.count("\n", 0, position) + 1
            cause, hint = error.args
            raise SettingsError(f"{shown}:{line}: {cause}", hint=hint) from None
        lost_lines = source.count("\n", position, end) - text.count("\n")
        out.append(text + "\n" * (lost_lines + 1))
        position = end + 1
    return "".join(out)


def _statement(source: str, start: int) -> tuple[str, int]:
    while source[start : start + 1] in (" ", "\t", _NO_BREAK_SPACE, "\ufeff"):
        start += 1
    if assignment := _ASSIGNMENT.match(source, start):
        value = _scan(source, assignment.end(), comment_first=bool(assignment["gap"]))
        # `export` is dropped: every variable is exported anyway, and it hides a failed $(...).
        text = _value(assignment["name"], value, exported=bool(assignment["export"]))
        _refuse_command(assignment, value, is_quoted_here=text != value.text.rstrip(_BLANKS))
        return f"{assignment['name']}{assignment['op']}{text}", _after_documents(source, value)
    if _FOREIGN.match(source, start):
        raise _AmbiguousError(
            "this line sets no variable", "Write NAME=value, with letters, digits and _ in NAME."
        )
    command = _scan(source, start, comment_first=True)
    if not command.closed:
        raise _AmbiguousError("a quote or bracket is never closed", "")
    end = _after_documents(source, command)
    return source[start:end], end


def _value(name: str, value: _ShellText, *, exported: bool) -> str:
    def ambiguous(cause: str, hint: str = _QUOTE_IT) -> _AmbiguousError:
        return _AmbiguousError(f"the value of {name} {cause}", hint)

    text = value.text.rstrip(_BLANKS)
    bare = value.bare[: len(text)]
    starts_plainly = not text.startswith(("'", '"', "$", "`", "("))
    if not value.closed or (starts_plainly and "\n" in text.replace("\\\n", "")):
        raise ambiguous("has a quote or bracket that is not closed", "Close it, or quote it.")
    if text.startswith(tuple(_CURLY_QUOTES)):
        raise ambiguous("is in curly quotes", "Use straight ones: \" or '.")
    if text.startswith("(") and text.endswith(")"):
        return text
    if re.search(r"\\[A-Za-z0-9]", bare):
        raise ambiguous("has a backslash that Bash would drop")
    if _NO_BREAK_SPACE in bare:
        raise ambiguous("has a no-break space", "Type a plain space, or put the value in quotes.")
    if "$$" in bare:
        raise ambiguous("has $$, which Bash would replace with a number")
    if following := _NEXT_COMMAND.search(bare):
        if re.search(r"[\s<>|&()]", bare[: following.start()].rstrip()):
            raise ambiguous(f"has {following[0]}, which would start a command")
        return text
    if not re.search(r"[\s<>|&;()]", bare):
        return text
    words = re.split(r"[\s;]+", bare)
    if len(words) > 1 and all(_STARTS_ASSIGNMENT.match(word) for word in words[1:]):
        if exported:
            return text
        raise ambiguous("could also set a second variable", f"Use a line for each. {_QUOTE_IT}")
    if re.search(r"[\"'`]", text):
        raise ambiguous("mixes quoted and unquoted words")
    if exported and len(words) > 1 and all(re.fullmatch(_NAME, word) for word in words[1:]):
        raise ambiguous(f"is followed by {words[1]}, which could be another variable to export")
    if _BASH_GOES_ON.search(bare):
        raise ambiguous("could also be the start of a command")
    if text.startswith("~") or "\\" in text.replace("\\\n", ""):
        raise ambiguous("needs quotes, which would change what its ~ or backslash means")
    return f'"{text}"'


def _refuse_command(assignment: re.Match[str], value: _ShellText, *, is_quoted_here: bool) -> None:
    """To Bash, `CC=clang ./configure` and `CC= ./configure` run a program with that variable."""
    name = assignment["name"]
    is_spaced = assignment.end("name") < assignment.start("op")
    if assignment["export"] or is_spaced:
        return
    if assignment["gap"]:
        rest = value.text
    elif is_quoted_here and (end := _END_OF_WORD.search(value.bare)):
        rest = value.text[end.start() :]
    else:
        return
    if not _NO_COMMAND.match(rest):
        raise _AmbiguousError(
            f"what follows {name}= could be its value, or the start of a command",
            f"For a value, write {name}='…' with no space before the quote. "
            "For a command, start the line with `env`.",
        )


def _scan(source: str, start: int, *, comment_first: bool) -> _ShellText:
    closers: list[str] = []
    bare: list[str] = []
    index = start
    while index < len(source):
        char = source[index]
        inside = closers[-1] if closers else ""
        after_space = source[index - 1] in " \t\n" if index > start else comment_first
        if char == "#" and after_space and inside in ("", ")"):
            if not inside:
                break
            width = _line_end(source, index) - index
        elif char == "\n" and not inside:
            break
        elif char == "\\" and inside != "'":
            width = 2
        elif inside and char == inside[-1]:
            width = 1
            closers.pop()
        else:
            width = _open(source, index, closers, is_first=index == start)
        piece = source[index : index + width]
        dropped_backslash = char == "\\" and piece[1:].isalnum()
        visible = not inside and not closers and (width == 1 or dropped_backslash)
        bare.append(piece if visible else "\0" * len(piece))
        index += len(piece)
    return _ShellText(source[start:index], "".join(bare), _line_end(source, index), not closers)


def _open(source: str, index: int, closers: list[str], *, is_first: bool) -> int:
    """Notes the quote or bracket that starts at `index`, if any, and returns its width."""
    inside = closers[-1] if closers else ""
    if inside.endswith("'"):
        return 1
    if source[index] == "(" and (is_first or inside == ")"):
        closers.append(")")
        return 1
    for opener, closer in _OPENERS:
        if source.startswith(opener, index) and not (inside == '"' and "'" in opener):
            closers.append(closer)
            return len(opener)
    return 1


def _after_documents(source: str, scan: _ShellText) -> int:
    """The end of the statement, with the here-document that it opens."""
    at = scan.bare.find("<<")
    if at >= 0 and (document := _HERE_DOCUMENT.match(scan.text, at)):
        last_line = re.compile(rf"^\t*{document[2]}$", re.MULTILINE)
        if found := last_line.search(source, scan.end):
            return found.end()
    return scan.end


def _line_end(source: str, index: int) -> int:
    end = source.find("\n", index)
    return len(source) if end < 0 else end
