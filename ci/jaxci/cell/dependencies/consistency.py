"""Refuses wheels that do not belong together, from their metadata, before any is imported."""

import re
from collections.abc import Mapping, Sequence

from packaging.metadata import parse_email
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from jaxci.cell.venvs import metadata
from jaxci.cell.venvs.environments import Venv
from jaxci.cell.venvs.interpreters import Interpreter
from jaxci.cell.venvs.request import Wheel, name_in
from jaxci.system import BuildError
from .jax_set import JaxPackage

_HINT = "Take them all from one release, or build them all from one checkout."
_OF_EXTRA = re.compile(r"\bextra\s*==")


def check_releases(members: Sequence[JaxPackage], versions: Mapping[str, str]) -> None:
    """Refuses a plugin for another jaxlib. `.post1` and `+rocm7.2.0` are the same release."""
    followers = [m.name for m in members if m.follows_jaxlib and m.name in versions]
    for name in followers[1:]:
        first = followers[0]
        if Version(versions[name]).release != Version(versions[first]).release:
            message = f"{name} {versions[name]} does not match {first} {versions[first]}"
            raise BuildError(message, hint=_HINT)


def runtime_mismatch(wheel: Wheel, runtime: str) -> str:
    """Says so if the wheel is built for a later release than `runtime`, such as "ROCm 7.2"."""
    name, _, here = runtime.rpartition(" ")
    pattern = re.compile(rf"{re.escape(name)}[ :]*(\d+\.\d+(\.\d+)?)", re.IGNORECASE)
    found = pattern.search(Version(wheel.version).local or "") or pattern.search(wheel.summary)
    if found and Version(found[1]).release[:2] > Version(here).release[:2]:
        return f"{wheel.name} {wheel.version} is built for {name} {found[1]}, and not {runtime}"
    return ""


def check_python(wheels: Sequence[Wheel], interpreter: Interpreter) -> None:
    """Refuses a wheel that requires another Python, which uv would install by its path."""
    for wheel in wheels:
        if not SpecifierSet(wheel.requires_python).contains(interpreter.version, prereleases=True):
            raise BuildError(
                f"{wheel.path.name} requires Python {wheel.requires_python}, "
                f"and this cell has {interpreter.version}",
                hint="Run a cell of another Python, or widen the project's bound.",
            )


def check_installed(
    venv: Venv, members: Sequence[JaxPackage], wheels: Sequence[Wheel], interpreter: Interpreter
) -> None:
    versions, folders = venv.packages(), venv.distributions()
    names = {member.name for member in members} | {wheel.name for wheel in wheels}
    if missing := names - versions.keys():
        raise BuildError(f"{', '.join(sorted(missing))} did not get installed")
    check_releases(members, versions)
    for member in members:
        is_versioned = member.origin == "release" and "@" not in member.specifier
        if is_versioned and not allows(SpecifierSet(member.specifier), versions[member.name]):
            raise BuildError(
                f"this cell is for {member.requirement}, and got {versions[member.name]}",
                hint="An override decides that: see `override-dependencies` under [tool.uv], and "
                "UV_OVERRIDE.",
            )
    asked = {member.name: member.extras for member in members}
    for name in sorted(names):
        fields, _ = parse_email((folders[name] / "METADATA").read_bytes())
        offered = {canonicalize_name(extra) for extra in fields.get("provides_extra", ())}
        if lacking := {canonicalize_name(extra) for extra in asked.get(name, ())} - offered:
            raise BuildError(
                f"{name} {versions[name]} has no extra {min(lacking)}",
                hint="Check JAXCI_JAX_PYPI_EXTRAS, or choose another JAXCI_JAX_VERSION.",
            )
        # An extra's pins are the resolver's matter, and jax has hundreds of them.
        always = [line for line in fields.get("requires_dist", ()) if not _OF_EXTRA.search(line)]
        for requirement in metadata.parsed(always):
            needed = name_in(requirement.name)
            is_checked = needed in names and interpreter.needs(requirement)
            if is_checked and not allows(requirement.specifier, versions[needed]):
                raise BuildError(
                    f"{name} {versions[name]} needs {needed}{requirement.specifier}, "
                    f"and this cell has {needed} {versions[needed]}",
                    hint=_HINT,
                )


def allows(specifier: SpecifierSet, version: str) -> bool:
    """A development build of 0.11.0 counts as 0.11.0, which `>=0.11.0` would not take it for."""
    return any(
        specifier.contains(candidate, prereleases=True)
        for candidate in (version, Version(version).base_version)
    )
