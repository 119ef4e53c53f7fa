"""Which options Bazel gets. Pure functions of the project's tables and the settings."""

import platform
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from jaxci.config import Settings, declared
from jaxci.config.backends.schema import BazelConfig
from jaxci.system import SettingsError, files

# Remote actions take no core here, and Bazel's default is one job for each.
_REMOTE_JOBS = 200


def host() -> str:
    """This machine's platform as JAX's configs name it, such as linux_x86_64."""
    return f"{platform.system().lower()}_{platform.machine().lower()}"


def blanks(python: str, machine: str) -> dict[str, str]:
    return {
        "platform": machine,
        # JAX's executors are all x86-64 Linux.
        "rbe_platform": machine if machine == "linux_x86_64" else f"cross_compile_{machine}",
        "python_version": re.sub("t$", "-ft", python),
        "free_threaded": "yes" if python.endswith("t") else "no",
    }


def fill(words: Iterable[str], values: Mapping[str, str]) -> list[str]:
    return [re.sub(r"\{(\w+)\}", lambda m: values.get(m[1], m[0]), word) for word in words]


def configs(
    table: BazelConfig,
    settings: Settings,
    values: Mapping[str, str],
    defined: Collection[str],
    more: Iterable[str] = (),
) -> list[str]:
    """The checkout's own options for this kind of run. `defined` are the configs that it has."""

    def is_defined(option: str) -> bool:
        return not option.startswith("--config=") or option.partition("=")[2] in defined

    if settings[declared.RBE] and not settings[declared.RBE_ENDPOINT]:
        wanted = fill(table.rbe_options, values)
        if lacking := [option for option in wanted if not is_defined(option)]:
            raise SettingsError(
                f"RBE is on, and the project's Bazel files define no {lacking[0]}",
                hint="Set JAXCI_RBE_ENDPOINT, or `rbe-options` under [tool.jaxci.bazel].",
            )
    else:
        wanted = fill(table.local_options, values)
        if not settings[declared.RBE_ENDPOINT]:
            pushes = settings[declared.WRITE_TO_REMOTE_CACHE]
            wanted += fill(table.cache_push_options if pushes else table.cache_options, values)
    wanted += fill([*table.options, *more], values)
    if settings[declared.ENABLE_BZLMOD]:
        wanted.append("--config=bzlmod")
    # A profile serves forks and older checkouts too, which lack some of these.
    return [option for option in wanted if is_defined(option) or not table.lenient]


def defined_configs(workspace: Path, startup: Iterable[str]) -> set[str]:
    pending = [workspace / ".bazelrc", Path.home() / ".bazelrc", Path("/etc/bazel.bazelrc")]
    pending += [workspace / o.partition("=")[2] for o in startup if o.startswith("--bazelrc=")]
    names: set[str] = set()
    for path in pending:
        text = files.read_or_empty(path)
        names.update(re.findall(r"(?m)^\s*\w+:([\w-]+)", text))
        imports = re.findall(r"(?m)^\s*(?:try-)?import\s+(\S+)", text)
        found = (workspace / name.replace("%workspace%/", "") for name in imports)
        pending += [other for other in found if other not in pending]
    return names


def remote(settings: Settings, disk_cache: Path) -> list[str]:
    """The options for caches and RBE. They come last, so that no config overrides them."""
    rbe, endpoint = settings[declared.RBE], settings[declared.RBE_ENDPOINT]
    uploads = str(settings[declared.WRITE_TO_REMOTE_CACHE]).lower()
    options = [] if rbe else [f"--disk_cache={disk_cache}"]
    if endpoint:
        instance = settings[declared.RBE_INSTANCE]
        options += [f"--remote_cache={endpoint}", f"--remote_instance_name={instance}"]
        if rbe:
            options += [f"--remote_executor={endpoint}", f"--jobs={_REMOTE_JOBS}"]
    options += [f"--remote_upload_local_results={uploads}", "--remote_download_toplevel"]
    options += settings[declared.BAZEL_OPTIONS]
    if rbe:
        options.append("--noremote_local_fallback")
    return options


def override_xla(folder: Path) -> list[str]:
    return [f"--override_repository=xla={folder}", f"--override_module=xla={folder}"]
