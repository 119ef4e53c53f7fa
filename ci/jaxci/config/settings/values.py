"""Puts the layers together: default < `[tool.jaxci]` < env files < environment < flags."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import platformdirs

from jaxci.system import SettingsError, did_you_mean
from jaxci.system.redaction import MASK, redact
from . import declared, envfile, ignored, kinds
from .declared import ALIASES, SETTINGS, Setting
from .envfile import Assignment

T = TypeVar("T")

DEFAULT = "default"
ENVIRONMENT = "environment"


@dataclass(frozen=True)
class Settings:
    """The value of every setting, with where it was set. Index it with one from `declared`."""

    values: Mapping[str, Assignment]
    """Every declared setting."""
    exported: Mapping[str, Assignment]
    """The other variables that env files set."""
    environ: Mapping[str, str]
    """What child processes inherit."""
    warnings: Sequence[str] = ()

    def __getitem__(self, setting: Setting[T]) -> T:
        return setting.kind.parse(self.values[setting.name].value)

    @property
    def outputs(self) -> list[Path]:
        """The folders that jaxci writes to, which are never source."""
        return [self[s] for s in (declared.OUTPUT_DIR, declared.ARTIFACTS_DIR, declared.CACHE_DIR)]

    def is_set(self, setting: Setting[T]) -> bool:
        return self.values[setting.name].origin != DEFAULT

    def with_value(self, setting: Setting[T], value: str, origin: str = "") -> "Settings":
        """A copy with one setting changed. Without an `origin`, it keeps the one that it had."""
        changed = Assignment(value, origin or self.values[setting.name].origin)
        return replace(self, values={**self.values, setting.name: changed})

    def origins(self) -> dict[str, str]:
        """Where each variable that is not at its default was set."""
        found = {**self.values, **self.exported}
        return {name: found[name].origin for name in found if found[name].origin != DEFAULT}

    def with_origins(self, known: Mapping[str, str]) -> "Settings":
        """A copy with these origins. In a container, every value comes from the environment."""
        exported = {
            name: Assignment(self.environ[name], origin)
            for name, origin in known.items()
            if name in self.environ and name not in self.values
        }
        values = {
            name: replace(found, origin=known[name])
            for name, found in self.values.items()
            if name in known and found.origin != DEFAULT
        }
        return replace(self, values={**self.values, **values}, exported=exported or self.exported)

    def describe(self, setting: Setting[T]) -> str:
        """The setting and its origin, for a message."""
        shown = self.shown()[setting.name]
        return f"{setting.name}={shown['value']} ({shown['origin']})"

    def shown(self) -> dict[str, dict[str, str]]:
        """Each value with its origin, without secrets."""
        return {
            name: {"value": masked(name, found.value), "origin": found.origin}
            for name, found in {**self.values, **self.exported}.items()
        }


def masked(name: str, value: str) -> str:
    """A setting's value as it is shown and recorded."""
    if _is_secret(name) and value:
        return MASK
    setting = SETTINGS.get(name)
    return value if setting and (setting is declared.LEG or setting.kind.is_path) else redact(value)


