"""The sessions that run a cell: `test`, and `JOB-PY-BACKEND`."""

import os
import platform
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import nox

import jaxci
from jaxci import pipeline
from jaxci.backends import hardware
from jaxci.projects import discovery
from jaxci.projects.model import Cell, Project
from jaxci.results import recording
from jaxci.results.record import Record
from jaxci.results.recording import Recording
from jaxci.sessions import flags, loading
from jaxci.sessions.loading import Place
from jaxci.settings import declared, values
from jaxci.settings.values import Settings
from jaxci.system import console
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
        project, settings = loading.load(place, options.env)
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
    cell = Cell(job, python, backend or _detected_backend(project, settings))

    install_only = bool(config.install_only) and job != "build"
    # An installation must not leave a passing record under the name of a test.
    record = _new_record(Cell("install", cell.python, cell.backend) if install_only else cell)
    record.project = {"name": project.name, "kind": project.kind, "folder": str(project.home)}
    record.settings = settings.shown()
    record.pytest_args = arguments.anchored(pytest_args, place.start, project.root)
    console.say(console.paint(record.session, "bold"))
    with _recording(record, None if options.dry_run else settings[declared.ARTIFACTS_DIR]) as run:
        _say_what_is_tested(project, run.journal)
        pipeline.run(
            cell,
            project,
            settings,
            run,
            Runner(run.journal, environ, verbose=bool(config.verbose)),
            pytest_args=record.pytest_args,
            fresh=options.fresh,
            install_only=install_only,
        )
    return record.outcome == "passed"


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
