"""The sessions that run a cell: `test`, and `JOB-PY-BACKEND`."""

from dataclasses import replace
from pathlib import Path

import nox

from jaxci.cell import runs
from jaxci.cell.spec import CellSpec
from jaxci.executors import dispatch
from jaxci.system import console
from . import flags


def run(session: nox.Session, folder: Path, description: str, job: str, backend: str) -> bool:
    """Returns whether the cell passed. `backend` is empty for `test` and `run`."""
    config = session._runner.global_config
    spec = CellSpec(
        job=job,
        python=flags.python(session),
        backend=backend,
        project=folder,
        env=flags.environment(session),
        dry_run="--dry-run" in session.posargs,
        install_only=bool(config.install_only),
        verbose=bool(config.verbose),
    )
    is_alone = len(config.sessions or ()) == 1
    if config.stop_on_first_error and is_alone and job not in ("build", "run"):
        console.warn("that -x is Nox's, for several sessions. Pytest's flags go after `--`.")
    parser = flags.for_cell(session.name, description)
    try:
        options, args = flags.parse_for_cell(parser, session.posargs)
        if job == "run":
            command = options.command
            args += command[1:] if command[:1] == ["--"] else command
        if args and job == "build":
            parser.error(f"unrecognized arguments: {' '.join(args)}")
    except runs.CANNOT_START as error:
        return dispatch.refuse(spec, error).outcome == "passed"
    spec = replace(
        spec, args=args, env_files=options.env, fresh=options.fresh, dry_run=options.dry_run
    )
    return dispatch.run_cell(spec.with_settings(parser.given(options))).outcome == "passed"
