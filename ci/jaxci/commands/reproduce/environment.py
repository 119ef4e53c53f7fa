"""The variables under which a cell runs as the recorded one did."""

import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from jaxci import guest
from jaxci.cell.sources.packages import PINNED
from jaxci.cell.testing.reruns import FEW
from jaxci.cell.testing.variables import RECORDED_PREFIXES
from jaxci.config import Settings, declared
from jaxci.config.settings.declared import ALIASES, SETTINGS
from jaxci.config.settings.values import DEFAULT
from jaxci.results.record import Record
from jaxci.system import RecordError
from jaxci.system.files import matches
from jaxci.system.redaction import MASK

Changes = dict[str, str | None]

# These say what the machine is, or how the job was run, and so are taken from this machine.
_LOCAL_SETTINGS = (
    *("JAXCI_PYTHON", "JAXCI_CACHE_LIMIT", "JAXCI_BAZEL_PATH", "JAXCI_RBE_*", "JAXCI_HALT*"),
    *("JAXCI_DOCKER_ENGINE", "JAXCI_DOCKER_ARGS", "JAXCI_DOCKER_PULL"),
)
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


def for_replay(record: Record, home: Path, local: Settings, differences: list[str]) -> Changes:
    """Changes to `local.environ`. The record has the values of the run's env files."""
    changes: Changes = {name: os.environ.get(name) for name in local.exported}
    changes |= {name: None for name in local.environ if matches(name, *_BEARING)}
    changes = {name: value for name, value in changes.items() if not matches(name, *_NEVER_TAKEN)}
    changes |= dict.fromkeys([*SETTINGS, *ALIASES])
    origin = Path(record.project.get("folder") or "/nowhere")
    for name, setting in SETTINGS.items():
        recorded = record.settings.get(name, {})
        theirs, ours = recorded.get("value", ""), local.values[name].value
        was_set = recorded.get("origin", DEFAULT) != DEFAULT
        if matches(name, *_DROPPED_SETTINGS):
            continue
        if setting.kind.is_path and not setting.secret and _is_in_sources(name, theirs, origin):
            changes[name] = str(home / Path(theirs).relative_to(origin)) if was_set else None
        elif setting.kind.is_path or matches(name, *_LOCAL_SETTINGS) or MASK in theirs:
            changes[name] = ours if local.is_set(setting) else None
            if was_set and theirs != local.shown()[name]["value"] and not _is_harmless(name):
                differences.append(f"{name} was {theirs}, and is this machine's")
        elif was_set or (theirs and theirs != setting.default):
            changes[name] = moved(theirs, record, home)
    unknown = (n for n in record.settings if n.startswith("JAXCI_") and n not in SETTINGS)
    differences += [f"{name} is no setting of this jaxci" for name in unknown]

    exported = {n: v.get("value", "") for n, v in record.settings.items() if n[:6] != "JAXCI_"}
    both = {**record.caller_env, **exported}
    others = {name: moved(v, record, home) for name, v in both.items() if name not in SETTINGS}
    taken = _variables(others, exported, local.environ, differences)
    forwarded = [changes[declared.DOCKER_ENV.name], *(name for name in taken if name in exported)]
    taken[declared.DOCKER_ENV.name] = ",".join(filter(None, forwarded)) or None
    taken[declared.PROJECT_DIR.name] = str(home)
    taken[declared.ARTIFACTS_DIR.name] = str(home / declared.ARTIFACTS_DIR.default)
    # An empty value would count as unset, and let `[tool.jaxci]` name its env files again.
    return changes | taken | {declared.ENV_FILES.name: ","}


def is_replayed(name: str) -> bool:
    """Whether a replay takes this setting or variable from the record, not from this machine."""
    if name not in SETTINGS:
        return not matches(name, *_NEVER_TAKEN)
    setting = SETTINGS[name]
    is_local = setting.kind.is_path or setting.secret
    return not (is_local or matches(name, *_LOCAL_SETTINGS, *_DROPPED_SETTINGS))


def _variables(
    recorded: Mapping[str, str],
    exported: Collection[str],
    environ: Mapping[str, str],
    differences: list[str],
) -> Changes:
    taken: Changes = {}
    for name, value in recorded.items():
        is_plain = name.isascii() and name.isidentifier() and "\0" not in value
        if is_plain and MASK not in value and not matches(name, *_NEVER_TAKEN):
            taken[name] = value
        elif environ.get(name) != value and (MASK in value or name in exported):
            differences.append(f"{name} was {value}, and is this machine's")
        if is_plain and MASK in value and name in environ:
            taken[name] = environ[name]
    return taken


def pinned(record: Record) -> Changes:
    """What was `head`, `newest` or a tag then, as what it came to."""
    changes: Changes = {}
    if not record.settings.get(declared.BUILD_DATE.name, {}).get("value"):
        changes[declared.BUILD_DATE.name] = record.started[:10]
    if jax := record.packages.get("jax"):
        kinds = {source.kind for source in record.sources if source.name == "jax"}
        is_released = any(w.name == "jax" and w.origin == "release" for w in record.wheels)
        changes[declared.JAX_VERSION.name] = jax if is_released or "sdist" in kinds else None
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


def _is_harmless(name: str) -> bool:
    return matches(name, "JAXCI_CACHE_*", "JAXCI_HALT*", "*_DEVICE_LOCK_DIR", "*_DOCKER_PULL")


def moved(text: str, record: Record, home: Path | str) -> str:
    """`text` with `home` in place of the folder that the run's project was in."""
    origin = record.project.get("folder", "").rstrip("/")
    pattern = rf"(?<![\w.-]){re.escape(origin)}(?![\w.-])"
    return re.sub(pattern, lambda _: str(home), text) if origin else text


def only_failed(record: Record, path: Path) -> tuple[list[str], str]:
    """The arguments that narrow the run's selection to its failures, and the text for `path`."""
    if record.job not in ("test", "check") or not record.failures:
        raise RecordError(
            f"{record.session} has no failed pytest test for --failed to run",
            hint="Without that flag, the whole run is repeated.",
        )
    # Where a parameter was masked, all the cases of that test run.
    names = [case.id.partition("[")[0] if MASK in case.id else case.id for case in record.failures]
    serial = ["-n0"] if len(names) <= FEW else []
    return [f"{guest.ONLY_OPTION}={path}", *serial], json.dumps(names)
