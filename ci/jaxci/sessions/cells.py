"""The sessions that run a cell: `test`, and `JOB-PY-BACKEND`."""

import argparse
import json
import os
import platform
import re
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import msgspec
import nox

from jaxci import pipeline
from jaxci.containers import handoff
from jaxci.containers.handoff import Handoff, Request
from jaxci.halting import triggers
from jaxci.projects import discovery
from jaxci.projects.model import Cell, Project
from jaxci.replay import capture
from jaxci.results import recording
from jaxci.results.record import Record
from jaxci.results.recording import Recording
from jaxci.sessions import defaults, flags, loading, outcomes
from jaxci.sessions.loading import Place
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.slurm import arrays
from jaxci.system import console, signals
from jaxci.system.errors import JaxciError, SettingsError
from jaxci.system.journal import Journal
from jaxci.system.runner import Runner
from jaxci.testing import arguments, planning
from jaxci.venvs import interpreters


def run(session: nox.Session, place: Place, job: str, backend: str, description: str) -> bool:
    """`backend` is empty for the `test` session. Returns whether the cell passed."""
    config = session._runner.global_config
    # Under `nox -P`, this is not the version in the session's name.
    python = interpreters.canonical(str(session.python or "").removeprefix("python"))
    if python and not re.fullmatch(r"3\.\d+t?", python):
        raise SettingsError(
            f"{python} is not a Python version such as 3.12 or 3.14t",
            hint="JAXCI_PYTHON names an interpreter by its path.",
        )
    # Which cell the `test` session stands for can be just what cannot be worked out.
    name = str(Cell(job, python, backend)) if backend else job
    loaded = None
    try:
        options, pytest_args = flags.for_cell(
            session.name, description, session.posargs, runs_tests=job != "build"
        )
        project, settings = loading.load(place, options.env, flags.as_settings(options))
        loaded = settings
        arrays.check_shards(job, settings)
        if job in ("test", "check"):
            settings = loading.in_subfolder(place, project, settings, pytest_args)
        environ = loading.environment(session, settings)
        request = Request(
            job,
            python or defaults.python(project, settings, Runner(Journal(), environ)),
            backend or defaults.backend(project, settings),
            list(session.posargs),
            install_only=(bool(config.install_only) and job != "build") or settings[declared.SHELL],
            verbose=bool(config.verbose),
        )
        # A Slurm node settles them for itself.
        if not settings[declared.SLURM] or request.install_only:
            settings = triggers.settled(settings)
    except outcomes.CANNOT_START as error:
        if "--dry-run" in session.posargs:
            raise
        likely = str(Cell(job, python or defaults.running_python(), backend or "cpu"))
        blank = outcomes.new_record(name, job, backend)
        return outcomes.refused(blank, place, error, loaded, likely)
    if not backend and not options.dry_run:
        recording.remove_run(settings[declared.ARTIFACTS_DIR] / name)
    record = _record_of(request, project, settings)
    record.pytest_args = arguments.anchored(
        pytest_args, place.start, planning.folder_of(project, settings)
    )
    console.say(console.paint(record.session, "bold"))
    # Installing stays here: it is how the cache is filled for nodes that reach no index.
    if settings[declared.SLURM] and not request.install_only:
        journal = Journal(dry_run=options.dry_run)
        _say_what_is_tested(project, settings, journal)
        if not backend:
            journal.note(f"{request.backend} is what this machine has, whatever the nodes have")
        folders = place.start, place.default_home
        try:
            return arrays.run(request, folders, record, project, settings, journal)
        except OSError as error:
            return outcomes.refused(record, place, error, settings)
    if not options.dry_run:
        arrays.forget_shards(settings[declared.ARTIFACTS_DIR], record.session)
    return _run_recorded(request, options, project, replace(settings, environ=environ), record)


