"""The `reproduce` session: works out the cell that a record describes, and has jaxci run it."""

import argparse
import re
import sys
from collections.abc import Mapping
from pathlib import Path

import nox

from jaxci.projects import discovery
from jaxci.projects.model import Project
from jaxci.replay import arguments, differences, environment, wheels
from jaxci.replay.checkout import Restorer
from jaxci.results import record as records
from jaxci.results.record import Record
from jaxci.results.recording import RECORD
from jaxci.sessions import flags, loading
from jaxci.sessions.loading import Place
from jaxci.settings import declared, values
from jaxci.settings.values import Settings
from jaxci.system import bundled, console, files
from jaxci.system.cache import Cache
from jaxci.system.errors import RecordError, SettingsError
from jaxci.system.journal import Journal
from jaxci.system.runner import Command, Runner
from jaxci.wheels import members

_CELL = re.compile(r"(test|check|build|bazel|install)-(3\.\d+t?)-([a-z][a-z0-9_]*)")


def reproduce(session: nox.Session, place: Place, description: str) -> bool:
    options = _parse(session, description)
    path = (options.record / RECORD if options.record.is_dir() else options.record).resolve()
    run = records.read(path)
    cell = _CELL.fullmatch(run.session)
    if not cell:
        raise RecordError(f"{path} is the record of {run.session!r}, and only a cell's is replayed")
    here, local = loading.load(place, options.env)
    console.say(console.paint(f"replaying {run.session}", "bold"))
    journal = Journal(dry_run=options.dry_run)
    runner = Runner(journal, local.environ)
    with Cache(local[declared.CACHE_DIR], journal) as cache, cache.scratch("replay") as scratch:
        restorer = Restorer(here.home, local.outputs, cache, runner)
        home = restorer.restore(run, path.parent)
        known = restorer.differences
        project = discovery.load(home) if home.is_dir() else here
        env = environment.for_replay(run, home, local, known) | environment.pinned(run)
        job, python, backend = cell[1], cell[2], options.backend or cell[3]
        if backend not in project.backends:
            raise SettingsError(
                f"the project has no backend {backend}: {', '.join(project.backends)}"
            )
        if backend != cell[3]:
            env |= dict.fromkeys([declared.ACCELERATOR_COUNT.name, declared.TPU_CORES.name])

        plugins = _plugins(project, cell[3], env, runner.environ)
        places = [path.parent, local[declared.OUTPUT_DIR]]
        origins, found, missed = wheels.choose(
            run, places, plugins, same_backend=backend == cell[3]
        )
        known += missed
        output = scratch / "dist" if found else home / declared.OUTPUT_DIR.default
        env |= origins | {declared.OUTPUT_DIR.name: str(output)}
        env[declared.PINS_FROM.name] = str(scratch / RECORD)
        env |= {declared.SHARD.name: None} if options.failed else {}
        env |= {declared.SHELL.name: "1"} if options.shell else {}
        env |= options.set
        known += [f"{name} is {value or 'unset'}, by --set" for name, value in options.set.items()]
        for wheel in found:
            journal.note(f"using the run's own {wheel.name}")
        if not options.dry_run:
            records.write(run, scratch / RECORD)
            output.mkdir(exist_ok=True) if found else None
            for wheel in found:
                files.link_or_copy(wheel, output / wheel.name)

        args = arguments.for_replay(run, home, project.root, only_failed=options.failed)
        command = _command(project, job, python, backend, args, env, runner.environ, place)
        finished = Runner(journal, runner.environ, verbose=True).interact(command)
    name = f"{'install' if options.shell else job}-{python}-{backend}"
    _conclude(
        run,
        None if options.dry_run else home / declared.ARTIFACTS_DIR.default / name,
        known,
        options,
    )
    return finished.status == 0


def _parse(session: nox.Session, description: str) -> argparse.Namespace:
    parser = flags.Parser(session.name, description)
    parser.add_argument("record", type=Path, help="a record.json, or the folder that it is in")
    parser.switch("--failed", "run only the tests that did not pass")
    parser.switch("--shell", "open a shell in the venv in place of running the tests")
    parser.add_argument("--backend", help="run on this backend in place of the recorded one")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="override a recorded setting or variable",
    )
    parser.switch("--dry-run", "show the sources and commands, and run nothing")
    options = parser.parse_args(session.posargs)
    if wrong := [text for text in options.set if not re.match(r"\w+=", text)]:
        parser.error(f"--set takes NAME=VALUE, not {wrong[0]!r}")
    options.set = dict(text.split("=", 1) for text in options.set)
    return options


def _plugins(
    project: Project, backend: str, changes: environment.Changes, environ: Mapping[str, str]
) -> set[str]:
    """The names of the backend's own wheels, which depend on the recorded settings."""
    merged = {name: value for name, value in {**environ, **changes}.items() if value is not None}
    settings: Settings = values.load(
        home=project.home, start=project.home, environ=merged, configured=project.settings
    )
    if backend not in project.backends:
        return set()
    found = members.of_cell(project, project.backend(backend, settings, "build"), settings)
    return {member.name for member in found[2:]}


def _command(
    project: Project,
    job: str,
    python: str,
    backend: str,
    args: list[str],
    changes: environment.Changes,
    environ: Mapping[str, str],
    place: Place,
) -> Command:
    # Among jaxci's own flags is --env, whose file is shell.
    if flags.for_cell(job, "", args, runs_tests=True)[1] != args:
        raise RecordError(f"the record's pytest arguments hold a flag of jaxci's: {args}")
    argv = [sys.executable, "-P", "-m", "jaxci", *["--install-only"] * (job == "install")]
    listed = python if python in project.pythons else project.pythons[0]
    argv += ["--force-python", python] if listed != python else []
    argv += ["-s", f"{job.replace('install', 'test')}-{listed}-{backend}", "--", *args]
    env = {name: value for name, value in changes.items() if value is not None or name in environ}
    # This jaxci, also where it is run from a checkout and is not installed.
    return Command(argv, place.start, env | {"PYTHONPATH": str(bundled.PACKAGE.parent)})


def _conclude(
    run: Record, folder: Path | None, known: list[str], options: argparse.Namespace
) -> None:
    replay = records.read(folder / RECORD) if folder and (folder / RECORD).is_file() else None
    found = [*known, *(differences.between(run, replay) if replay else ())]
    for difference in found:
        console.say(f"{console.paint('differs:', 'yellow')} {difference}")
    if replay and not found:
        console.say("nothing that the record holds differs")
    if replay and not options.shell:
        console.say(differences.verdict(run, replay))
