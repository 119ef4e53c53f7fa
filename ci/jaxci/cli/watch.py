"""The `watch` session."""

from pathlib import Path

import nox

from jaxci.cell.spec import CellSpec
from jaxci.commands import watch as watching
from jaxci.config import declared
from jaxci.config.settings.envfile import Assignment
from . import flags


def watch(session: nox.Session, folder: Path, description: str) -> bool:
    parser = flags.for_cell(session.name, description)
    options, args = flags.parse_for_cell(parser, session.posargs)
    spec = CellSpec(
        python=flags.python(session),
        project=folder,
        args=args,
        env_files=options.env,
        env=flags.environment(session),
        dry_run=options.dry_run,
        fresh=options.fresh,
        verbose=bool(session._runner.global_config.verbose),
    )
    given = {**parser.given(options), declared.CHANGED.name: Assignment("1", "watch")}
    watching.run(spec.with_settings(given))
    return True
