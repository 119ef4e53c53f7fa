"""Finds a vendor's toolkit that only its own command can locate, as with ROCm from pip."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from jaxci.config import Backend, Settings
from jaxci.system import Command, Journal, Runner, console


def located(backend: Backend, settings: Settings) -> Settings:
    """The settings, with the toolkit's variable in their environment if it was missing."""
    toolkit, environ = backend.toolkit, settings.environ
    if not toolkit or environ.get(toolkit.variable):
        return settings
    if not shutil.which(toolkit.command[0], path=environ.get("PATH")):
        return settings
    # Its first call unpacks the toolkit.
    finished = Runner(Journal(), environ).query(Command(toolkit.command, Path.cwd()), timeout=600)
    folder = finished.stdout.strip().rpartition("\n")[2]
    if finished.status or not folder:
        console.warn(f"`{' '.join(toolkit.command)}` failed, so {toolkit.variable} is not set")
        return settings
    found = {toolkit.variable: folder}
    if toolkit.libraries:
        search = [environ.get("LD_LIBRARY_PATH"), str(Path(folder, toolkit.libraries))]
        found["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, search))
    return replace(settings, environ={**environ, **found})
