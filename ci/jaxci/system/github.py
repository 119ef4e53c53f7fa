"""GitHub Actions' formats: workflow commands, step outputs, and the Markdown of a step summary."""

import html
import os
import re
from collections.abc import Mapping
from pathlib import Path

from .redaction import redact

# GitHub drops the whole of a step's summary past this.
LARGEST_SUMMARY = 1 << 20
_CUT = "\n\n… the rest is left out, since a step summary holds 1 MiB.\n"
# The runner takes `::NAME::` after any indent, and the older `##[NAME]` anywhere in a line.
_COMMAND = re.compile(r"(?:^|(?<=[\r\n]))[^\S\r\n]*:(?=:[^\r\n]*::)|##(?=\[)")
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MARKDOWN = re.compile(r"[\\`*_\[\]|~$!#@]|:(?=//|\w+:)|(?<=www)\.|^[-+=]|(?<=\d)[.)](?= )")
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def is_on() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def inert(output: str) -> str:
    """`output` with a space inside each mark that the runner would take for a command."""
    return _COMMAND.sub(r"\g<0> ", output)


def command(name: str, message: str = "", **properties: object) -> str:
    """The line for a workflow command. `console.tell_github` is the only way to send one."""
    given = [
        f"{key}={_plain(str(value)).translate(_IN_PROPERTY)}"
        for key, value in properties.items()
        if value
    ]
    # The runner copies the message into the log, whose viewer reads such marks too.
    shown = inert(_plain(message)).translate(_IN_MESSAGE)
    return f"::{name}{' ' if given else ''}{','.join(given)}::{shown}"


def mask(secret: str) -> str:
    return f"::add-mask::{secret.translate(_IN_MESSAGE)}"


def text(words: str) -> str:
    """Markdown that shows `words` as they are, on one line. It can stand in a table's cell."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", " ".join(_plain(words).split()))
    return html.escape(escaped, quote=False)


def block(output: str) -> str:
    """Markdown that shows `output` as it is, in a block. It needs an empty line before it."""
    return f"<pre>{html.escape(_plain(output), quote=False)}</pre>"


def folded(title: str, output: str) -> str:
    shown = html.escape(" ".join(_plain(title).split()), quote=False)
    return f"<details><summary>{shown}</summary>\n\n{block(output)}\n\n</details>"


def add_summary(markdown: str) -> None:
    """Adds to the step's summary, as far as there is room. Elsewhere than on GitHub, nothing."""
    if not (name := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    with Path(name).open("ab") as file:
        content = f"{redact(markdown).rstrip()}\n\n".encode(errors="replace")
        room = LARGEST_SUMMARY - file.tell() - len(_CUT.encode())
        if len(content) <= room:
            file.write(content)
        elif room > 0:
            file.write(content[:room].rpartition(b"\n")[0] + _CUT.encode())


def set_outputs(outputs: Mapping[str, str]) -> None:
    """Sets the step's outputs, each of one line. Elsewhere than on GitHub, nothing."""
    if name := os.environ.get("GITHUB_OUTPUT"):
        with Path(name).open("a", encoding="utf-8") as file:
            file.writelines(f"{key}={value}\n" for key, value in outputs.items())


def _plain(words: str) -> str:
    # Before any escaping, after which a secret would no longer be recognised.
    return redact(COLOUR.sub("", words))
