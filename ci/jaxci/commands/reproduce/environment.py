"""The variables under which a cell runs as the recorded one did."""

import os
import re
from pathlib import Path

from jaxci.cell.sources.packages import PINNED
from jaxci.cell.testing.variables import RECORDED_PREFIXES
from jaxci.config import Settings, declared
from jaxci.config.settings.declared import ALIASES, SETTINGS
from jaxci.config.settings.values import DEFAULT
from jaxci.results.record import Record
from jaxci.system.files import matches
from jaxci.system.redaction import MASK

Changes = dict[str, str | None]

# These say what the machine is, or how the job was run, and so are taken from this machine.
_LOCAL_SETTINGS = (
    *("JAXCI_PYTHON", "JAXCI_CACHE_LIMIT", "JAXCI_BAZEL_PATH", "JAXCI_RBE_*", "JAXCI_HALT*"),
    *("JAXCI_DOCKER_ENGINE", "JAXCI_DOCKER_ARGS", "JAXCI_DOCKER_PULL"),
)
# That these differ is not worth saying.
_HARMLESS = ("JAXCI_CACHE_*", "JAXCI_HALT*", "*_DEVICE_LOCK_DIR", "*_DOCKER_PULL")
# A replay must leave no trace elsewhere, and stand in for no job.
_DROPPED_SETTINGS = (
    *("JAXCI_LEG", "JAXCI_SAVE_DURATIONS", "JAXCI_SHELL", "JAXCI_SLURM*", "JAXCI_PUBLISH_*"),
    *("JAXCI_WRITE_TO_BAZEL_REMOTE_CACHE", "JAXCI_ARTIFACTS_DIR", "JAXCI_OUTPUT_DIR"),
    *("JAXCI_ENV_FILES", "JAXCI_PINS_FROM", "JAXCI_PROJECT_DIR"),
)
# The caller's own would change the tests.
_BEARING = tuple(f"{prefix}*" for prefix in RECORDED_PREFIXES)
# Each of these names a program, a file of shell commands or a place on the other machine.
_NEVER_TAKEN = (
    *("*PATH", "HOME", "SHELL*", "ENV", "BASH*", "PS[0-4]", "PROMPT_COMMAND", "IFS", "LD_*"),
    *("GIT_*", "SSH_*", "PYTHON[!H]*", "PYTHONHOME", "DOCKER_*", "XDG_*", "TMPDIR", "_*"),
    *("JAXCI_*", "*_VISIBLE_*", "PYTEST_CURRENT_TEST", "PYTEST_XDIST_*", "TPU_SKIP_MDS_QUERY"),
    *("TPU_WORKER_*", "TPU_ACCELERATOR_TYPE", "TPU_*_BOUNDS", "TPU_TOPOLOGY*"),
)


def for_replay(record: Record, home: Path, local: Settings) -> tuple[Changes, list[str]]:
    """Changes to `local.environ`, and what will differ all the same.

    The record has the values of the run's env files.
    """
    changes: Changes = {name: os.environ.get(name) for name in local.exported}
    changes |= {name: None for name in local.environ if matches(name, *_BEARING)}
    changes = {name: value for name, value in changes.items() if not matches(name, *_NEVER_TAKEN)}
    settings, differences = _settings(record, home, local)
    variables, not_taken = _variables(record, home, local)
    forwarded = [name for name in variables if name in exported(record)]
    docker_env = ",".join(filter(None, [settings[declared.DOCKER_ENV.name], *forwarded]))
    places = {
        declared.DOCKER_ENV.name: docker_env or None,
        declared.PROJECT_DIR.name: str(home),
        declared.ARTIFACTS_DIR.name: str(home / declared.ARTIFACTS_DIR.default),
        # An empty value would count as unset, and let `[tool.jaxci]` name its env files again.
        declared.ENV_FILES.name: ",",
    }
    return changes | settings | variables | places | _pinned(record), differences + not_taken


