"""The sessions that run a cell: `test`, and `JOB-PY-BACKEND`."""

import argparse
import json
import os
import platform
import re
import signal
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import msgspec
import nox

import jaxci
from jaxci import pipeline
from jaxci.backends import hardware
from jaxci.containers import handoff, launch
from jaxci.containers.handoff import Handoff, Request
from jaxci.projects import discovery
from jaxci.projects.model import Cell, Project
from jaxci.results import recording
from jaxci.results.record import Record
from jaxci.results.recording import Recording
from jaxci.sessions import flags, loading
from jaxci.sessions.loading import Place
from jaxci.settings import declared, values
from jaxci.settings.values import Settings
from jaxci.system import console, signals
from jaxci.system.errors import JaxciError, SettingsError
from jaxci.system.journal import Journal
from jaxci.system.runner import Runner
from jaxci.testing import arguments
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
    try:
        options, pytest_args = flags.for_cell(
            session.name, description, session.posargs, runs_tests=job != "build"
        )
        project, settings = loading.load(place, options.env, flags.as_settings(options))
    except JaxciError as error:
        if "--dry-run" in session.posargs:
            raise
        return _record_refusal(
            Cell(job, python or _running_python(), backend or "cpu"), place, error
        )
    environ = dict(settings.environ)
    if config.download_python == "never":
        environ["UV_PYTHON_DOWNLOADS"] = "never"
    asking = Runner(Journal(), environ)
    python = python or _default_python(project, settings, asking)
    request = Request(
        job,
        python,
        backend or _detected_backend(project, settings),
        list(session.posargs),
        install_only=bool(config.install_only) and job != "build",
        verbose=bool(config.verbose),
    )
    record = _record_of(request, project, settings)
    record.pytest_args = arguments.anchored(pytest_args, place.start, project.root)
    console.say(console.paint(record.session, "bold"))
    with _recording(record, None if options.dry_run else settings[declared.ARTIFACTS_DIR]) as run:
        _say_what_is_tested(project, run.journal)
        runner = Runner(run.journal, environ, verbose=request.verbose)
        if _starts_container(settings, run.journal):
            cell = Cell(job, python, request.backend)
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
    record = _new_record(Cell(job, request.python, request.backend))
    record.project = {"name": project.name, "kind": project.kind, "folder": str(project.home)}
    record.settings = settings.shown()
    return record


@contextmanager
def _recording(record: Record, artifacts: Path | None) -> Iterator[Recording]:
    if artifacts:
        with recording.recording(record, artifacts) as run:
            yield run
        return
    run = Recording(record, Journal(dry_run=True))
    yield run
    record.outcome = "passed"
    run.journal.note(
        "nothing was run or changed. Names in the cache that depend on the result of a step "
        "that is not cached will differ"
    )


def _new_record(cell: Cell) -> Record:
    host = {"system": platform.system(), "machine": platform.machine(), "jaxci": jaxci.__version__}
    return Record(session=str(cell), job=cell.job, backend=cell.backend, host=host)


def _record_refusal(cell: Cell, place: Place, error: JaxciError) -> bool:
    """Bad settings must not leave the last run's passing record to speak for this one."""
    if not place.home.is_dir():
        raise error
    name = declared.ARTIFACTS_DIR.name
    environ = {name: os.environ.get(name, "")}
    configured = {}
    with suppress(JaxciError):
        configured = {k: v for k, v in discovery.load(place.home).settings.items() if k == name}
    settings = values.load(
        home=place.home, start=place.start, environ=environ, configured=configured
    )
    with recording.recording(_new_record(cell), settings[declared.ARTIFACTS_DIR]):
        raise error
    return False


def _default_python(project: Project, settings: Settings, runner: Runner) -> str:
    """The one that the settings name, or the running one, or one that the project supports."""
    if named := settings[declared.PYTHON]:
        if found := interpreters.describe(named, runner):
            return found.name
        if spelt := re.fullmatch(r"python(3\.\d+(t|-ft|-nogil)?)", named):
            return interpreters.canonical(spelt[1])
        raise SettingsError(f"{settings.describe(declared.PYTHON)} is not a Python that runs")
    if version := settings[declared.HERMETIC_PYTHON_VERSION]:
        return interpreters.canonical(version)
    running = _running_python()
    if running in project.pythons:
        return running
    installed = (name for name in project.pythons if interpreters.find(name, runner))
    chosen = next(installed, project.pythons[0])
    runner.journal.note(f"the project is not tested on Python {running}, so this uses {chosen}")
    return chosen


def _running_python() -> str:
    return "{}.{}".format(*sys.version_info) + "t" * bool(
        sysconfig.get_config_var("Py_GIL_DISABLED")
    )


def _detected_backend(project: Project, settings: Settings) -> str:
    for name in project.backends:
        found = hardware.look(project.backend(name, settings, "test"), settings)
        if found and found.devices and found.obvious:
            return name
    return "cpu" if "cpu" in project.backends else project.backends[0]


def _say_what_is_tested(project: Project, journal: Journal) -> None:
    if project.kind != "bundled" or discovery.holds_project(project.home):
        return
    journal.note(f"{project.home} holds no project, so this tests JAX with the bundled suite")
    if above := next(filter(discovery.holds_project, project.home.parents), None):
        console.warn(f"the project in {above} is not being tested. To test it, run there.")
