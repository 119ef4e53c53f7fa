"""A package's source: its override or else its pin in the manifest, with its patches applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jaxci.config import Settings, declared
from jaxci.config.settings import values
from jaxci.config.settings.urlref import UrlRef, package_key, without_login
from jaxci.results.record import SourceRecord
from jaxci.system import Cache, Runner, SettingsError, SourceError, console, did_you_mean
from . import manifest, patch_stack, repositories
from .manifest import ManifestEntry

PINNED = "pinned"
"""The kind of a record's source that came from here. Its `url` and `commit`, given as an override
with the same manifest, bring back its `digest`, which is the commit after the patches."""
_UPSTREAM = {
    "jax": "https://github.com/jax-ml/jax.git",
    "maxtext": "https://github.com/AI-Hypercomputer/maxtext.git",
    "t5x": "https://github.com/google-research/t5x.git",
    "airio": "https://github.com/google/airio.git",
    "jestimator": "https://github.com/google-research/jestimator.git",
    "paxml": "https://github.com/google/paxml.git",
    "praxis": "https://github.com/google/praxis.git",
}
_SUFFIX = "_SRC_REF"


@dataclass(frozen=True)
class Override:
    wanted: UrlRef
    variable: str


@dataclass(frozen=True)
class Source:
    folder: Path
    """In the cache, and not to be written to. In a dry run, it may not exist."""
    record: SourceRecord


class PinnedSources:
    """Reads the manifest and the overrides, and refuses a name that is no package."""

    def __init__(
        self,
        settings: Settings,
        defaults: Mapping[str, UrlRef] | None = None,
        patches: Mapping[str, Sequence[patch_stack.Patch]] | None = None,
    ) -> None:
        """Loads them. `defaults` and `patches` are for packages that the manifest does not have."""
        self._unlisted_patches = patches or {}
        path = settings[declared.MANIFEST]
        self.manifest = manifest.read(path) if path else None
        self.listed = dict(self.manifest.packages) if self.manifest else {}
        upstream = {**_UPSTREAM, "xla": settings[declared.XLA_URL]}
        unlisted = {name: UrlRef(url) for name, url in upstream.items()} | dict(defaults or {})
        self._known = {
            name: ManifestEntry(url=u.url, tracking_ref=u.ref) for name, u in unlisted.items()
        }
        self._known |= self.listed
        self._names = {package_key(name): name for name in self._known}
        self._refuse_lookalikes(settings)
        self.overrides = {
            self.name(key, settings.describe(declared.SOURCE_OVERRIDES)): override
            for key, override in overrides(settings).items()
        }

    def name(self, spelt: str, asker: str = "the command line") -> str:
        """The manifest's spelling of a package that has a repository."""
        name = self._names.get(package_key(spelt))
        if not name:
            lacks = f"{self.manifest.path} lacks" if self.manifest else "is no known package"
            raise SettingsError(
                f"{asker} names {spelt}, which {lacks}",
                hint=did_you_mean(package_key(spelt), self._known)
                or f"Add it to the manifest (JAXCI_MANIFEST). There are {', '.join(self._known)}.",
            )
        if not self._known[name].is_repository:
            raise SettingsError(f"{asker} names {spelt}, which is pinned by version, not by commit")
        return name

    @property
    def chosen(self) -> list[str]:
        """The packages that the manifest has cloned, and those that are overridden."""
        cloned = [name for name, package in self.listed.items() if package.mode == "git-clone"]
        return list(dict.fromkeys([*cloned, *self.overrides]))

    def mode(self, name: str) -> str:
        return self._known[name].mode

    def is_listed(self, name: str) -> bool:
        return self._names[name] in self.listed

    def override(self, name: str) -> Override | None:
        return self.overrides.get(self._names[package_key(name)])

    def wanted(self, name: str) -> UrlRef:
        pin = self._known[self.name(name)].pin
        override = self.override(name)
        return UrlRef(override.wanted.url or pin.url, override.wanted.ref) if override else pin

    def obtain(self, name: str, cache: Cache, runner: Runner, *, history: bool = False) -> Source:
        """Fetches and patches a package. Without `history`, it may get its last commit only."""
        name = self.name(name)
        with runner.journal.step(f"get {name}") as step:
            patches = self.patches(name)
            wanted = self.wanted(name)
            found = repositories.check_out(wanted, cache, runner, history=history, patches=patches)
            step.cached, step.detail = found.cached, found.in_words()
            if override := self.override(name):
                step.detail += f", from {override.variable}"
        url = without_login(wanted.url)
        return Source(found.folder, SourceRecord(name, PINNED, found.commit, found.base, url=url))

    def patches(self, name: str) -> Sequence[patch_stack.Patch]:
        if not self.manifest or name not in self.listed:
            return self._unlisted_patches.get(name, [])
        patches = []
        for key in self.listed[name].patches:
            if not (path := self.manifest.patch_file(name, key)):
                raise SourceError(
                    f"the patch {key} of {name} has no file in "
                    + console.short_path(self.manifest.path),
                    hint="`nox -s sources -- --generate` writes the patch files.",
                )
            patches.append(patch_stack.read(key, path, name))
        return patches

    def _refuse_lookalikes(self, settings: Settings) -> None:
        """`PAX_SRC_REF` would be passed over, and the run be green for the wrong commit."""
        for variable, value in settings.environ.items():
            if not value or not variable.endswith(_SUFFIX) or variable in declared.SETTINGS:
                continue
            key = package_key(variable.removeprefix("JAXCI_").removesuffix(_SUFFIX))
            if near := did_you_mean(key, self._names).removeprefix("Did you mean ")[:-1]:
                own = declared.SRC_REFS.get(near)
                spelt = own.name if own else f"SOURCE_OVERRIDES={near}=URL#REF"
                raise SettingsError(f"{variable} is not a setting", hint=f"Did you mean {spelt}?")


def overrides(settings: Settings) -> dict[str, Override]:
    """The source overrides, by package. A path is relative to where it was written."""

    def override(wanted: UrlRef, variable: str) -> Override:
        is_typed = settings.values[variable].origin == values.ENVIRONMENT
        folder = Path.cwd() if is_typed else settings[declared.PROJECT_DIR]
        return Override(wanted.anchored(folder), variable)

    general = declared.SOURCE_OVERRIDES
    found = {key: override(wanted, general.name) for key, wanted in settings[general].items()}
    for key, own in declared.SRC_REFS.items():
        if wanted := settings[own]:
            found[key] = override(wanted, own.name)
    return found