def _settings(record: Record, home: Path, local: Settings) -> tuple[Changes, list[str]]:
    changes: Changes = dict.fromkeys([*SETTINGS, *ALIASES])
    differences = []
    origin = Path(record.project.get("folder") or "/nowhere")
    for name, setting in SETTINGS.items():
        if matches(name, *_DROPPED_SETTINGS):
            continue
        recorded = record.settings.get(name, {})
        theirs = recorded.get("value", "")
        was_set = recorded.get("origin", DEFAULT) != DEFAULT
        if setting.kind.is_path and not setting.secret and _is_in_sources(name, theirs, origin):
            changes[name] = str(home / Path(theirs).relative_to(origin)) if was_set else None
        elif setting.kind.is_path or matches(name, *_LOCAL_SETTINGS) or MASK in theirs:
            changes[name] = local.values[name].value if local.is_set(setting) else None
            if was_set and theirs != local.shown()[name]["value"] and not matches(name, *_HARMLESS):
                differences.append(f"{name} was {theirs}, and is this machine's")
        elif was_set or (theirs and theirs != setting.default):
            changes[name] = moved(theirs, record, home)
    for name in record.settings:
        if name.startswith("JAXCI_") and name not in SETTINGS:
            differences.append(f"{name} is no setting of this jaxci")
    return changes, differences


def _variables(record: Record, home: Path, local: Settings) -> tuple[Changes, list[str]]:
    of_files = exported(record)
    changes: Changes = {}
    differences = []
    for name, recorded in (record.caller_env | of_files).items():
        if name in SETTINGS:
            continue
        value = moved(recorded, record, home)
        is_plain = name.isascii() and name.isidentifier() and "\0" not in value
        if is_plain and MASK not in value and not matches(name, *_NEVER_TAKEN):
            changes[name] = value
        elif local.environ.get(name) != value and (MASK in value or name in of_files):
            differences.append(f"{name} was {value}, and is this machine's")
        if is_plain and MASK in value and name in local.environ:
            changes[name] = local.environ[name]
    return changes, differences


def exported(record: Record) -> dict[str, str]:
    """The other variables of the run's env files, which the record has among its settings."""
    settings = record.settings.items()
    return {name: each.get("value", "") for name, each in settings if not name.startswith("JAXCI_")}


def is_replayed(name: str) -> bool:
    """Whether a replay takes this setting or variable from the record, not from this machine."""
    if name not in SETTINGS:
        return not matches(name, *_NEVER_TAKEN)
    setting = SETTINGS[name]
    is_local = setting.kind.is_path or setting.secret
    return not (is_local or matches(name, *_LOCAL_SETTINGS, *_DROPPED_SETTINGS))


def _pinned(record: Record) -> Changes:
    """What was `head`, `newest` or a tag then, as what it came to."""
    changes: Changes = {}
    if not record.settings.get(declared.BUILD_DATE.name, {}).get("value"):
        changes[declared.BUILD_DATE.name] = record.started[:10]
    if jax := record.packages.get("jax"):
        is_sdist = any(each.name == "jax" and each.kind == "sdist" for each in record.sources)
        is_released = any(each.name == "jax" and each.origin == "release" for each in record.wheels)
        if is_released or is_sdist:
            changes[declared.JAX_VERSION.name] = jax
    for source in record.sources:
        if source.kind == PINNED and source.name in declared.SRC_REFS:
            changes[declared.SRC_REFS[source.name].name] = f"{source.url}#{source.commit}"
        elif source.name == "xla" and source.commit:
            changes |= {declared.XLA_TRACK.name: "commit", declared.XLA_COMMIT.name: source.commit}
    if image := record.container:
        changes[declared.RUN_DOCKER_CONTAINER.name] = "1"
        # One that was never pushed has an id alone, which works where it was built.
        changes[declared.DOCKER_IMAGE.name] = image.get("digest") or image.get("id")
    else:
        changes[declared.RUN_DOCKER_CONTAINER.name] = "0"
    return {name: value for name, value in changes.items() if value}


def _is_in_sources(name: str, value: str, origin: Path) -> bool:
    path = Path(value)
    is_state = matches(name, "JAXCI_CACHE_DIR", "JAXCI_BAZEL_OUTPUT_BASE", "JAXCI_XLA_GIT_DIR")
    return not is_state and path.is_relative_to(origin) and ".." not in path.parts


def moved(text: str, record: Record, home: Path | str) -> str:
    """`text` with `home` in place of the folder that the run's project was in."""
    origin = record.project.get("folder", "").rstrip("/")
    pattern = rf"(?<![\w.-]){re.escape(origin)}(?![\w.-])"
    return re.sub(pattern, lambda _: str(home), text) if origin else text