def run_on_node() -> NoReturn:
    """What a Slurm job runs: the cell that `run` has submitted, or one shard of it."""
    told = msgspec.json.decode(os.environ.pop(arrays.VARIABLE), type=arrays.Handoff)
    request, index = told.request, int(os.environ["SLURM_ARRAY_TASK_ID"])
    try:
        with signals.as_interrupts():
            options, _ = flags.for_cell(request.job, "", request.args, runs_tests=True)
            given = flags.as_settings(options) | told.settings(index)
            place = Place(*map(Path, told.folders))
            project, settings = loading.load(place, options.env, given)
            settings = loading.in_subfolder(place, project, settings, told.pytest_args)
            settings = triggers.settled(settings)
            record = _record_of(request, project, settings)
            record.pytest_args = told.pytest_args
            record.host |= {"node": platform.node(), "slurm_job": os.environ["SLURM_JOB_ID"]}
            sys.exit(not _run_recorded(request, options, project, settings, record))
    except JaxciError as error:
        sys.exit(error.message)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def _run_recorded(
    request: Request,
    options: argparse.Namespace,
    project: Project,
    settings: Settings,
    record: Record,
) -> bool:
    artifacts = None if options.dry_run else settings[declared.ARTIFACTS_DIR]
    with outcomes.recorded(record, artifacts) as run:
        _say_what_is_tested(project, settings, run.journal)
        runner = Runner(run.journal, settings.environ, verbose=request.verbose)
        capture.save(project, settings, run, runner, fresh=options.fresh)
        if _starts_container(settings, run.journal):
            from jaxci.containers import launch

            cell = Cell(request.job, request.python, request.backend)
            on_device = pipeline.uses_device(cell, project, settings) and not request.install_only
            launch.run(request, project, settings, run, runner, on_device=on_device)
        else:
            _run_here(request, options, project, settings, run, runner)
    return record.outcome == "passed"


def run_handed_off() -> NoReturn:
    """What a container runs: the cell that `run` has settled on the host."""
    told = msgspec.convert(json.loads(os.environ.pop(handoff.VARIABLE)), Handoff)
    request = told.request
    try:
        with signals.as_interrupts():
            options, _ = flags.for_cell(request.job, "", request.args, runs_tests=True)
            project, settings = loading.load(Place(Path.cwd(), Path.cwd()), [])
            settings = handoff.with_origins(settings, told.origins)
            record = _record_of(request, project, settings)
            record.pytest_args, record.container = told.pytest_args, told.container
            with recording.recording(record, settings[declared.ARTIFACTS_DIR], nested=True) as run:
                runner = Runner(run.journal, settings.environ, verbose=request.verbose)
                _run_here(request, options, project, settings, run, runner)
    except JaxciError as error:
        sys.exit(error.message)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    sys.exit(record.outcome != "passed")


def _run_here(
    request: Request,
    options: argparse.Namespace,
    project: Project,
    settings: Settings,
    run: Recording,
    runner: Runner,
) -> None:
    pipeline.run(
        Cell(request.job, request.python, request.backend),
        project,
        settings,
        run,
        runner,
        pytest_args=run.record.pytest_args,
        fresh=options.fresh,
        install_only=request.install_only,
    )


def _starts_container(settings: Settings, journal: Journal) -> bool:
    if not settings[declared.RUN_DOCKER_CONTAINER]:
        return False
    if inside := handoff.is_inside(settings):
        journal.note("this is a container already, so no second one is started")
    return not inside


def _record_of(request: Request, project: Project, settings: Settings) -> Record:
    # An installation must not leave a passing record under the name of a test.
    job = "install" if request.install_only else request.job
    session = str(Cell(job, request.python, request.backend))
    return outcomes.describe(outcomes.new_record(session, job, request.backend), project, settings)


def _say_what_is_tested(project: Project, settings: Settings, journal: Journal) -> None:
    if folder := settings[declared.TEST_DIR]:
        journal.note(f"the project is {project.home}, and pytest runs in {folder}")
    if project.kind != "bundled" or discovery.holds_project(project.home):
        return
    journal.note(f"{project.home} holds no project, so this tests JAX with the bundled suite")
    if above := next(filter(discovery.holds_project, project.home.parents), None):
        console.warn(f"the project in {above} is not being tested. To test it, run there.")
