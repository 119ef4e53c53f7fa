"""How a session starts its record, also in a dry run and when its settings are refused."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import jaxci
from jaxci.projects import discovery
from jaxci.projects.model import Project
from jaxci.results import recording
from jaxci.results.record import Record
from jaxci.results.recording import Recording
from jaxci.sessions.loading import Place
from jaxci.settings import declared, values
from jaxci.settings.values import Settings
from jaxci.system.errors import JaxciError
from jaxci.system.journal import Journal

CANNOT_START = (JaxciError, OSError, KeyboardInterrupt)


def new_record(session: str, job: str, backend: str = "") -> Record:
    host = {"system": platform.system(), "machine": platform.machine(), "jaxci": jaxci.__version__}
    return Record(session=session, job=job, backend=backend, host=host)


def describe(record: Record, project: Project, settings: Settings) -> Record:
    record.project = {"name": project.name, "kind": project.kind, "folder": str(project.home)}
    record.settings = settings.shown()
    return record


@contextmanager
def recorded(record: Record, artifacts: Path | None) -> Iterator[Recording]:
    """Without `artifacts`, this is a dry run."""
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


def refused(
    record: Record,
    place: Place,
    error: BaseException,
    settings: Settings | None = None,
    likely: str = "",
) -> bool:
    """A run that cannot start must not leave the last one's passing record to speak for it.

    It takes the name of the `likely` session if that has left a record.
    """
    if not place.home.is_dir():
        raise error
    if settings:
        record.settings = settings.shown()
    artifacts = (settings or _bare(place, record))[declared.ARTIFACTS_DIR]
    if likely and (artifacts / likely / recording.RECORD).exists():
        record.session = likely
    with recording.recording(record, artifacts):
        raise error
    return False


def _bare(place: Place, record: Record) -> Settings:
    """Where the record goes, as far as can be told without the settings that were refused."""
    name = declared.ARTIFACTS_DIR.name
    environ = {name: os.environ.get(name, "")}
    configured = {}
    with suppress(JaxciError):
        configured = {k: v for k, v in discovery.load(place.home).settings.items() if k == name}
    settings = values.load(
        home=place.home, start=place.start, environ=environ, configured=configured
    )
    if leg := os.environ.get(declared.LEG.name, "").strip():
        record.settings[declared.LEG.name] = {"value": leg, "origin": values.ENVIRONMENT}
    return settings
