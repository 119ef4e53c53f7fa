"""Chooses a cell's interpreter and installer."""

from pathlib import Path

from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.system.errors import InstallError
from jaxci.system.runner import Runner
from jaxci.venvs import indexes, interpreters
from jaxci.venvs.installer import Installer, find_uv
from jaxci.venvs.pip_installer import PipInstaller
from jaxci.venvs.uv_installer import UvInstaller


def choose(python: str, project: Path, settings: Settings, runner: Runner) -> Installer:
    wanted = settings[declared.INSTALLER]
    uv = None if wanted == "virtualenv" else find_uv(runner.environ)
    if wanted == "uv" and not uv:
        raise InstallError(
            f"{settings.describe(declared.INSTALLER)}, and there is no uv",
            hint="Install uv, or unset that to use virtualenv and pip.",
        )
    interpreter = interpreters.require(python, runner, preferred=settings[declared.PYTHON], uv=uv)
    configured = indexes.configured(runner.environ, project)
    if uv:
        return UvInstaller(uv, interpreter, configured, project, runner)
    return PipInstaller(interpreter, configured, project, runner)
