"""What makes the second run fast: the compilation cache, and past durations for the workers."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.projects.model import Project
from jaxci.results.record import Record
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.system.cache import Cache
from jaxci.testing import arguments, history
from jaxci.testing.launcher import Launch
from jaxci.testing.phase import PhaseResult
from jaxci.wheels import buildenv

_COMPILER_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "LD_LIBRARY_PATH")


@dataclass
class Speedups:
    project: Project
    settings: Settings
    record: Record
    cache: Cache

    def __post_init__(self) -> None:
        key = [self.project.root, self.record.session]
        self._state = self.cache.entry("history", key)
        self._path = self.cache.folder("history", key) / "tests.json"
        self._history = history.load(self._path)
        if self.cache.fresh:
            self._history.failed_with_cache.clear()

    def apply(self, launch: Launch) -> Launch:
        """Changes neither its command, nor what it collects, nor the order of any process."""
        given = arguments.parse(launch.args).paths
        paths = [os.path.relpath(launch.folder / path, launch.root) for path in given]
        durations = {} if launch.workers == 0 else self._history.durations_under(paths)
        return replace(launch, compiled=self._compiled(), durations=durations)

    def learn(self, results: Sequence[PhaseResult]) -> None:
        with self._state.locked():
            # Again, since another shard may have ended meanwhile.
            known = history.load(self._path)
            if self.cache.fresh:
                known.failed_with_cache.clear()
            for result in results:
                known.learn(result.cases.values(), result.compiling)
            history.save(known, self._path)
            if self.settings[declared.SAVE_DURATIONS]:
                durations = {c.id: c.seconds for result in results for c in result.cases.values()}
                history.write_shared(self.settings[declared.DURATIONS], durations)

    def _compiled(self) -> Mapping[str, object] | None:
        settings, record = self.settings, self.record
        variables = {**settings.environ, **record.test_env}
        flags = {name: variables.get(name, "") for name in _COMPILER_VARIABLES}
        # A release is tested as users will run it, and a cached program would not be dumped.
        is_off = settings[declared.ARTIFACT_TYPE] == "release" or "_dump_" in flags["XLA_FLAGS"]
        if is_off or not settings[declared.COMPILE_CACHE]:
            return None
        # Development builds of jaxlib share a version string, so the key takes the wheel's hash.
        native = [
            (w.name, w.version, w.sha256)
            for w in record.wheels
            if _could_compile(w.name, w.filename)
        ]
        devices = sorted({(device.kind, device.platform_version) for device in record.devices})
        tools = {
            name: version for name, version in record.packages.items() if name.startswith("nvidia")
        }
        folder = self.cache.folder(
            "compiled",
            [
                native,
                record.installed,
                tools,
                buildenv.toolkits(settings),
                flags,
                devices,
                _processor(),
            ],
        )
        return {
            "folder": str(folder),
            "reads": not self.cache.fresh,
            "uncached": self.project.config.uncached,
            "failed_with_it": sorted(self._history.failed_with_cache),
        }


def _could_compile(name: str, filename: str) -> bool:
    return not filename.endswith("-any.whl") or name.endswith(("-pjrt", "-plugin"))


def _processor() -> str:
    """XLA compiles for this CPU's instructions, and a CI cache moves between machines."""
    try:
        with Path("/proc/cpuinfo").open() as file:
            text = file.read(1 << 14).partition("\n\n")[0]
    except OSError:
        return ""
    return " ".join(re.findall(r"(?m)^(?:model name|flags|Features|CPU part)\s*:(.*)", text))
