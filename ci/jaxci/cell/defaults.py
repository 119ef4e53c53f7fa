"""The Python and the backend of a session whose name does not give them."""

import re
import sys
from pathlib import Path

from jaxci.config import Project, Settings, declared
from jaxci.config.backends import hardware
from jaxci.system import Runner, SettingsError, files
from .venvs import interpreters


def python(project: Project, settings: Settings, runner: Runner) -> str:
    """The one that the settings or .python-version name, or else one that the project supports."""
    if named := settings[declared.PYTHON]:
        if found := interpreters.describe(named, runner):
            return found.name
        if spelt := re.fullmatch(r"python(3\.\d+(t|-ft|-nogil)?)", named):
            return interpreters.canonical(spelt[1])
        raise SettingsError(f"{settings.describe(declared.PYTHON)} is not a Python that runs")
    if version := settings[declared.HERMETIC_PYTHON_VERSION]:
        return interpreters.canonical(version)
    pinned = _pinned_python(project.home)
    if pinned in project.pythons:
        return pinned
    if pinned:
        runner.journal.note(f"the project is not tested on {pinned}, which .python-version names")
    running = running_python()
    if running in project.pythons:
        return running
    installed = (name for name in project.pythons if interpreters.find(name, runner))
    chosen = next(installed, project.pythons[0])
    runner.journal.note(f"the project is not tested on Python {running}, so this uses {chosen}")
    return chosen


def _pinned_python(start: Path) -> str:
    for folder in (start, *start.parents):
        if (folder / ".python-version").is_file():
            text = files.read_text(folder / ".python-version", SettingsError)
            # As in 3.13.1, 3.14t, or cpython-3.14.0+freethreaded-linux-x86_64-gnu.
            found = re.search(r"(?m)^[ a-z@-]*(3\.\d+)[\d.abrc]*(t|\+freethreaded)?", text)
            if not found:
                return ""
            return f"{found[1]}t" if found[2] else found[1]
        if (folder / ".git").exists():
            break
    return ""


def running_python() -> str:
    return "{}.{}{}".format(*sys.version_info[:2], "t" if "t" in sys.abiflags else "")


def backend(project: Project, settings: Settings) -> str:
    for name in project.backends:
        found = hardware.look(project.backend(name, settings, "test"), settings)
        if found and found.devices and found.obvious:
            return name
    return project.default_backend
