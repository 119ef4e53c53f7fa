"""The `images` session."""

import argparse
import os
from contextlib import suppress
from pathlib import Path

import nox

from jaxci.cell import defaults, runs
from jaxci.cell.context import Context
from jaxci.cell.venvs import interpreters
from jaxci.commands.images import job
from jaxci.config import declared, loader
from jaxci.config.backends import registry
from jaxci.config.projects import discovery
from jaxci.results.record import Record
from jaxci.system import JaxciError
from . import flags


def images(session: nox.Session, folder: Path, description: str) -> bool:
    parser = _parser(session.name, description)
    options = parser.parse_intermixed_args(session.posargs)
    try:
        project, settings = loader.load(
            folder, options.env, parser.given(options), os.environ | flags.environment(session)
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
        job.run(interpreters.canonical(python), project, context, record)
    return record.outcome == "passed"


def _parser(name: str, description: str) -> flags.Parser:
    parser = flags.Parser(name, description)
    add = parser.setting
    about = "default: base, jax and the project's own"
    add("links", declared.IMAGE_LINKS, about, nargs="*", metavar="LINK")
    add("--backend", declared.IMAGE_BACKEND, "default: cpu")
    add("--arch", declared.IMAGE_ARCH, "amd64 or arm64; it must be this machine's")
    about = "default: that of the `test` session"
    add("--python", declared.HERMETIC_PYTHON_VERSION, about, metavar="PY")
    about = "push each image there, and reuse what is there"
    add("--push", declared.IMAGE_REPOSITORY, about, metavar="REPOSITORY")
    parser.switch("--dry-run", "print the steps and their commands, and change nothing")
    parser.switch("--fresh", "resolve, build and test again, whatever is cached")
    return parser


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
