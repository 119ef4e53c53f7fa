"""Resolutions and downloads, kept until an input changes, so that a rerun needs no network."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from jaxci.system import files
from jaxci.system.cache import Cache
from jaxci.system.errors import NoSolutionError
from jaxci.system.redaction import redact
from jaxci.system.runner import Runner
from jaxci.venvs import download
from jaxci.venvs.installed import InstalledPackage
from jaxci.venvs.installer import Installer
from jaxci.venvs.preferences import Preferences
from jaxci.venvs.request import Download, Pin, Request

Pins = dict[str, Pin]
_PINS = "pins.json"
_NEEDS_JAX = re.compile(r"jax(lib)?(?![\w.-])")


@dataclass
class Resolver:
    installer: Installer
    cache: Cache
    runner: Runner
    preferences: Preferences = field(default_factory=Preferences)
    build_packages: dict[str, str] = field(default_factory=dict)
    """Receives the versions that builds get from an index."""
    installed: Mapping[str, InstalledPackage] = field(default_factory=dict)
    """A request for jax or jaxlib gets these, and no other versions of them."""
    asked: int = 0
    """How often the cache had no answer."""
    _only_shown: set[Path] = field(default_factory=set)

    def resolve(self, request: Request) -> Pins:
        """Everything to install, the request's own wheels included. A cold dry run gets nothing."""
        if (
            self.installed
            and request.dependencies
            and any(map(_NEEDS_JAX.match, request.requirements))
        ):
            stubs = [str(package.pin) for package in self.installed.values()]
            request = replace(request, constraints=[*request.constraints, *stubs])
        pins = self.preferences.within(request, self._resolve)
        if request.for_build:
            self.build_packages |= {n: p.version for n, p in pins.items() if not p.direct}
        return pins

    def _resolve(self, request: Request) -> Pins:
        interpreter = self.installer.interpreter
        key = [
            redact(repr(request.key())),
            (interpreter.version, interpreter.free_threaded, interpreter.platform),
            (self.installer.name, self.installer.indexes.fingerprint),
        ]
        entry = self.cache.entry("resolutions", key)

        def make(folder: Path) -> None:
            self.asked += 1
            limits = f", within {', '.join(request.constraints)}" if request.constraints else ""
            self.runner.journal.action(f"resolve {', '.join(request.requirements)}{limits}")
            with self.cache.scratch("resolve") as scratch:
                pins = self.installer.resolve(request, scratch, refresh=self.cache.fresh)
            self.runner.write(folder / _PINS, msgspec.json.encode(pins).decode())

        if entry.path in self._only_shown or (not entry.ensure(make) and self.runner.dry_run):
            self._only_shown.add(entry.path)
            return {}
        pins = msgspec.json.decode((entry.path / _PINS).read_bytes(), type=list[Pin])
        return {pin.name: pin for pin in pins}

    def fetch(self, wanted: Download | None, what: str, *, index: str = "") -> tuple[Path, str]:
        """The file in the cache, and its SHA-256."""
        if wanted is None:
            raise NoSolutionError(f"the index has no {what}")
        entry = self.cache.entry("downloads", wanted.sha256 or redact(wanted.url))
        indexes = self.installer.indexes

        def make(folder: Path) -> None:
            self.asked += 1
            download.fetch(
                wanted,
                folder,
                environ={**self.runner.environ, **indexes.uv_env},
                index_urls=(index, *indexes.urls),
                journal=self.runner.journal,
            )

        if not entry.ensure(make) and self.runner.dry_run:
            return entry.path / download.filename(wanted), wanted.sha256
        [(path, sha256)] = entry.hashes().items()
        return path, sha256


def sha256_of(wanted: Download | None) -> str:
    """A folder of wheels publishes no hashes, but its files are at hand."""
    if wanted and not wanted.sha256 and wanted.url.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        path = Path(unquote(urlsplit(wanted.url).path))
        return files.sha256(path) if path.is_file() else ""
    return wanted.sha256 if wanted else ""
