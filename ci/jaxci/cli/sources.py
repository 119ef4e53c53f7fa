"""The `sources` session."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import nox

from jaxci.cell.context import Context
from jaxci.cell.sources.packages import PinnedSources
from jaxci.commands.sources import checkouts, manifest_update
from jaxci.config import declared, loader
from jaxci.config.settings.envfile import Assignment
from jaxci.config.settings.urlref import without_login
from jaxci.system import Journal, SettingsError, console
from . import flags

Answer = dict[str, dict[str, str]]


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
        answer = (_update if updates else _fetch)(packages, names, options, context)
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


def _fetch(
    packages: PinnedSources, names: Sequence[str], options: argparse.Namespace, context: Context
) -> Answer:
    cache, runner = context.cache, context.runner
    names = names or packages.chosen
    if not names:
        runner.journal.note("nothing is pinned or overridden. JAXCI_MANIFEST names a manifest")
    for name in names if options.into else ():
        checkouts.require_free(options.into / name, runner)
    found = {name: packages.obtain(name, cache, runner) for name in names}
    answer = {}
    for name, source in found.items():
        folder, record = options.into / name if options.into else source.folder, source.record
        if options.into:
            checkouts.export(source, folder, runner)
        console.say(f"{name:<{max(map(len, names))}}  {console.short_path(folder)}")
        answer[name] = {"url": record.url, "commit": record.commit}
        answer[name] |= {"patched": record.digest, "folder": str(folder)}
    return answer


def _update(
    packages: PinnedSources, names: Sequence[str], options: argparse.Namespace, context: Context
) -> Answer:
    cache, runner = context.cache, context.runner
    manifest = packages.manifest
    if not manifest:
        hint = "Name one with --manifest or JAXCI_MANIFEST."
        raise SettingsError("there is no manifest to update", hint=hint)
    if unlisted := [name for name in names if name not in packages.listed]:
        raise SettingsError(f"{manifest.path} lacks {unlisted[0]}", hint="Add it there first.")
    names = names or [name for name, package in packages.listed.items() if package.is_repository]
    for name in (name for name in names if name in packages.overrides):
        runner.journal.note(f"the override of {name} is not written to the manifest")
    update = manifest_update.plan(manifest, names, cache, runner, bump=options.bump)
    changes = update.changes(options.output_manifest or manifest.path)
    if not options.dry_run:
        manifest_update.write(changes)
    for path in changes:
        console.say(f"{'Would write' if options.dry_run else 'Wrote'} {console.short_path(path)}")
    if not changes:
        console.say("Everything is up to date")
    urls = {name: without_login(packages.listed[name].url) for name in update.commits}
    return {name: {"url": urls[name], "commit": found} for name, found in update.commits.items()}
