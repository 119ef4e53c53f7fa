"""Bumps a manifest's pins and writes its patch files, once all of them are known to apply."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.cell.sources import patch_stack, repositories
from jaxci.cell.sources.manifest import FILE, Manifest
from jaxci.cell.sources.yamltext import Document, Place
from jaxci.config.settings.urlref import UrlRef
from jaxci.system import Cache, Runner, SourceError, files
from . import patch_files


@dataclass
class Update:
    """What is to be written. Until `write`, only the cache has changed."""

    manifest: Manifest
    commits: dict[str, str] = field(default_factory=dict)
    values: dict[Place, str] = field(default_factory=dict)
    patches: dict[Path, bytes] = field(default_factory=dict)
    """By their paths from the manifest's folder."""

    def changes(self, output: Path) -> dict[Path, bytes]:
        """The files that differ. The manifest is last, so it never names one that is not there."""
        folder, wanted = self.manifest.path.parent, dict(self.patches)
        for path in self.manifest.patch_files if output.parent != folder else ():
            if path.is_file():
                wanted.setdefault(path.relative_to(folder), path.read_bytes())
        found = {output.parent / path: content for path, content in wanted.items()}
        text = Document(self.manifest.text, self.manifest.path).edited(self.values)
        found[output] = _saved_like(self.manifest.path.read_bytes(), text)
        return {p: new for p, new in found.items() if not p.is_file() or p.read_bytes() != new}


def plan(
    manifest: Manifest, names: Sequence[str], cache: Cache, runner: Runner, *, bump: bool
) -> Update:
    update = Update(manifest)
    for name in names:
        package = manifest.packages[name]
        if bump:
            _bump(name, update, cache, runner)
        if package.patches:
            pin = update.commits.get(name) or repositories.resolve(package.pin, cache, runner)
            update.commits[name] = pin
            with runner.journal.step(f"patch {name}") as step:
                stack = _generate(name, update, cache, runner)
                result = patch_stack.patched(name, UrlRef(package.url, pin), stack, cache, runner)
                step.detail = f"{pin[:12]} + {patch_stack.counted(stack)} = {result.commit[:12]}"
    return update


def write(changes: dict[Path, bytes]) -> None:
    for path, content in changes.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path) as partial:
            partial.write_bytes(content)
            if path.exists():
                shutil.copymode(path, partial)


def _bump(name: str, update: Update, cache: Cache, runner: Runner) -> None:
    package = update.manifest.packages[name]
    old = package.latest_verified_commit
    if old and not package.tracking_ref:
        runner.journal.note(f"{name} has no tracking_ref, so its pin stays")
        return
    with runner.journal.step(f"bump {name}") as step:
        new = repositories.resolve(UrlRef(package.url, package.tracking_ref), cache, runner)
        update.commits[name] = update.values[name, "latest_verified_commit"] = new
        step.detail = f"{new[:12]}, " + (
            "as before" if new == old else f"was {old[:12] or 'unset'}"
        )


def _generate(name: str, update: Update, cache: Cache, runner: Runner) -> list[patch_stack.Patch]:
    manifest, stack = update.manifest, []
    package, folder = manifest.packages[name], manifest.path.parent
    with patch_files.generator(name, package, update.commits[name], cache, runner) as generator:
        for key in package.patches:
            path = manifest.patch_file(name, key)
            content = None if key.startswith(FILE) else generator.patch(key)
            if content:
                if not path or path.relative_to(folder) in update.patches:
                    path = _free_path(
                        update, folder / "patches" / name / patch_files.file_name(key)
                    )
                    update.values[name, "patches", key] = f"{FILE}{path.relative_to(folder)}"
                update.patches[path.relative_to(folder)] = content
                stack.append(patch_stack.Patch(key, path, content))
            elif path and (path.is_file() or key.startswith(FILE)):
                stack.append(patch_stack.read(key, path, name))
            else:
                raise SourceError(
                    f"the patch {key} has nothing that {name} lacks at its pin",
                    hint="Take it out of the manifest.",
                )
    return stack


def _free_path(update: Update, wanted: Path) -> Path:
    """The branches `a/b` and `a-b` would have one name."""
    folder = update.manifest.path.parent
    taken = {*update.manifest.patch_files, *(folder / path for path in update.patches)}
    numbered = (wanted.with_stem(f"{wanted.stem}-{n}") for n in range(2, len(taken) + 2))
    return next(path for path in (wanted, *numbered) if path not in taken)


def _saved_like(original: bytes, text: str) -> bytes:
    """With the line ends and the encoding that its editor gave it."""
    encoding = json.detect_encoding(original)
    ending = "\r\n" if "\r\n" in original.decode(encoding) else "\n"
    return text.replace("\n", ending).encode(encoding)
