"""The Python and the backend of a session whose name does not give them."""

import re
import sys

from jaxci.config import Project, Settings, declared
from jaxci.config.backends import hardware
from jaxci.system import Runner, SettingsError
from .venvs import interpreters


def python(project: Project, settings: Settings, runner: Runner) -> str:
    """The one that the settings name, or the running one, or one that the project supports."""
    if named := settings[declared.PYTHON]:
        if found := interpreters.describe(named, runner):
            return found.name
        if spelt := re.fullmatch(r"python(3\.\d+(t|-ft|-nogil)?)", named):
            return interpreters.canonical(spelt[1])
        raise SettingsError(f"{settings.describe(declared.PYTHON)} is not a Python that runs")
    if version := settings[declared.HERMETIC_PYTHON_VERSION]:
        return interpreters.canonical(version)
    running = running_python()
    if running in project.pythons:
        return running
    installed = (name for name in project.pythons if interpreters.find(name, runner))
    chosen = next(installed, project.pythons[0])
    runner.journal.note(f"the project is not tested on Python {running}, so this uses {chosen}")
    return chosen


def running_python() -> str:
    return "{}.{}{}".format(*sys.version_info[:2], "t" if "t" in sys.abiflags else "")


def backend(project: Project, settings: Settings) -> str:
    for name in project.backends:
        found = hardware.look(project.backend(name, settings, "test"), settings)
        if found and found.devices and found.obvious:
            return name
    return project.default_backend
