"""The `reproduce` session: runs the cell that a record describes, and compares the two."""

import argparse
import os
import re
import shlex
import textwrap
from dataclasses import replace
from pathlib import Path

import nox

from jaxci.cell.context import Context
from jaxci.cell.spec import CellSpec
from jaxci.commands.reproduce import checkout, differences, plan
from jaxci.commands.reproduce.plan import ReplayOptions
from jaxci.config import loader
from jaxci.config.projects import discovery
from jaxci.executors import dispatch
from jaxci.results import record
from jaxci.results.record import Record
from jaxci.results.recorder import RECORD
from jaxci.system import Command, Journal, RecordError, console
from jaxci.system.redaction import redact
from . import flags


def reproduce(session: nox.Session, folder: Path, description: str) -> bool:
    options = _parse(session, description)
    asked = ReplayOptions(options.failed, options.shell, options.backend or "", options.set)
    redact.add_environment(asked.overrides)
    path = (options.record / RECORD if options.record.is_dir() else options.record).resolve()
    run = record.read(path)
    console.say(console.paint(f"replaying {plan.cell_of(run)}", "bold"))
    here, local = loader.load(folder, options.env)
    journal = Journal(dry_run=options.dry_run)
    with Context.open(local, journal) as context:
        copy = checkout.restore(run, path.parent, here.home, context)
        # A dry run makes no copy.
        project = discovery.load(copy.home) if copy.home.is_dir() else replace(here, home=copy.home)
        planned = plan.make(run, path.parent, project, local, asked)
        for kept in planned.linked:
            journal.note(f"using the run's own {kept.name}")
        _show_as_command(planned.spec)
        replay = None
        if not options.dry_run:
            if asked.shell:
                checkout.keep(copy, context)
                removal = console.as_typed("nox -s clean -- --replays")
                journal.note(f"{copy.home} is kept until {removal}")
            planned.lay_out()
            replay = dispatch.run_cell(planned.spec)
        _conclude(run, replay, [*copy.differences, *planned.differences], asked)
    return not replay or replay.outcome == "passed"


def _parse(session: nox.Session, description: str) -> argparse.Namespace:
    parser = flags.Parser(session.name, description)
    parser.add_argument("record", type=Path, help="a record.json, or the folder that it is in")
    parser.switch("--failed", "run only the tests that did not pass")
    parser.switch("--shell", "open a shell in the venv in place of running the tests")
    parser.add_argument("--backend", help="run on this backend in place of the recorded one")
    parser.repeatable("--set", "NAME=VALUE", "override a recorded setting or variable")
    parser.switch("--dry-run", "show the sources and commands, and run nothing")
    options = parser.parse_args(session.posargs)
    if wrong := [text for text in options.set if not re.match(r"\w+=", text)]:
        parser.error(f"--set takes NAME=VALUE, not {wrong[0]!r}")
    options.set = dict(text.split("=", 1) for text in options.set)
    return options


def _show_as_command(spec: CellSpec) -> None:
    """Prints what would run the same cell from a shell."""
    # Among jaxci's own flags is --env, whose file is shell.
    args = ["--", *spec.args] if spec.job == "run" else spec.args
    parser = flags.for_cell("test", "")
    if spec.job != "run" and flags.parse_for_cell(parser, args)[0] != parser.parse_args([]):
        raise RecordError(f"the record's pytest arguments hold a flag of jaxci's: {spec.args}")
    env = {k: v for k, v in {**spec.env, **spec.settings}.items() if v != os.environ.get(k)}
    redact.add_environment(env)
    argv = shlex.split(console.as_typed(f"nox -s {spec.job}-{spec.python}-{spec.backend}"))
    if spec.install_only:
        argv.append("--install-only")
    text = Command([*argv, "--", *args], Path.cwd(), env).as_shell(os.environ)
    console.say(textwrap.indent(f"$ {text}", "      "))


def _conclude(run: Record, replay: Record | None, known: list[str], asked: ReplayOptions) -> None:
    found = list(known)
    if replay:
        found += differences.between(run, replay, narrowed=asked.failed or asked.shell)
    for difference in found:
        console.say(f"{console.paint('differs:', 'yellow')} {difference}")
    if replay and not found:
        console.say("nothing that the record holds differs")
    if replay and not asked.shell:
        console.say(differences.verdict(run, replay))
