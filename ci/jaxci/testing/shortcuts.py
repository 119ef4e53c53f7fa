"""What makes the second run fast: the compilation cache, the keyword index and past durations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.projects.model import Project
from jaxci.results.record import Record
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.sources.tree import Tree
from jaxci.system import files
from jaxci.system.cache import Cache
from jaxci.testing import arguments, history, keywords
from jaxci.testing.launcher import Launch
from jaxci.testing.phase import PhaseResult

# A worker takes about this long to start, so each should have as much to do.
_WORKER_SECONDS = 2.0
_COMPILER_VARIABLES = ("XLA_FLAGS", "LIBTPU_INIT_ARGS", "LD_LIBRARY_PATH")
_VOLATILE = re.compile(r"_|_?JAXCI_.*|(OLD)?PWD|SHLVL|NOX_.*|TERM.*|SSH_.*|COLUMNS|LINES")


@dataclass
class Shortcuts:
    project: Project
    settings: Settings
    tree: Tree
    record: Record
    cache: Cache

    def __post_init__(self) -> None:
        key = [self.project.root, self.record.session]
        self._state = self.cache.entry("history", key)
        self._path = self.cache.folder("history", key) / "tests.json"
        self._history = history.load(self._path)
        self._indexes: dict[str, keywords.Index] = {}
        if self.cache.fresh:
            self._history.failed_with_cache.clear()

    def apply(self, launch: Launch) -> Launch:
        paths, expression, others = arguments.split(launch.args, launch.root)
        index = keywords.load(self._index_path(launch), self.tree, self._conditions(launch, others))
        self._indexes[launch.name] = index
        if self.cache.fresh:
            index.words.clear()
        hopeless = index.hopeless(expression)
        workers = launch.workers
        if launch.flexible and (seconds := self._estimate(launch, paths)) is not None:
            workers = min(workers, int(seconds / _WORKER_SECONDS))
            workers = workers if workers > 1 else 0
        shortcuts = {
            "compiled": self._compiled(),
            "indexed": list(index.words),
            "hopeless": hopeless,
            "failed": sorted(self._history.failed),
            "durations": self._history.durations_under(paths) if workers else {},
            "shard": self._shard(),
        }
        return replace(launch, workers=workers, shortcuts=shortcuts)

    def learn(self, launches: Sequence[Launch], results: Sequence[PhaseResult]) -> None:
        with self._state.locked():
            # Again, since another shard may have ended meanwhile.
            known = history.load(self._path)
            if self.cache.fresh:
                known.failed_with_cache.clear()
            for launch, result in zip(launches, results, strict=True):
                complete = not (result.not_run or result.problems)
                selection = self._selection(launch) if complete else None
                known.learn(result.cases.values(), result.compiling, selection)
                keywords.save(
                    self._indexes[launch.name], result.words, self.tree, self._index_path(launch)
                )
            history.save(known, self._path)
            if self.settings[declared.SAVE_DURATIONS]:
                durations = {c.id: c.seconds for result in results for c in result.cases.values()}
                history.write_shared(self.settings[declared.DURATIONS], durations)

    def _index_path(self, launch: Launch) -> Path:
        return self._path.with_name(f"{launch.name}.index")

    def _conditions(self, launch: Launch, other_args: Sequence[str]) -> object:
        environ = {**self.settings.environ, **launch.env}
        variables = {
            name: value for name, value in environ.items() if not _VOLATILE.fullmatch(name)
        }
        return [
            self.record.wheels,
            self.record.packages,
            self.record.devices,
            variables,
            other_args,
        ]

    def _selection(self, launch: Launch) -> str:
        return files.digest([launch.name, launch.tests, launch.args, self.settings[declared.SHARD]])

    def _estimate(self, launch: Launch, paths: Sequence[str]) -> float | None:
        """The time that the selected tests will take. None where it could be long."""
        if (seconds := self._history.selections.get(self._selection(launch))) is not None:
            return seconds
        if not paths or not all("::" in path for path in paths):
            return None
        known = self._history.durations_under(paths).values()
        names_functions = all(path.rpartition("::")[2].startswith("test") for path in paths)
        return sum(known) + (0 if known else len(paths)) if names_functions else None

    def _shard(self) -> Mapping[str, object] | None:
        shard, path = self.settings[declared.SHARD], self.settings[declared.DURATIONS]
        if shard is None:
            return None
        is_wanted = (
            self.settings.is_set(declared.DURATIONS) and not self.settings[declared.SAVE_DURATIONS]
        )
        durations = history.read_shared(path) if is_wanted or path.exists() else {}
        self.record.shard = {
            "index": shard[0],
            "count": shard[1],
            "durations": files.digest(durations),
        }
        return {"index": shard[0], "count": shard[1], "durations": durations}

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
        folder = self.cache.folder("compiled", [native, tools, flags, devices, _processor()])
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
