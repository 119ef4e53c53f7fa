"""How the user starts jaxci, so that a command in a message can be pasted."""

import os

VARIABLE = "_JAXCI_PROGRAM"
"""Set by each way in but plain Nox."""


def as_typed(text: str) -> str:
    """For a message of jaxci's own, in which commands are written as `nox -s …`."""
    return text.replace("nox -s ", f"{os.environ.get(VARIABLE) or 'nox'} -s ")
