"""The `sources` session."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

import nox

from jaxci.cell.context import Context
from jaxci.cell.sources.packages import PinnedSources
from jaxci.commands.sources import checkouts, manifest_update
from jaxci.config import declared, loader
from jaxci.config.settings.envfile import Assignment
from jaxci.system import Journal
from . import flags


def sources(session: nox.Session, folder: Path, description: str) -> bool:
    options = _parse(session, description)
    given = {}
    if options.manifest:
        given[declared.MANIFEST.name] = Assignment(str(options.manifest), "--manifest")
    _, settings = loader.load(folder, options.env, given)
    packages = PinnedSources(settings)
    names = list(dict.fromkeys(map(packages.name, options.packages)))
    updates = options.bump or options.generate
    # What an update would change is known only once it has been tried, in the cache.
    journal = Journal(dry_run=options.dry_run and not updates)
    verbose = bool(session._runner.global_config.verbose)
    with (
        redirect_stdout(sys.stderr if options.json else sys.stdout),
        Context.open(settings, journal, fresh=options.fresh, verbose=verbose) as context,
        context.cleaning_cache(),
    ):
        if updates:
            update = manifest_update.plan(packages, names, context, bump=options.bump)
            update.write(options.output_manifest or update.manifest.path, dry_run=options.dry_run)
            answer = update.as_json()
        else:
            answer = checkouts.fetch(packages, names, options.into, context)
    if options.json:
        print(json.dumps(answer, indent=1))
    return True


def _parse(session: nox.Session, description: str) -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = flags.Parser(session.name, description)
    add = parser.add_argument
    add("packages", nargs="*", metavar="PACKAGE", help="default: all in the manifest")
    add("--manifest", type=path, metavar="FILE", help="in place of JAXCI_MANIFEST")
    add("--into", type=path, metavar="DIR", help="check each one out as DIR/PACKAGE")
    parser.switch("--bump", "move each pin to its tracking_ref, and generate the patch files")
    parser.switch("--generate", "generate the patch files from their refs, and keep the pins")
    add("--output-manifest", type=path, metavar="FILE", help="write the update there, not in place")
    parser.switch("--json", 'print {"PACKAGE": {"url": ..., "commit": ..., ...}, ...}')
    parser.switch("--dry-run", "say what would be done, and change none of your files")
    parser.switch("--fresh", "check out and patch again, whatever is cached")
    options = parser.parse_intermixed_args(session.posargs)
    updates = options.bump or options.generate
    if options.output_manifest and not updates:
        parser.error("--output-manifest goes with --bump or --generate")
    if options.into and updates:
        parser.error("--into is for a run of its own, after --bump or --generate")
    return options
