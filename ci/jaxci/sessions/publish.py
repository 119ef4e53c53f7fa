"""The `publish` session."""

import os

import nox

from jaxci.publishing import release
from jaxci.reports import terminal, verdict
from jaxci.sessions import loading, report
from jaxci.sessions.loading import Place
from jaxci.settings import declared
from jaxci.settings.envfile import Assignment
from jaxci.system import console
from jaxci.system.journal import Journal
from jaxci.system.redaction import redact
from jaxci.system.runner import Runner

_FLAGS = {
    "index": (declared.PUBLISH_INDEX.name, "URL", "where to upload the wheels"),
    "registry": (declared.PUBLISH_REGISTRY.name, "PREFIX", "each image goes to PREFIX/NAME"),
    "date": (declared.BUILD_DATE.name, "DATE", "for the dated tags; default: the images' own"),
}


def publish(session: nox.Session, place: Place, description: str) -> bool:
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
    project, settings = loading.load(place, options.env, given)
    top = options.folder or settings[declared.ARTIFACTS_DIR]

    reached = verdict.reach(top, options.expect)
    terminal.show_legs(reached)
    plan = release.plan(reached, top, settings)
    release.show(plan)
    if plan.has_target:
        runner = Runner(Journal(dry_run=options.dry_run), settings.environ)
        release.carry_out(plan, project.home, settings, runner)
    else:
        console.say("Nothing was published, since neither --index nor --registry is given.")
    return True
