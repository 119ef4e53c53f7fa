"""What the project's own extra for a backend, such as `cuda`, adds to a cell."""

import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from jaxci.cell.venvs.interpreters import Interpreter
from jaxci.cell.venvs.request import Wheel
from jaxci.config import Backend
from jaxci.system import Journal
from . import metadata
from .jax_set import JaxPackage

_VENDOR_RELEASE = re.compile(r"(?:cuda|rocm)\d+")


def choose(
    own: Sequence[Wheel],
    backend: Backend,
    members: Sequence[JaxPackage],
    interpreter: Interpreter,
    journal: Journal,
) -> tuple[str, list[str]]:
    """Its name and requirements, without jax's own extras: the cell has chosen the plugin."""
    offered = {extra for wheel in own for extra in wheel.extras}
    extra = next((name for name in backend.project_extras or [backend.name] if name in offered), "")
    if not extra:
        return "", []
    always = metadata.requirements_of(own, (), (), interpreter)
    added = [r for r in metadata.requirements_of(own, [extra], (), interpreter) if r not in always]
    names = {member.name for member in members}
    of_jax = " ".join(f"{r.name}{r.extras}" for r in added if r.name.startswith("jax"))
    if other := {*_VENDOR_RELEASE.findall(of_jax)} - {*_VENDOR_RELEASE.findall(" ".join(names))}:
        journal.note(f"the project's extra {extra} is left out, since it is for {min(other)}")
        return "", []
    journal.note(f"the project's extra {extra} is installed too")
    for requirement in added:
        requirement.marker = None
        if canonicalize_name(requirement.name) in names:
            requirement.extras = set()
    local = {wheel.name for wheel in own}
    return extra, [str(each) for each in added if canonicalize_name(each.name) not in local]