def load(
    *,
    home: Path,
    start: Path,
    environ: Mapping[str, str],
    configured: Mapping[str, Assignment] | None = None,
    env_flags: Sequence[str] = (),
    also_search: Path | None = None,
    flags: Mapping[str, Assignment] | None = None,
) -> Settings:
    """Loads every setting. Paths in files and `flags` are relative to `home`, the project; in
    `environ`, to `start`.

    `also_search` is the folder whose env file has named `home` as the project.
    """
    redact.add_environment(environ)
    process = {name: Assignment(value, ENVIRONMENT) for name, value in environ.items() if value}
    layered = dict(configured or {})
    named = {**layered, **process, **(flags or {})}.get(declared.ENV_FILES.name)
    names = [*declared.ENV_FILES.kind.parse(named.value if named else ""), *env_flags]
    layered |= process
    for path in (
        path for name in names for path in envfile.find(name, (also_search or home, home), start)
    ):
        visible = {**environ, **{name: found.value for name, found in layered.items()}}
        for name, found in envfile.evaluate(path, home, visible).items():
            if name not in process or (found.extends and not name.startswith("JAXCI_")):
                layered[name] = found
    for name, found in (configured or {}).items():
        layered[name] = layered[name] if layered[name].value else found
    layered = {name: found for name, found in layered.items() if found.value}
    layered |= flags or {}
    if env_flags:
        layered[declared.ENV_FILES.name] = Assignment(",".join(names), "--env")

    inherited = {**environ, **{name: found.value for name, found in layered.items()}}
    redact.add_environment(inherited)
    redact.allow(inherited.get(declared.LEG.name, ""))
    for alias, setting in ALIASES.items():
        if alias in layered and (setting.name not in layered or _outranks(alias, setting, process)):
            layered[setting.name] = layered[alias]
    values = {name: _settle(s, layered.get(name), home, start) for name, s in SETTINGS.items()}
    exported = {
        name: found
        for name, found in layered.items()
        if found.origin != ENVIRONMENT and not name.startswith("JAXCI_")
    }
    # No child needs them, and Bazel sends its whole environment to a build event service.
    inherited = {name: value for name, value in inherited.items() if not _is_secret(name)}
    return Settings(values, exported, inherited, _warnings(layered))


def project_dir(start: Path, environ: Mapping[str, str]) -> Path | None:
    """The project as the environment alone names it, which needs no env file evaluated."""
    named = (environ.get(name, "").strip() for name in (declared.PROJECT_DIR.name, *ALIASES))
    return next((_absolute(text, start) for text in named if text), None)


def _outranks(alias: str, setting: Setting[T], process: Mapping[str, Assignment]) -> bool:
    return alias in process and setting.name not in process


def _is_secret(name: str) -> bool:
    return name in SETTINGS and SETTINGS[name].secret


def _absolute(text: str, base: Path) -> Path:
    return (base / os.path.expanduser(text)).resolve()  # noqa: PTH111 (Path's raises on ~nobody)


def _settle(setting: Setting[T], found: Assignment | None, home: Path, start: Path) -> Assignment:
    if not found or not found.value.strip():
        is_cache = setting is declared.CACHE_DIR
        default = platformdirs.user_cache_dir("jaxci") if is_cache else setting.default
        found = Assignment(default, DEFAULT)
    value = found.value.strip()
    is_path = setting.kind.is_path and not kinds.is_pem(value)
    if setting.secret and not is_path:
        redact.add(value)
    if is_path and value:
        value = str(_absolute(value, start if found.origin == ENVIRONMENT else home))
    try:
        setting.kind.parse(value)
    except ValueError:
        raise SettingsError(
            f"{found.origin}: {setting.name} cannot be {MASK if setting.secret else repr(value)}",
            hint=f"It takes {setting.kind.expected}.",
        ) from None
    return Assignment(value, found.origin)


def _warnings(layered: Mapping[str, Assignment]) -> list[str]:
    warnings = []
    without_effect = defaultdict(list)
    for name, found in layered.items():
        if not name.upper().startswith("JAXCI_") or name in SETTINGS or name in ALIASES:
            continue
        if name in ignored.REASONS:
            without_effect[ignored.REASONS[name]].append(name)
        else:
            short = [known.removeprefix("JAXCI_") for known in SETTINGS]
            nearest = did_you_mean(name[6:].upper(), short)
            if nearest.rpartition(" ")[2].removesuffix("?") not in SETTINGS:
                nearest = nearest.replace("mean ", "mean JAXCI_")
            advice = nearest or "`nox -s settings` lists them."
            warnings.append(f"{found.origin}: {name} is not a setting. {advice}")
    for reason, names in without_effect.items():
        verb = "has" if len(names) == 1 else "have"
        warnings.append(f"{', '.join(sorted(names))} {verb} no effect here: {reason}")
    return warnings
