"""The `reproduce` session: has jaxci run the cell that a record describes, and compares the two."""

import argparse
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import nox

from jaxci.projects import discovery
from jaxci.replay import differences, plan
from jaxci.replay.checkout import Restorer
from jaxci.replay.plan import Plan, Wishes
from jaxci.results import record
from jaxci.results.record import Record
from jaxci.results.recording import RECORD
from jaxci.sessions import flags, loading
from jaxci.sessions.loading import Place
from jaxci.settings import declared
from jaxci.system import bundled, console
from jaxci.system.cache import Cache
from jaxci.system.errors import RecordError
from jaxci.system.journal import Journal
from jaxci.system.redaction import redact
from jaxci.system.runner import Command, Runner


def reproduce(session: nox.Session, place: Place, description: str) -> bool:
    options = _parse(session, description)
    wishes = Wishes(options.failed, options.shell, options.backend or "", options.set)
    redact.add_environment(wishes.overrides)
    path = (options.record / RECORD if options.record.is_dir() else options.record).resolve()
    run = record.read(path)
    console.say(console.paint(f"replaying {plan.cell_of(run)}", "bold"))
    here, local = loading.load(place, options.env)
    journal = Journal(dry_run=options.dry_run)
    with Cache(local[declared.CACHE_DIR], journal) as cache:
        restorer = Restorer(here.home, local.outputs, cache, Runner(journal, local.environ))
        home, known = restorer.restore(run, path.parent), restorer.differences
        project = discovery.load(home) if home.is_dir() else replace(here, home=home)
        planned = plan.make(run, path.parent, project, local, wishes, known)
        command = _command(planned, project.pythons, local.environ, place.start)
        for kept in planned.linked:
            journal.note(f"using the run's own {kept.name}")
        if not options.dry_run:
            planned.lay_out(run)
        finished = Runner(journal, local.environ, verbose=True).interact(command)
        has_run = not options.dry_run and planned.record.is_file()
        _conclude(run, record.read(planned.record) if has_run else None, known, wishes)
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


def _command(
    planned: Plan, pythons: Sequence[str], environ: Mapping[str, str], cwd: Path
) -> Command:
    cell, args = planned.cell, planned.args
    # Among jaxci's own flags is --env, whose file is shell.
    if flags.for_cell(cell.job, "", args, runs_tests=True)[1] != args:
        raise RecordError(f"the record's pytest arguments hold a flag of jaxci's: {args}")
    argv = [sys.executable, "-P", "-m", "jaxci", *["--install-only"] * (cell.job == "install")]
    listed = cell.python if cell.python in pythons else pythons[0]
    argv += ["--force-python", cell.python] if listed != cell.python else []
    argv += ["-s", f"{cell.job.replace('install', 'test')}-{listed}-{cell.backend}", "--", *args]
    env = {k: v for k, v in planned.changes.items() if v is not None or k in environ}
    # This jaxci, also where it is run from a checkout and is not installed.
    return Command(argv, cwd, env | {"PYTHONPATH": str(bundled.PACKAGE.parent)})


def _conclude(run: Record, replay: Record | None, known: list[str], wishes: Wishes) -> None:
    narrowed = wishes.failed or wishes.shell
    found = [*known, *(differences.between(run, replay, narrowed=narrowed) if replay else ())]
    for difference in found:
        console.say(f"{console.paint('differs:', 'yellow')} {difference}")
    if replay and not found:
        console.say("nothing that the record holds differs")
    if replay and not wishes.shell:
        console.say(differences.verdict(run, replay))
