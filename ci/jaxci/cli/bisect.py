"""The `bisect` session."""

import json
import os
import sys
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path

import nox

from jaxci.cell.context import Context
from jaxci.commands.bisect import answer, pinning, start
from jaxci.commands.bisect.investigation import Investigation
from jaxci.config import declared, loader
from jaxci.system import JaxciError, console
from . import flags, perf


def bisect(session: nox.Session, folder: Path, description: str) -> bool:
    parser = _parser(session.name, description)
    options = parser.parse_args(session.posargs)
    if options.repeat < 1:
        parser.error("--repeat takes 1 or more")
    found: Investigation | None = None
    error = None
    with ExitStack() as held:
        if options.json:
            held.enter_context(redirect_stdout(sys.stderr))
        try:
            red = start.red_run(options.record)
            environ = os.environ | flags.environment(session)
            here, local = loader.load(folder, options.env, parser.given(options), environ)
            console.say(console.paint(f"bisecting {red.record.session}", "bold"))
            context = held.enter_context(Context.open(local, fresh=options.fresh))
            found = start.investigation(red, here.home, context, perf.gate, options.repeat)
            held.callback(_put_back, found)
            found.run(red.record, start.good_end(options.good, here.home, found.history))
        except JaxciError as raised:
            error = raised
        except KeyboardInterrupt:
            console.say("\ninterrupted. The same command goes on from here.")
            raise
        if found and found.trials.done:
            answer.show(found)
        if found and options.apply:
            pinning.apply(found, here)
        if error:
            answer.show_error(error)
    if options.json:
        print(json.dumps(answer.as_json(found, error), indent=1))
    return bool(found and found.culprits)


def _put_back(found: Investigation) -> None:
    """So that the next search, or a replay, can use the same copy."""
    with suppress(JaxciError):
        found.history.check_out(found.history.bad)


def _parser(name: str, description: str) -> flags.Parser:
    parser = flags.Parser(name, description)
    about = "the record.json of a red run, or a folder that has one"
    parser.add_argument("record", type=Path, help=about)
    about = "what passes; default: this machine's last green run, or else an earlier day"
    parser.add_argument("--good", metavar="RECORD|COMMIT|DATE", help=about)
    parser.add_argument("--repeat", type=int, default=1, metavar="N", help="run each trial N times")
    parser.setting("--slurm", declared.SLURM, "run each trial as a Slurm job")
    parser.switch("--apply", "write the pin into pyproject.toml, if the run passes with it")
    parser.switch("--json", "print the answer as JSON, and all else to standard error")
    parser.switch("--fresh", "forget the trials of an earlier search, and start over")
    return parser
