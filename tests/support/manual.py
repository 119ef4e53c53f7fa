"""The pages of the manual, and the commands in them."""

import re

from support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
WALKTHROUGHS = [page for page in PAGES if page.name.startswith("walkthrough-")]
_COMMAND = r"(?:[A-Z\d_]+=\S+ +)*(?:\./ci/nox|nox|jaxci) -s [^`\n]+"


def commands():
    """The commands of all pages but the walk-throughs, which are followed in order instead.

    Each comes once, without its comment, whether it stands on a line of its own or in a sentence.
    """
    reference = "\n".join(page.read_text() for page in PAGES if page not in WALKTHROUGHS)
    text = re.sub(r" *\\\n *", " ", reference)
    found = re.findall(rf"(?m)(?:^ *(?:\$ )?|`)({_COMMAND})", text)
    return list(dict.fromkeys(re.sub(r" +# .*", "", command).strip() for command in found))
