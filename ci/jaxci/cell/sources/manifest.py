"""The manifest: JAX-Toolbox's YAML, from a package's name to its repository, pin and patches."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from jaxci.config.settings import urlref
from jaxci.config.settings.urlref import UrlRef
from jaxci.system import ProjectError, SourceError, files, tables
from . import yamltext

FILE = "file://"
_HINT = "docs/releases.md has the format."


class ManifestEntry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    mode: Literal["git-clone", "pip-vcs", "pip-constraint"] = "git-clone"
    url: str = ""
    tracking_ref: str = ""
    latest_verified_commit: str = ""
    mirror_url: str = ""
    extra_dir: str = ""
    patches: dict[str, str | None] = msgspec.field(default_factory=dict)
    """From a ref to its file, in the order that they are applied in."""
    version: str = ""

    @property
    def is_repository(self) -> bool:
        return self.mode != "pip-constraint"

    @property
    def tracked(self) -> UrlRef:
        return UrlRef(self.url, self.tracking_ref)

    @property
    def pin(self) -> UrlRef:
        return UrlRef(self.url, self.latest_verified_commit or self.tracking_ref)


@dataclass(frozen=True)
class Manifest:
    path: Path
    text: str
    packages: Mapping[str, ManifestEntry]

    @property
    def patch_files(self) -> list[Path]:
        keys = [(name, key) for name, package in self.packages.items() for key in package.patches]
        return [path for name, key in keys if (path := self.patch_file(name, key))]

    def patch_file(self, name: str, key: str) -> Path | None:
        """The path of a patch's file, or None before that has been generated."""
        uri = self.packages[name].patches[key] or (key if key.startswith(FILE) else "")
        if not uri:
            return None
        path = (self.path.parent / uri.removeprefix(FILE)).resolve()
        if not path.is_relative_to(self.path.parent):
            raise SourceError(
                f"{self.path}: the patch {key} of {name} is {path}, outside the manifest's folder",
                hint=f"Keep it beside the manifest, as {FILE}patches/{name}/NAME.patch.",
            )
        return path


def read(path: Path) -> Manifest:
    text = files.read_text(path, SourceError)
    document = yamltext.Document(text, path)
    if not isinstance(document.value, dict):
        raise SourceError(f"{path} is not a mapping from names to packages", hint=_HINT)
    packages: dict[str, ManifestEntry] = {}
    for name, fields in document.value.items():
        where = f"{path}:{document.line_of(name)}: {name}"
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII):
            raise SourceError(f"{where} cannot be the name of a package", hint=_HINT)
        if urlref.package_key(name) in map(urlref.package_key, packages):
            raise SourceError(f"{where} is there already, in another spelling")
        packages[name] = _package(fields, where, path.parent)
    return Manifest(path, text, packages)


def _package(fields: object, where: str, folder: Path) -> ManifestEntry:
    if not isinstance(fields, dict):
        raise SourceError(f"{where} must have keys such as url and tracking_ref", hint=_HINT)
    try:
        given = {key: value for key, value in fields.items() if value is not None}
        package = tables.convert(given, ManifestEntry, where)
    except ProjectError as error:
        message = error.message.replace("`table`", "`mapping`")
        raise SourceError(message, hint=error.hint or _HINT) from None
    needed = "url" if package.is_repository else "version"
    if not getattr(package, needed):
        raise SourceError(f"{where} has no {needed}, which {package.mode} needs", hint=_HINT)
    refs = [ref for ref in (package.tracking_ref, package.latest_verified_commit) if ref]
    refs += [key for key in package.patches if not key.startswith(FILE)]
    for ref in refs:
        if not urlref.is_ref(ref):
            raise SourceError(f"{where}: {ref!r} is not a branch, tag or commit", hint=_HINT)
    urls = {key: getattr(package, key) for key in ("url", "mirror_url", "extra_dir")}
    for key, url in urls.items():
        if url and (not urlref.is_url(url) or "#" in url):
            hint = "A ref goes in tracking_ref or latest_verified_commit."
            raise SourceError(f"{where}: {key} cannot be {url!r}", hint=hint)
    anchored = {key: UrlRef(url).anchored(folder).url for key, url in urls.items()}
    return msgspec.structs.replace(package, **anchored)
