"""The pages of the manual, and the commands in them."""

import re

from support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
_COMMAND = r"(?:[A-Z\d_]+=\S+ +)*(?:\./ci/nox|nox|jaxci) -s [^`\n]+"


def commands():
    """Each once, without its comment, whether it stands on a line of its own or in a sentence."""
    text = re.sub(r" *\\\n *", " ", "\n".join(page.read_text() for page in PAGES))
    found = re.findall(rf"(?m)(?:^ *(?:\$ )?|`)({_COMMAND})", text)
    return list(dict.fromkeys(re.sub(r" +# .*", "", command).strip() for command in found))
