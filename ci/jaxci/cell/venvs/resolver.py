"""Resolutions and downloads, kept until an input changes, so that a rerun needs no network."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from jaxci.system import Cache, InstallError, NoSolutionError, Runner, files
from jaxci.system.redaction import without_logins
from . import direct_urls, download, pylock
from .indexes import is_page_of_links, listings
from .installed import InstalledPackage
from .installer import ANSWER, INDEX_HINT, Installer
from .request import Download, Pin, Request, local_path, name_in

Pins = dict[str, Pin]
_PINS = "pins.json"
# Raised when a pin gets a field that an older entry would silently lack.
_FORMAT = 3
_LINKS = re.compile(r"--find-links (.+)")
# uv's exit status when its answer is "no". It exits with 2 when it could not get one.
_NO_SOLUTION = 1


@dataclass
class Resolver:
    installer: Installer
    cache: Cache
    runner: Runner
    installed: Mapping[str, InstalledPackage] = field(default_factory=dict)
    """A request for jax or jaxlib gets these, and no other versions of them."""
    pinned: Sequence[str] = ()
    """Constraints on the project's packages and on those of its builds."""
    asked: int = 0
    """How often the cache had no answer."""

    def resolve(self, request: Request) -> Pins:
        """Everything to install, the request's own wheels included. A cold dry run gets nothing."""
        if self.pinned and (request.for_project or request.for_build):
            request = replace(request, constraints=[*request.constraints, *self.pinned])
        needs_jax = any(name_in(line) in ("jax", "jaxlib") for line in request.requirements)
        if self.installed and needs_jax and request.dependencies and not request.pins_jax:
            stubs = [str(package.pin) for package in self.installed.values()]
            request = replace(request, constraints=[*request.constraints, *stubs])
        entry = self.cache.entry("resolutions", self._key(request))
        stale = entry.is_whole() and any(map(self._has_changed, _read(entry.path)))
        # A stub's file is as new as its entry, which the key names.
        apart = {*(wheel.name for wheel, _ in request.wheels), *self.installed}

        def make(folder: Path) -> None:
            self.asked += 1
            limits = f", within {', '.join(request.constraints)}" if request.constraints else ""
            self.runner.journal.action(f"resolve {', '.join(request.requirements)}{limits}")
            with self.cache.scratch("resolve") as scratch:
                pins = self._keeping(request, scratch, refresh=self.cache.fresh or stale)
            pins = [pin if pin.name in apart else direct_urls.with_state(pin) for pin in pins]
            self.runner.write(folder / _PINS, msgspec.json.encode(pins).decode())

        if not entry.ensure(make, stale=stale) and self.runner.dry_run:
            return {}
        return {pin.name: pin for pin in _read(entry.path)}

    def _key(self, request: Request) -> object:
        interpreter = self.installer.interpreter
        links = [found[1] for line in request.requirements if (found := _LINKS.match(line))]
        return [
            without_logins(json.dumps(request.key(), sort_keys=True, default=str)),
            (interpreter.version, interpreter.free_threaded, interpreter.platform),
            (self.installer.indexes.fingerprint, listings([request.index, *links])),
            self.installer.as_of,
            _FORMAT,
        ]

    def _keeping(self, request: Request, scratch: Path, *, refresh: bool) -> list[Pin]:
        """First with the preferred versions as constraints, since uv may pass over a preference."""
        local = {wheel.name for wheel, _ in request.wheels}
        exact = [str(pin) for pin in request.preferred if not pin.direct and pin.name not in local]
        if exact:
            with suppress(NoSolutionError):
                strict = replace(request, constraints=[*request.constraints, *exact])
                return self._ask(strict, scratch, refresh=refresh)
        return self._ask(request, scratch, refresh=refresh)

    def _ask(self, request: Request, scratch: Path, *, refresh: bool) -> list[Pin]:
        if request.index and is_page_of_links(request.index):
            request = replace(request, is_flat=True)
        try:
            return self._compile(request, scratch, refresh=refresh)
        except NoSolutionError:
            if other := self._second_try(request):
                with suppress(InstallError):
                    return self._compile(other, scratch, refresh=refresh)
            raise

    def _second_try(self, request: Request) -> Request | None:
        if request.index:
            # Only asking tells whether a URL is an index, or a flat listing of wheels.
            return None if request.is_flat else replace(request, is_flat=True)
        # pip takes a release's files from all its indexes, and uv from the first that has any.
        if "UV_EXTRA_INDEX_URL" in self.installer.indexes.uv_env:
            return replace(request, default_index_first=True)
        return None

    def _compile(self, request: Request, scratch: Path, *, refresh: bool) -> list[Pin]:
        """Raises NoSolutionError when the index has no answer, and InstallError when it fails."""
        compiling = self.installer.compile(request, scratch, refresh=refresh)
        # uv prints its answer too, which `capture` keeps out of the log.
        finished = compiling.run(self.runner, capture=True)
        if finished.status == _NO_SOLUTION and not finished.has_filled_the_disk:
            raise NoSolutionError("uv could not meet the requirements", output=finished.tail)
        finished.check(InstallError, "resolving the requirements", INDEX_HINT)
        if self.runner.dry_run:
            return []
        packages = tomllib.loads((scratch / ANSWER).read_text("utf-8")).get("packages", [])
        return pylock.pins(packages, scratch, self.installer.interpreter)

    def _has_changed(self, pin: Pin) -> bool:
        if pin.state and pin.state != direct_urls.with_state(pin).state:
            return True
        return direct_urls.has_moved(pin, self.runner)

    def fetch(self, wanted: Download | None, what: str, *, index: str = "") -> tuple[Path, str]:
        """The file in the cache, and its SHA-256."""
        if wanted is None:
            raise NoSolutionError(f"the index has no {what}")
        source = local_path(wanted.url)
        state = files.signature(source) if source and source.is_file() else None
        entry = self.cache.entry("downloads", wanted.sha256 or [without_logins(wanted.url), state])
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
            return entry.path / wanted.filename, wanted.sha256
        [(path, sha256)] = entry.hashes().items()
        return path, sha256


def _read(folder: Path) -> list[Pin]:
    return msgspec.json.decode((folder / _PINS).read_bytes(), type=list[Pin])


def sha256_of(wanted: Download | None) -> str:
    """The hash of a file on an index. A folder of wheels gives none, but its files are at hand."""
    if wanted and not wanted.sha256 and (path := local_path(wanted.url)):
        return files.sha256(path) if path.is_file() else ""
    return wanted.sha256 if wanted else ""
