"""Refuses wheels that do not belong together, from their metadata, before any is imported."""

import re
from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxci.system.errors import BuildError
from jaxci.venvs.environments import Venv
from jaxci.venvs.interpreters import Interpreter
from jaxci.venvs.request import Wheel
from jaxci.wheels import metadata
from jaxci.wheels.members import Member

_HINT = "Take them all from one release, or build them all from one checkout."


def check_releases(members: Sequence[Member], versions: Mapping[str, str]) -> None:
    """A plugin for another jaxlib can segfault. `.post1` and `+rocm7.2.0` are the same release."""
    followers = [m.name for m in members if m.follows_jaxlib and m.name in versions]
    for name in followers[1:]:
        first = followers[0]
        if Version(versions[name]).release != Version(versions[first]).release:
            message = f"{name} {versions[name]} does not match {first} {versions[first]}"
            raise BuildError(message, hint=_HINT)


def check_python(wheels: Sequence[Wheel], interpreter: Interpreter) -> None:
    """uv installs a wheel that is given by its path whatever it says of Python. pip refuses it."""
    for wheel in wheels:
        if not SpecifierSet(wheel.requires_python).contains(interpreter.version, prereleases=True):
            raise BuildError(
                f"{wheel.path.name} requires Python {wheel.requires_python}, "
                f"and this cell has {interpreter.version}",
                hint="Run a cell of another Python, or widen the project's bound.",
            )


def check_installed(
    venv: Venv, members: Sequence[Member], wheels: Sequence[Wheel], interpreter: Interpreter
) -> None:
    versions, folders = venv.packages(), venv.distributions()
    names = {member.name for member in members} | {wheel.name for wheel in wheels}
    if missing := names - versions.keys():
        raise BuildError(f"{', '.join(sorted(missing))} did not get installed")
    check_releases(members, versions)
    asked = {member.name: member.extras for member in members}
    for name in sorted(names):
        fields = metadata.headers((folders[name] / "METADATA").read_text(encoding="utf-8"))
        offered = {canonicalize_name(extra) for extra in fields.get("provides-extra", ())}
        if lacking := {canonicalize_name(extra) for extra in asked.get(name, ())} - offered:
            raise BuildError(
                f"{name} {versions[name]} has no extra {min(lacking)}",
                hint="Check JAXCI_JAX_PYPI_EXTRAS, or choose another JAXCI_JAX_VERSION.",
            )
        for line in fields.get("requires-dist", ()):
            needed = canonicalize_name(re.split(r"[^\w.-]", line)[0])
            # An extra's pins are the resolver's matter, and jax has hundreds of them.
            if needed not in names or re.search(r"\bextra\s*==", line):
                continue
            requirement = Requirement(line)
            applies = not requirement.marker or requirement.marker.evaluate(interpreter.markers())
            if applies and not _allows(requirement.specifier, versions[needed]):
                raise BuildError(
                    f"{name} {versions[name]} needs {needed}{requirement.specifier}, "
                    f"and this cell has {needed} {versions[needed]}",
                    hint=_HINT,
                )


def _allows(specifier: SpecifierSet, version: str) -> bool:
    """A development build of 0.11.0 counts as 0.11.0, which `>=0.11.0` would not take it for."""
    return any(
        specifier.contains(candidate, prereleases=True)
        for candidate in (version, Version(version).base_version)
    )
