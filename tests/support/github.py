"""Reads a job's output by the rules of GitHub's runner."""

import re
from dataclasses import dataclass
from urllib.parse import unquote


@dataclass
class Command:
    name: str
    properties: dict
    message: str


def commands(output):
    found = []
    for line in re.split(r"[\r\n]", output):
        if new := re.match(r"\s*::([\w-]+)(?: (.*?))?::(.*)", line):
            pairs = [pair.split("=", 1) for pair in (new[2] or "").split(",") if "=" in pair]
            found.append(Command(new[1], {k: unquote(v) for k, v in pairs}, unquote(new[3])))
        elif old := re.search(r"##\[([\w-]+)[^\]]*\](.*)", line):
            found.append(Command(old[1], {}, old[2]))
    return found
