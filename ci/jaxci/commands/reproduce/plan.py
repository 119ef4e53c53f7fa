"""The cell that a record describes: its session, arguments, variables and files."""

import platform
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxci.cell.dependencies import jax_set
from jaxci.cell.spec import CellSpec
from jaxci.config import CellName, Project, Settings, declared
from jaxci.config.settings import values
from jaxci.results import record as records
from jaxci.results.record import Record, WheelRecord
from jaxci.results.recorder import DURATIONS
from jaxci.system import RecordError, SettingsError, files
from . import environment
from .environment import Changes

_CELL = re.compile(
    r"(test|check|build|bazel|run|install)-(3\.\d+t?)-([a-z][a-z0-9_]*)(?:-([\w-]+))?"
)
_PINS, _FAILED = "pins.json", "failed.json"


@dataclass(frozen=True)
class ReplayOptions:
    failed: bool = False
    shell: bool = False
    backend: str = ""
    overrides: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ReplayPlan:
    spec: CellSpec
    inputs: Path
    """A folder in the copy of the project, where a container sees it too."""
    linked: list[Path]
    failed: str

    def lay_out(self, run: Record) -> None:
        files.make_ignored_folder(self.inputs.parent)
        files.remove_tree(self.inputs)
        self.inputs.mkdir()
        records.write(run, self.inputs / _PINS)
        (self.inputs / _FAILED).write_text(self.failed)
        for path in self.linked:
            files.link_or_copy(path, self.inputs / path.name)


def cell_of(run: Record) -> CellName:
    if not (found := _CELL.fullmatch(run.session)):
        raise RecordError(f"this is the record of {run.session!r}, and only a cell's is replayed")
    return CellName(*found.groups(""))


def make(
    run: Record,
    beside: Path,
    project: Project,
    local: Settings,
    options: ReplayOptions,
    differences: list[str],
) -> ReplayPlan:
    """Plans the replay in `project`, the copy. The record is in the folder `beside`."""
    was, home = cell_of(run), project.home
    cell = CellName(was.job, was.python, options.backend or was.backend, was.suite)
    if cell.backend not in project.backends:
        known = ", ".join(project.backends)
        raise SettingsError(f"the project has no backend {cell.backend}", hint=f"It has {known}.")
    inputs = home / declared.ARTIFACTS_DIR.default / "replay-inputs"
    env = environment.for_replay(run, home, local, differences) | environment.pinned(run)
    env[declared.PINS_FROM.name] = str(inputs / _PINS)

    plugins = _plugins(project, was.backend, _settings(project, local, env))
    places = [beside, local[declared.OUTPUT_DIR]]
    origins, linked, missed = _own_wheels(run, places, plugins, same_backend=cell == was)
    differences += missed
    env |= origins | ({declared.OUTPUT_DIR.name: str(inputs)} if linked else {})
    if (beside / DURATIONS).is_file():
        linked.append(beside / DURATIONS)
        env[declared.DURATIONS.name] = str(inputs / DURATIONS)

    args, failed = [environment.moved(arg, run, home) for arg in run.pytest_args], ""
    if options.failed:
        narrowing, failed = environment.only_failed(run, inputs / _FAILED)
        args += narrowing
    if cell != was:
        env |= dict.fromkeys([declared.ACCELERATOR_COUNT.name, declared.TPU_CORES.name])
    elif run.job == "test" and run.phases:
        # Which tests share a process can decide their results.
        env[declared.WORKERS.name] = str(max(1, *(phase.workers for phase in run.phases)))
    env |= {declared.SHELL.name: "1"} if options.shell else {}
    env |= options.overrides
    differences += [f"{name} is {v or 'unset'}, by --set" for name, v in options.overrides.items()]

    # What --set gives is a variable, so that its paths start where the user is.
    decided = declared.SETTINGS.keys() - options.overrides.keys()
    spec = CellSpec(
        job=cell.job.replace("install", "test"),
        python=cell.python,
        backend=cell.backend,
        project=home,
        args=args,
        settings={name: value for name, value in env.items() if name in decided and value},
        env={**local.environ, **env, **dict.fromkeys(decided)},
        install_only=cell.job == "install",
        origins=dict.fromkeys(decided, "the replayed record"),
    )
    return ReplayPlan(spec, inputs, linked, failed)


def _settings(project: Project, local: Settings, changes: Changes) -> Settings:
    merged = {k: v for k, v in {**local.environ, **changes}.items() if v is not None}
    return values.load(
        home=project.home, start=Path.cwd(), environ=merged, configured=project.settings
    )


def _plugins(project: Project, backend: str, settings: Settings) -> set[str]:
    """The names of the backend's own wheels."""
    if backend not in project.backends:
        return set()
    found = jax_set.of_cell(project, project.backend(backend, settings, "build"), settings)
    return {member.name for member in found} - {"jax", "jaxlib"}


def _own_wheels(
    record: Record, places: Sequence[Path], plugins: Collection[str], *, same_backend: bool
) -> tuple[dict[str, str], list[Path], list[str]]:
    """The `JAXCI_*_FROM` settings, the files for them, and what will differ."""
    groups: dict[str, list[WheelRecord]] = defaultdict(list)
    for wheel in record.wheels:
        setting = {"jax": declared.JAX_FROM, "jaxlib": declared.JAXLIB_FROM}.get(wheel.name)
        if wheel.name not in plugins:
            groups[(setting or declared.WHEELS_FROM).name].append(wheel)
        elif same_backend and wheel.name != "libtpu":
            groups[declared.PLUGIN_FROM.name].append(wheel)
    settings, differences = {}, []
    paths: list[Path] = []
    at_hand = [path for place in places for path in sorted(place.glob("**/*.whl"))]
    for name, wheels in groups.items():
        made = [wheel for wheel in wheels if wheel.origin in ("source", "prebuilt")]
        if not made:
            if name != declared.WHEELS_FROM.name:
                settings[name] = wheels[0].origin
            continue
        found = [_find(wheel, at_hand) for wheel in made]
        is_pure = all(wheel.filename.endswith("-any.whl") for wheel in made)
        suit = is_pure or record.host.get("machine") == platform.machine()
        # A build is repeated by building.
        if all(found) and suit and record.job != "build":
            settings[name] = "prebuilt"
            paths += filter(None, found)
            continue
        settings[name] = "source"
        for wheel in (wheel for wheel, path in zip(made, found, strict=True) if not path):
            if any(places[0] in p.parents and p.name == wheel.filename for p in at_hand):
                differences.append(f"{wheel.filename} beside the record is not the run's")
            elif wheel.origin == "prebuilt":
                differences.append(f"{wheel.filename} was prebuilt, and is not beside the record")
    return settings, paths, differences


def _find(wheel: WheelRecord, paths: Sequence[Path]) -> Path | None:
    namesakes = (path for path in paths if path.name == wheel.filename)
    return next((path for path in namesakes if files.sha256(path) == wheel.sha256), None)
