"""The pages of the manual, and the commands in them."""

import re

from support import REPOSITORY

README = REPOSITORY / "README.md"
PAGES = [README, *sorted((REPOSITORY / "docs").glob("*.md"))]
WALKTHROUGHS = REPOSITORY / "docs/walkthroughs.md"
JAX_GUIDE = REPOSITORY / "docs/jax.md"
_COMMAND = r"(?:[A-Z\d_]+=\S+ +)*(?:\./ci/nox|nox|jaxci) -s [^`\n]+"


def commands(*pages):
    """Each comes once, without its comment, whether it is on a line of its own or in a sentence."""
    text = "\n".join(page.read_text() for page in pages)
    text = re.sub(r" *\\\n *", " ", text)
    found = re.findall(rf"(?m)(?:^ *(?:\$ )?|`)({_COMMAND})", text)
    return list(dict.fromkeys(re.sub(r" +# .*", "", command).strip() for command in found))
