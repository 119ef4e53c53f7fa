"""The `publish` session."""

import os
from pathlib import Path

import nox

from jaxci.commands.publish import release
from jaxci.commands.report import terminal, verdict
from jaxci.config import declared, loader
from jaxci.config.settings.envfile import Assignment
from jaxci.system import Journal, Runner, console
from jaxci.system.redaction import redact
from . import report

_FLAGS = {
    "index": (declared.PUBLISH_INDEX.name, "URL", "where to upload the wheels"),
    "registry": (declared.PUBLISH_REGISTRY.name, "PREFIX", "each image goes to PREFIX/NAME"),
    "date": (declared.BUILD_DATE.name, "DATE", "for the dated tags; default: the images' own"),
}


def publish(session: nox.Session, folder: Path, description: str) -> bool:
    parser = report.parser_for_records(session.name, description)
    parser.epilog = "With neither an index nor a registry, it only shows what it would publish."
    for flag, (setting, metavar, help) in _FLAGS.items():
        parser.add_argument(f"--{flag}", metavar=metavar, help=f"{help} ({setting})")
    parser.switch("--dry-run", "make every check and print the commands, and publish nothing")
    options = parser.parse_args(session.posargs)
    given = {
        setting: Assignment(value, f"--{flag}")
        for flag, (setting, _, _) in _FLAGS.items()
        if (value := getattr(options, flag)) is not None
    }
    # Also where the URL is malformed, and so is about to be quoted in an error.
    for url in filter(None, (options.index, os.environ.get(declared.PUBLISH_INDEX.name))):
        redact.add(url.rpartition("@")[0].split("://")[-1].split(":", 1)[-1])
    project, settings = loader.load(folder, options.env, given)
    top = options.folder or settings[declared.ARTIFACTS_DIR]

    reached = verdict.of_records(top, options.expect)
    terminal.show_legs(reached)
    plan = release.plan(reached, top, settings)
    release.show(plan)
    if plan.has_target:
        runner = Runner(Journal(dry_run=options.dry_run), settings.environ)
        release.publish(plan, project.home, settings, runner)
    else:
        console.say("Nothing was published, since neither --index nor --registry is given.")
    return True
