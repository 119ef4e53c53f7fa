"""The `images` session."""

import argparse
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import nox

from jaxci.cell import defaults, runs
from jaxci.cell.context import Context
from jaxci.cell.venvs import interpreters
from jaxci.cli import flags
from jaxci.commands.images import job
from jaxci.config import CellName, declared, loader
from jaxci.config.backends import registry
from jaxci.config.projects import discovery
from jaxci.config.settings.envfile import Assignment
from jaxci.results.record import Record
from jaxci.system.errors import JaxciError

_AS_SETTINGS: dict[str, declared.Setting[Any]] = {
    "backend": declared.IMAGE_BACKEND,
    "arch": declared.IMAGE_ARCH,
    "python": declared.HERMETIC_PYTHON_VERSION,
    "push": declared.IMAGE_REPOSITORY,
}


def images(session: nox.Session, folder: Path, description: str) -> bool:
    options = _parser(session.name, description).parse_intermixed_args(session.posargs)
    try:
        project, settings = loader.load(
            folder, options.env, _as_settings(options), os.environ | flags.environment(session)
        )
        problem = f"{settings.describe(declared.IMAGE_BACKEND)} is no backend"
        backend = project.known_backend(settings[declared.IMAGE_BACKEND], problem)
    except runs.CANNOT_START as error:
        if options.dry_run or not (meant := _meant(options, folder)):
            raise
        return runs.refused(meant, folder, error).outcome == "passed"

    record = _new_record(backend, settings[declared.IMAGE_ARCH])
    runs.describe(record, project, settings)
    verbose = bool(session._runner.global_config.verbose)
    with (
        runs.recorded(record, settings, dry_run=options.dry_run) as run,
        Context.open(settings, run.journal, fresh=options.fresh, verbose=verbose) as context,
    ):
        python = options.python or defaults.python(project, settings, context.runner)
        job.run(
            CellName("build", interpreters.canonical(python), backend), project, context, record
        )
    return record.outcome == "passed"


def _parser(name: str, description: str) -> flags.Parser:
    parser = flags.Parser(name, description)
    add = parser.add_argument
    add("links", nargs="*", metavar="LINK", help="default: base, jax and the project's own")
    add("--backend", help="default: cpu")
    add("--arch", help="amd64 or arm64; it must be this machine's")
    add("--python", metavar="PY", help="default: that of the `test` session")
    add("--push", metavar="REPOSITORY", help="push each image there, and reuse what is there")
    parser.switch("--dry-run", "print the steps and their commands, and change nothing")
    parser.switch("--fresh", "resolve, build and test again, whatever is cached")
    return parser


def _as_settings(options: argparse.Namespace) -> dict[str, Assignment]:
    given = {
        setting.name: Assignment(value, f"--{key}")
        for key, setting in _AS_SETTINGS.items()
        if (value := getattr(options, key))
    }
    if options.links:
        given[declared.IMAGE_LINKS.name] = Assignment(",".join(options.links), "the command line")
    return given


def _meant(options: argparse.Namespace, folder: Path) -> Record | None:
    """The record that the run would have had, as far as can be told without the settings."""
    setting = declared.IMAGE_BACKEND
    backend = options.backend or os.environ.get(setting.name) or setting.default
    arch = options.arch or os.environ.get(declared.IMAGE_ARCH.name, "")
    with suppress(ValueError, JaxciError):
        if (
            backend in registry.BUNDLED
            or backend in discovery.load(loader.project_dir(folder)).config.backend
        ):
            return _new_record(backend, declared.IMAGE_ARCH.kind.parse(arch))
    return None


def _new_record(backend: str, architecture: str | None) -> Record:
    name = f"images-{backend}-{architecture or job.native_architecture()}"
    return runs.new_record(name, "images", backend)
