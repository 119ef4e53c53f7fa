"""Puts the layers together: default < `[tool.jaxci]` < env files < environment < flags."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import platformdirs

from jaxci.system import SettingsError, nearest
from jaxci.system.redaction import MASK, redact
from . import declared, envfile, ignored, kinds
from .declared import ALIASES, SETTINGS, Setting
from .envfile import Assignment

T = TypeVar("T")

DEFAULT = "default"
ENVIRONMENT = "environment"
# With their common prefix, any two names would be near each other.
_BY_SHORT_NAME = {name.removeprefix("JAXCI_"): name for name in SETTINGS}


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
        every = {**self.values, **self.exported}
        return {name: found.origin for name, found in every.items() if found.origin != DEFAULT}

    def with_origins(self, known: Mapping[str, str]) -> "Settings":
        """A copy with these origins. In a container, every value comes from the environment."""
        values = dict(self.values)
        exported = {}
        for name, origin in known.items():
            if name in values:
                if values[name].origin != DEFAULT:
                    values[name] = replace(values[name], origin=origin)
            elif name in self.environ:
                exported[name] = Assignment(self.environ[name], origin)
        return replace(self, values=values, exported=exported or self.exported)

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
    if setting and (setting is declared.LEG or setting.kind.is_path):
        return value
    return redact(value)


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
    configured = configured or {}
    flags = flags or {}
    process = {name: Assignment(value, ENVIRONMENT) for name, value in environ.items() if value}
    layered = {**configured, **process}
    named = {**layered, **flags}.get(declared.ENV_FILES.name)
    env_files = [*declared.ENV_FILES.kind.parse(named.value if named else ""), *env_flags]
    for env_file in env_files:
        for path in envfile.find(env_file, (also_search or home, home), start):
            assigned = envfile.evaluate(path, home, _environment(environ, layered))
            layered |= _not_overruled(assigned, process)
    # An empty value counts as unset, so the project's own shows through it.
    layered |= {name: found for name, found in configured.items() if not layered[name].value}
    layered = {name: found for name, found in layered.items() if found.value}
    layered |= flags
    if env_flags:
        layered[declared.ENV_FILES.name] = Assignment(",".join(env_files), "--env")

    inherited = _environment(environ, layered)
    redact.add_environment(inherited)
    redact.allow(inherited.get(declared.LEG.name, ""))
    for alias, setting in ALIASES.items():
        is_of_later_layer = alias in process and setting.name not in process
        if alias in layered and (setting.name not in layered or is_of_later_layer):
            layered[setting.name] = layered[alias]
    values = {name: _checked(s, layered.get(name), home, start) for name, s in SETTINGS.items()}
    exported = {
        name: found
        for name, found in layered.items()
        if found.origin != ENVIRONMENT and not name.startswith("JAXCI_")
    }
    # No child needs them, and Bazel sends its whole environment to a build event service.
    inherited = {name: value for name, value in inherited.items() if not _is_secret(name)}
    return Settings(values, exported, inherited, _warnings(layered))


def _environment(environ: Mapping[str, str], layered: Mapping[str, Assignment]) -> dict[str, str]:
    return {**environ, **{name: found.value for name, found in layered.items()}}


def _not_overruled(
    assigned: Mapping[str, Assignment], process: Mapping[str, Assignment]
) -> dict[str, Assignment]:
    """The environment wins over a file, unless the line extends a variable that is no setting."""
    return {
        name: found
        for name, found in assigned.items()
        if name not in process or (found.extends and not name.startswith("JAXCI_"))
    }


def project_dir(start: Path, environ: Mapping[str, str]) -> Path | None:
    """The project as the environment alone names it, which needs no env file evaluated."""
    named = (environ.get(name, "").strip() for name in (declared.PROJECT_DIR.name, *ALIASES))
    return next((_absolute(text, start) for text in named if text), None)


def _is_secret(name: str) -> bool:
    return name in SETTINGS and SETTINGS[name].secret


def _absolute(text: str, base: Path) -> Path:
    return (base / os.path.expanduser(text)).resolve()  # noqa: PTH111 (Path's raises on ~nobody)


def _checked(setting: Setting[T], found: Assignment | None, home: Path, start: Path) -> Assignment:
    """The value or the default, with a path made absolute. Raises if the setting cannot take it."""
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
            continue
        meant = nearest(name.upper().removeprefix("JAXCI_"), _BY_SHORT_NAME)
        advice = (
            f"Did you mean {_BY_SHORT_NAME[meant]}?" if meant else "`nox -s settings` lists them."
        )
        warnings.append(f"{found.origin}: {name} is not a setting. {advice}")
    for reason, names in without_effect.items():
        verb = "has" if len(names) == 1 else "have"
        warnings.append(f"{', '.join(sorted(names))} {verb} no effect here: {reason}")
    return warnings
