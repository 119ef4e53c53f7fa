"""Starts the record of a run: of a cell, a chain of images or a training."""

import os
import platform
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import jaxci
from jaxci.config import Project, Settings, declared, loader
from jaxci.config.projects import discovery
from jaxci.config.settings import values
from jaxci.results import recorder
from jaxci.results.record import Record
from jaxci.results.recorder import CHANGES, DURATIONS, RECORD, Recorder
from jaxci.system import JaxciError, Journal, console
from .cell import Cell
from .context import Context
from .sources import uncommitted
from .testing import variables

CANNOT_START = (JaxciError, OSError, KeyboardInterrupt)


def new_record(session: str, job: str, backend: str = "") -> Record:
    host = {"system": platform.system(), "machine": platform.machine(), "jaxci": jaxci.__version__}
    host["kernel"] = platform.release()
    return Record(session=session, job=job, backend=backend, host=host)


def describe(record: Record, project: Project, settings: Settings) -> Record:
    kind = project.profile.kind
    record.project = {"name": project.name, "kind": kind, "folder": str(project.home)}
    record.settings = settings.shown()
    return record


def record_of(cell: Cell) -> Record:
    """What is known of a cell before it runs."""
    record = new_record(str(cell.name), cell.name.job, cell.name.backend)
    record.pytest_args = list(cell.spec.args)
    record.host |= cell.spec.host
    record.container = dict(cell.spec.container) if cell.spec.container else None
    return describe(record, cell.project, cell.settings)


@contextmanager
def recorded(
    record: Record,
    settings: Settings,
    *,
    dry_run: bool,
    nested: bool = False,
    is_preview: bool = False,
) -> Iterator[Recorder]:
    """Writes `record` however the block ends, but in a dry run. A preview may fill the cache."""
    if not nested:
        console.say(console.paint(record.session, "bold"))
    if not dry_run:
        with recorder.recording(record, settings[declared.ARTIFACTS_DIR], nested=nested) as run:
            yield run
        return
    run = Recorder(record, Journal(dry_run=not is_preview))
    yield run
    as_dry_run(record)
    if is_preview:
        run.journal.note("no test was run, and only the cache was changed")
    else:
        run.journal.note(
            "nothing was run or changed. Names in the cache that depend on the result of a step "
            "that is not cached will differ"
        )


def as_dry_run(record: Record) -> Record:
    record.outcome = "passed"
    record.proved = []
    record.unproved = ["anything: this was a dry run"]
    return record


def of_cell(cell: Cell, work: Callable[[Cell, Context, Recorder], None]) -> Record:
    """Records `work` on a cell, with what a replay needs. In a container, the host saves that."""
    spec, settings = cell.spec, cell.settings
    record = record_of(cell)
    with (
        recorded(
            record,
            settings,
            dry_run=spec.dry_run,
            nested=bool(spec.container),
            is_preview=cell.is_preview,
        ) as run,
        Context.open(settings, run.journal, fresh=spec.fresh, verbose=spec.verbose) as context,
    ):
        if not spec.container:
            say_what_is_tested(cell, run.journal)
        if run.folder and not spec.container:
            if settings[declared.SHARD] and settings[declared.DURATIONS].is_file():
                shutil.copyfile(settings[declared.DURATIONS], run.folder / DURATIONS)
            save_inputs(cell.project, context, run)
        work(cell, context, run)
    return record


def save_inputs(project: Project, context: Context, run: Recorder) -> None:
    """Records the caller's variables, the commit and the uncommitted changes."""
    if run.folder:
        run.record.caller_env = variables.worth_recording(context.settings.environ, {})
        run.record.checkout = uncommitted.save(project.home, run.folder / CHANGES, context)
        run.checkpoint()


def say_what_is_tested(cell: Cell, journal: Journal) -> None:
    home = cell.project.home
    if folder := cell.settings[declared.TEST_DIR]:
        what = "the command" if cell.spec.job == "run" else "pytest"
        journal.note(f"the project is {home}, and {what} runs in {folder}")
    if not discovery.holds_project(home) and cell.project.profile.uses_bundled_suite:
        journal.note(f"{home} holds no project, so this tests JAX with the bundled suite")
        if above := next(filter(discovery.holds_project, home.parents), None):
            console.warn(f"the project in {above} is not being tested. To test it, run there.")


def refused(
    record: Record,
    folder: Path,
    error: BaseException,
    settings: Settings | None = None,
    likely: Sequence[str] = (),
    environ: Mapping[str, str] | None = None,
) -> Record:
    """Records a run that cannot start, so that the last run's pass does not speak for it.

    The record takes the name of the first `likely` session that has left one.
    """
    home = loader.project_dir(folder, environ)
    if not home.is_dir():
        raise error
    if settings:
        record.settings = settings.shown()
        artifacts = settings[declared.ARTIFACTS_DIR]
    else:
        environ = environ or os.environ
        artifacts = _artifacts_dir(home, environ)
        if leg := environ.get(declared.LEG.name, "").strip():
            record.settings[declared.LEG.name] = {"value": leg, "origin": values.ENVIRONMENT}
    earlier = (name for name in likely if (artifacts / name / RECORD).exists())
    record.session = next(earlier, record.session)
    with recorder.recording(record, artifacts):
        raise error
    return record


def _artifacts_dir(home: Path, environ: Mapping[str, str]) -> Path:
    """Where the record goes, as far as can be told without the settings that were refused."""
    name = declared.ARTIFACTS_DIR.name
    configured = {}
    with suppress(JaxciError):
        configured = {k: v for k, v in discovery.load(home).settings.items() if k == name}
    given = {name: environ.get(name, "")}
    settings = values.load(home=home, start=Path.cwd(), environ=given, configured=configured)
    return settings[declared.ARTIFACTS_DIR]
