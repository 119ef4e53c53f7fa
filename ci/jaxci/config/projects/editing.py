"""Adds tables to the end of a `pyproject.toml`, and changes nothing that is there."""

import tomllib
from pathlib import Path

from jaxci.system import ProjectError, files


def appended(path: Path, addition: str) -> bytes:
    """What to append to the file, in its own line ends. Raises if it would no longer load."""
    before = files.read_text(path, ProjectError) if path.exists() else ""
    if not before:
        addition = addition.lstrip()
    elif not before.endswith("\n"):
        addition = f"\n{addition}"
    try:
        tomllib.loads(before + addition)
    except tomllib.TOMLDecodeError as error:
        raise ProjectError(
            f"{path} cannot take a table at its end: {error}",
            hint=f"Write [tool.jaxci] as a table of its own, or add this yourself:\n{addition}",
        ) from None
    content = path.read_bytes() if before else b""
    if b"\0" in content:
        raise ProjectError(f"{path} is in UTF-16", hint="Save it as UTF-8, as build tools need.")
    return addition.replace("\n", "\r\n" if b"\r\n" in content else "\n").encode()
