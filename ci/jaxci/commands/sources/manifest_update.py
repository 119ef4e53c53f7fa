"""Bumps a manifest's pins and writes its patch files, once all of them are known to apply."""

import itertools
import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.cell.sources import patch_stack, repositories
from jaxci.cell.sources.clone import Clone
from jaxci.cell.sources.manifest import FILE, Manifest
from jaxci.cell.sources.packages import PinnedSources
from jaxci.cell.sources.patch_stack import Patch
from jaxci.cell.sources.yamltext import Document, Place
from jaxci.config.settings.urlref import UrlRef, without_login
from jaxci.system import SettingsError, SourceError, console, files
from .patch_files import PatchMaker, file_name


@dataclass
class Update:
    """What is to be written. Until `write`, only the cache has changed."""

    manifest: Manifest
    commits: dict[str, str] = field(default_factory=dict)
    values: dict[Place, str] = field(default_factory=dict)
    patches: dict[Path, bytes] = field(default_factory=dict)
    """By their paths beside the manifest as it was read."""

    def changes(self, output: Path) -> dict[Path, bytes]:
        """The files that differ. The manifest is last, so it never names one that is not there."""
        folder, patches = self.manifest.path.parent, dict(self.patches)
        if output.parent != folder:
            for path in filter(Path.is_file, self.manifest.patch_files):
                patches.setdefault(path, path.read_bytes())
        found = {output.parent / path.relative_to(folder): new for path, new in patches.items()}
        text = Document(self.manifest.text, self.manifest.path).edited(self.values)
        found[output] = _saved_like(self.manifest.path.read_bytes(), text)
        return {p: new for p, new in found.items() if not p.is_file() or p.read_bytes() != new}

    def write(self, output: Path, *, dry_run: bool = False) -> None:
        changes = self.changes(output)
        for path, content in changes.items():
            if not dry_run:
                _replace(path, content)
            console.say(f"{'Would write' if dry_run else 'Wrote'} {console.short_path(path)}")
        if not changes:
            console.say("Everything is up to date")

    def as_json(self) -> dict[str, dict[str, str]]:
        return {
            name: {"url": without_login(self.manifest.packages[name].url), "commit": commit}
            for name, commit in self.commits.items()
        }

    def add_patch(self, name: str, key: str, content: bytes) -> Patch:
        """A key that has a file keeps it. The branches `a/b` and `a-b` would get one name."""
        folder, path = self.manifest.path.parent, self.manifest.patch_file(name, key)
        if not path or path in self.patches:
            path = plain = folder / "patches" / name / file_name(key)
            numbers = itertools.count(2)
            while path in self.patches or path in self.manifest.patch_files:
                path = plain.with_stem(f"{plain.stem}-{next(numbers)}")
            self.values[name, "patches", key] = f"{FILE}{path.relative_to(folder)}"
        self.patches[path] = content
        return Patch(name, key, path, content)


def plan(packages: PinnedSources, names: Sequence[str], context: Context, *, bump: bool) -> Update:
    manifest = packages.manifest
    if not manifest:
        hint = "Name one with --manifest or JAXCI_MANIFEST."
        raise SettingsError("there is no manifest to update", hint=hint)
    names = names or [name for name, package in packages.listed.items() if package.is_repository]
    for name in names:
        if name not in packages.listed:
            raise SettingsError(f"{manifest.path} lacks {name}", hint="Add it there first.")
        if name in packages.overrides:
            context.journal.note(f"the override of {name} is not written to the manifest")
    update = Update(manifest)
    for name in names:
        if bump:
            _bump(name, update, context)
        if manifest.packages[name].patches:
            _generate(name, update, context)
    return update


def _bump(name: str, update: Update, context: Context) -> None:
    package = update.manifest.packages[name]
    old = package.latest_verified_commit
    if old and not package.tracking_ref:
        context.journal.note(f"{name} has no tracking_ref, so its pin stays")
        return
    with context.journal.step(f"bump {name}") as step:
        new = repositories.resolve(package.tracked, context.cache, context.runner)
        update.commits[name] = update.values[name, "latest_verified_commit"] = new
        change = "as before" if new == old else f"was {old[:12] or 'unset'}"
        step.detail = f"{new[:12]}, {change}"


def _generate(name: str, update: Update, context: Context) -> None:
    """Makes the package's patch files, and tries them on its pin."""
    cache, runner = context.cache, context.runner
    package = update.manifest.packages[name]
    pin = update.commits.get(name) or repositories.resolve(package.pin, cache, runner)
    update.commits[name] = pin
    with context.journal.step(f"patch {name}") as step, cache.scratch("patches") as scratch:
        tracked = repositories.resolve(package.tracked, cache, runner)
        maker = PatchMaker(name, package, pin, tracked, Clone(scratch / name, runner))
        with repositories.mirror(package.url, cache, runner, tracked, pin) as source:
            maker.clone.clone_from(source.folder)
        stack = [_patch(key, maker, update) for key in package.patches]
        found = repositories.check_out(UrlRef(package.url, pin), cache, runner, patches=stack)
        step.detail = found.in_words()


def _patch(key: str, maker: PatchMaker, update: Update) -> Patch:
    path = update.manifest.patch_file(maker.name, key)
    is_written_by_hand = key.startswith(FILE)
    if not is_written_by_hand and (content := maker.patch(key)):
        return update.add_patch(maker.name, key, content)
    if path and (is_written_by_hand or path.is_file()):
        return patch_stack.read(key, path, maker.name)
    raise SourceError(
        f"the patch {key} has nothing that {maker.name} lacks at its pin",
        hint="Take it out of the manifest.",
    )


def _replace(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as partial:
        partial.write_bytes(content)
        if path.exists():
            shutil.copymode(path, partial)


def _saved_like(original: bytes, text: str) -> bytes:
    """With the line ends and the encoding that its editor gave it."""
    encoding = json.detect_encoding(original)
    ending = "\r\n" if "\r\n" in original.decode(encoding) else "\n"
    return text.replace("\n", ending).encode(encoding)
