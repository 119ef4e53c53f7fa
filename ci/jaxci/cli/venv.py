"""The `venv` session."""

import argparse
from dataclasses import replace
from pathlib import Path

import nox
from msgspec import structs

from jaxci.cell.cell import Cell
from jaxci.cell.context import Context
from jaxci.cell.spec import CellSpec
from jaxci.commands import venv as editable
from jaxci.commands.reproduce import differences, environment, plan
from jaxci.config import declared, loader
from jaxci.config.settings.envfile import Assignment
from jaxci.results import record
from jaxci.results.record import Record
from jaxci.results.recorder import RECORD
from jaxci.system import Journal, console
from . import flags


def venv(session: nox.Session, folder: Path, description: str) -> bool:
    parser = _parser(session.name, description)
    options = parser.parse_args(session.posargs)
    spec = CellSpec(
        backend=options.backend,
        project=folder,
        env_files=options.env,
        env=flags.environment(session),
    )
    run = None
    if options.record:
        run, spec = _of_record(options, spec)
    spec = replace(spec, python=flags.python(session) or spec.python, args=())
    spec = spec.with_settings(parser.given(options))
    cell = Cell.of(spec, *spec.load())
    if run:
        cell = _without_pins(cell)
    path = (options.path or cell.project.home / ".venv").absolute()
    editable.require_free(path, cell.project.home, replace=options.replace)

    console.say(console.paint(f"a venv for {replace(cell.name, job='test')}", "bold"))
    journal = Journal(dry_run=options.dry_run)
    verbose = bool(session._runner.global_config.verbose)
    with Context.open(cell.settings, journal, fresh=options.fresh, verbose=verbose) as context:
        made = editable.make(cell, path, context, environment.exported(run) if run else ())
    if options.dry_run:
        return True
    for difference in differences.of_venv(run, made) if run else ():
        console.say(f"{console.paint('differs:', 'yellow')} {difference}")
    console.say(f"python:    {console.short_path(path / 'bin/python')}")
    console.say(f"variables: {console.short_path(path / editable.VARIABLES)}")
    return True


def _of_record(options: argparse.Namespace, spec: CellSpec) -> tuple[Record, CellSpec]:
    """The cell that replays it, but in the user's own checkout."""
    path = (options.record / RECORD if options.record.is_dir() else options.record).resolve()
    run = record.read(path)
    here, local = loader.load(spec.project, options.env, environ=spec.environ)
    planned = plan.make(run, path.parent, here, local, plan.ReplayOptions(backend=options.backend))
    replay = planned.spec.with_settings({declared.UNPIN.name: Assignment("", "")})
    if options.dry_run:
        return run, replay.with_settings({declared.PINS_FROM.name: Assignment(str(path), "")})
    planned.lay_out()
    return run, replay


def _without_pins(cell: Cell) -> Cell:
    """A pin that has been added since a red run would keep out the release that broke it."""
    config = structs.replace(cell.project.config, pin=[])
    return replace(cell, project=replace(cell.project, config=config))


def _parser(name: str, description: str) -> flags.Parser:
    parser = flags.Parser(name, description, more="Nox's -P chooses the Python.")
    parser.add_argument("--backend", default="", help="default: the one that this machine has")
    about = "take the Python, packages and variables of that run"
    parser.add_argument("--record", type=Path, metavar="RECORD", help=about)
    parser.add_argument("--path", type=Path, metavar="DIR", help="default: .venv in the project")
    parser.switch("--replace", "replace a venv that jaxci did not make")
    parser.setting("--suite", declared.SUITE, "take [tool.jaxci.suite.NAME]", metavar="NAME")
    flags.add_requirements(parser)
    parser.switch("--dry-run", "print the commands, and change nothing")
    parser.switch("--fresh", "resolve again, whatever is cached")
    return parser
