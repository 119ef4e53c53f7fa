"""What makes the second run fast: the compilation cache, and past durations for the workers."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from jaxci.cell.wheels import buildenv
from jaxci.config import declared
from jaxci.guest.program_store import PassedPrograms
from jaxci.guest.protocol import CachePlan
from jaxci.results.record import DeviceRecord
from jaxci.system import Command, Runner, files
from . import arguments, history, testcode
from .environment import TestEnvironment
from .phase import PhaseResult
from .pytest_runner import PytestCall

_COMPILER_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "LD_LIBRARY_PATH")


class Speedups:
    def __init__(self, tests: TestEnvironment) -> None:
        self._tests, self.settings, self.cache = tests, tests.context.settings, tests.context.cache
        self.uses_compilation_cache = False
        self._passes: tuple[Path, str] | None = None
        key = [tests.project.root, tests.session]
        self._state = self.cache.entry("history", key)
        self._path = self.cache.folder("history", key) / "tests.json"
        self._history = history.load(self._path)
        if self.cache.fresh:
            self._history.failed_with_cache.clear()

    @property
    def durations(self) -> Mapping[str, float]:
        return self._history.durations

    def apply(self, call: PytestCall, compiled: CachePlan | None) -> PytestCall:
        """The call with both speed-ups. Its command, its collection and its order stay the same."""
        given = arguments.parse(call.args).paths
        paths = [os.path.relpath(call.folder / path, call.root) for path in given]
        durations = {} if call.workers == 0 else self._history.durations_under(paths)
        return replace(call, compiled=compiled, durations=durations)

    def learn(self, results: Sequence[PhaseResult]) -> None:
        for result in results:
            for case in result.cases.values():
                if self._passes and (case.is_bad or case.earlier):
                    PassedPrograms(*self._passes, case.id).forget()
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

    def compilation_cache(
        self, found: Sequence[DeviceRecord], test_env: Mapping[str, str], args: Sequence[str]
    ) -> CachePlan | None:
        settings, made = self.settings, self._tests.installation.provenance
        variables = {**settings.environ, **test_env}
        flags = {name: variables.get(name, "") for name in _COMPILER_VARIABLES}
        # A release has one compiler for all Pythons. Other builds can share a version string.
        native = [
            (wheel.name, wheel.version, made.publishers.get(wheel.name, wheel.sha256))
            for wheel in made.wheels
            if _could_compile(wheel.name, wheel.filename)
        ]
        devices = sorted({(device.kind, device.platform_version) for device in found})
        tools = {
            name: version for name, version in made.packages.items() if name.startswith("nvidia")
        }
        toolkits = buildenv.toolkits(settings)
        key = [
            native,
            made.installed,
            tools,
            toolkits,
            flags,
            devices,
            _processor(self._tests.context.runner),
        ]
        folder, project = self.cache.folder("compiled", key), self._tests.project
        # The project's own options can switch on what a test checks.
        options = [word for word in arguments.parse(args).unknown if word.startswith("-")]
        scope = files.digest([project.name, project.suite_name, test_env, options])
        # Also where the cache is off, since a failure there counts too.
        self._passes = folder, scope
        # A release is tested as users will run it, and a cached program would not be dumped.
        is_off = settings[declared.ARTIFACT_TYPE] == "release" or "_dump_" in flags["XLA_FLAGS"]
        if is_off or not settings[declared.COMPILE_CACHE]:
            return None
        self.uses_compilation_cache = True
        code = self._test_code()
        return {
            "folder": str(folder),
            "reads": not self.cache.fresh,
            "writes": True,
            "uncached": project.config.uncached,
            "failed_with_it": sorted(self._history.failed_with_cache),
            "scope": scope,
            "test_files": code.test_files,
            "helpers": code.helpers,
        }

    def _test_code(self) -> testcode.TestCode:
        installation, shipped = self._tests.installation, set[str]()
        for wheel in installation.provenance.wheels:
            if wheel.name in installation.own or wheel.origin == "source":
                shipped.update(installation.venv.files_of(wheel.name).values())
        return testcode.find(installation.tree, shipped)


def _could_compile(name: str, filename: str) -> bool:
    return not filename.endswith("-any.whl") or name.endswith(("-pjrt", "-plugin"))


def _processor(runner: Runner) -> str:
    """XLA compiles for this CPU's instructions, and a CI cache moves between machines."""
    try:
        with Path("/proc/cpuinfo").open() as file:
            text = file.read(1 << 14).partition("\n\n")[0]
    except OSError:
        return runner.query(Command(["sysctl", "-n", "machdep.cpu.brand_string"], Path("/"))).stdout
    return " ".join(re.findall(r"(?m)^(?:model name|flags|Features|CPU part)\s*:(.*)", text))
