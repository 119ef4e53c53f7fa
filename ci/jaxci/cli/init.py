"""The `init` session."""

from pathlib import Path

import nox

from jaxci.commands.init import plan as planning, workflow
from jaxci.commands.report import text
from jaxci.config import loader
from jaxci.system import Journal, Runner, console
from . import flags


def init(session: nox.Session, folder: Path, description: str) -> bool:
    parser = flags.Parser(session.name, description)
    about = "where jaxci is on GitHub; default: where this one was installed from"
    parser.add_argument("--jaxci", metavar="OWNER/REPOSITORY@REF", default="", help=about)
    parser.switch("--dry-run", "print what would be written, and change nothing")
    options = parser.parse_args(session.posargs)
    if options.jaxci and not workflow.SPELLING.fullmatch(options.jaxci):
        parser.error(f"--jaxci takes OWNER/REPOSITORY@REF, not {options.jaxci!r}")
    project, settings = loader.load(folder, options.env)
    plan = planning.make(project, options.jaxci, Runner(Journal(), settings.environ))
    for topic, choice in plan.choices.items():
        console.say(f"  {topic:<20}{console.as_typed(choice)}")
    for path, content in plan.additions.items():
        if options.dry_run:
            verb = "would add to" if path.exists() else "would write"
            console.say(f"{verb} {console.short_path(path)}\n{content.decode()}")
            continue
        verb = "added to" if path.exists() else "wrote"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(content)
        console.say(f"{verb} {console.short_path(path)}")
    if not plan.additions:
        console.say("there is nothing to add")
    if plan.warning:
        console.warn(plan.warning)
    if plan.left:
        console.say("not carried over:")
    for line in plan.left:
        console.say(f"  {text.first_line(line)}")
    return True
