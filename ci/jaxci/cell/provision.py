"""The one way from a project to wheels and a venv, for cells, images and trainings alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxci.config import Backend, Project, Settings, declared
from jaxci.results.record import Record
from jaxci.system import Runner
from .context import Context
from .sources import pinned_jax
from .venvs import indexes, interpreters, uv_project
from .venvs.installer import Installer, PipInstaller
from .wheels.provider import WheelProvider


@contextmanager
def provision(
    project: Project, backend: Backend, python: str, context: Context, record: Record
) -> Iterator[WheelProvider]:
    """A provider of the wheels and the venv. When the block ends, `record` has what they were made
    of, as far as it got."""
    project, jax = pinned_jax.for_cell(project, context)
    installer = choose_installer(python, project.home, context.settings, context.runner)
    record.interpreter = installer.interpreter.described() | {"installer": installer.name}
    provider = WheelProvider(record.session, project, jax, backend, installer, context)
    try:
        yield provider
    finally:
        made = provider.provenance()
        record.sources = [*made.sources, *record.sources]
        record.wheels, record.packages, record.bazel = made.wheels, made.packages, made.bazel
        record.direct_urls, record.installed = made.direct_urls, made.installed
        record.build_packages = made.build_packages
        record.unproved += made.unproved


def choose_installer(python: str, folder: Path, settings: Settings, runner: Runner) -> Installer:
    """uv, or else virtualenv and pip, for an interpreter of that version."""
    uv = uv_project.find_uv(runner.environ)
    interpreter = interpreters.require(python, runner, preferred=settings[declared.PYTHON], uv=uv)
    configured = indexes.configured(runner.environ, folder)
    as_of = moment.isoformat() if (moment := settings[declared.AS_OF]) else ""
    if settings[declared.INSTALLER] == "virtualenv":
        return PipInstaller(uv, interpreter, configured, runner, as_of, "virtualenv")
    return Installer(uv, interpreter, configured, runner, as_of)
