"""The `images` session."""

import argparse
import os
from contextlib import suppress
from typing import Any

import nox

from jaxci.backends import catalogue
from jaxci.images import job
from jaxci.projects import discovery
from jaxci.projects.model import Cell, Project
from jaxci.results.record import Record
from jaxci.sessions import defaults, flags, loading, outcomes
from jaxci.sessions.loading import Place
from jaxci.settings import declared
from jaxci.settings.envfile import Assignment
from jaxci.settings.values import Settings
from jaxci.system import console
from jaxci.system.errors import JaxciError, SettingsError, did_you_mean
from jaxci.system.runner import Runner
from jaxci.venvs import interpreters

_AS_SETTINGS: dict[str, declared.Setting[Any]] = {
    "backend": declared.IMAGE_BACKEND,
    "arch": declared.IMAGE_ARCH,
    "python": declared.HERMETIC_PYTHON_VERSION,
    "push": declared.IMAGE_REPOSITORY,
}


def images(session: nox.Session, place: Place, description: str) -> bool:
    options = _parser(session.name, description).parse_intermixed_args(session.posargs)
    try:
        project, settings = loading.load(place, options.env, _as_settings(options))
        backend = _backend(project, settings)
    except outcomes.CANNOT_START as error:
        if options.dry_run or not (meant := _meant(options, place)):
            raise
        return outcomes.refused(meant, place, error)

    record = _new_record(backend, settings[declared.IMAGE_ARCH])
    outcomes.describe(record, project, settings)
    console.say(console.paint(record.session, "bold"))
    config, environ = session._runner.global_config, loading.environment(session, settings)
    artifacts = None if options.dry_run else settings[declared.ARTIFACTS_DIR]
    with outcomes.recorded(record, artifacts) as run:
        runner = Runner(run.journal, environ, verbose=bool(config.verbose))
        python = interpreters.canonical(
            options.python or defaults.python(project, settings, runner)
        )
        job.run(
            Cell("build", python, backend), project, settings, record, runner, fresh=options.fresh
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


def _backend(project: Project, settings: Settings) -> str:
    name = settings[declared.IMAGE_BACKEND]
    known = project.config.known_backends
    if name not in known:
        raise SettingsError(
            f"{settings.describe(declared.IMAGE_BACKEND)} is no backend",
            hint=did_you_mean(name, known) or f"There are {', '.join(known)}.",
        )
    return name


def _meant(options: argparse.Namespace, place: Place) -> Record | None:
    """The record that the run would have had, as far as can be told without the settings."""
    setting = declared.IMAGE_BACKEND
    backend = options.backend or os.environ.get(setting.name) or setting.default
    arch = options.arch or os.environ.get(declared.IMAGE_ARCH.name, "")
    with suppress(ValueError, JaxciError):
        if backend in catalogue.BUNDLED or backend in discovery.load(place.home).config.backend:
            return _new_record(backend, declared.IMAGE_ARCH.kind.parse(arch))
    return None


def _new_record(backend: str, architecture: str | None) -> Record:
    name = f"images-{backend}-{architecture or job.native_architecture()}"
    return outcomes.new_record(name, "images", backend)
