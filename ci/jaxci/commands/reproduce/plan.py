"""The cell that a record describes: its session, arguments, variables and files."""

import json
import platform
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from jaxci import guest
from jaxci.cell.dependencies import jax_set
from jaxci.cell.spec import CellSpec
from jaxci.cell.testing.reruns import FEW
from jaxci.config import CellName, Project, Settings, declared
from jaxci.config.settings import values
from jaxci.results import record as records
from jaxci.results.record import Record, WheelRecord
from jaxci.results.recorder import DURATIONS
from jaxci.system import RecordError, SettingsError, files
from jaxci.system.redaction import MASK
from . import environment
from .environment import Changes

_CELL = re.compile(
    r"(test|check|build|bazel|run|install)-(3\.\d+t?)-([a-z][a-z0-9_]*)(?:-([\w-]+))?"
)
_PINS, _FAILED = "pins.json", "failed.json"
BUILT = ("source", "prebuilt")
"""The origins of a wheel that no index has."""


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
    run: Record
    linked: list[Path]
    """The run's own files, which go in there."""
    failed: list[str]
    differences: list[str]

    def lay_out(self) -> None:
        files.make_ignored_folder(self.inputs.parent)
        files.remove_tree(self.inputs)
        self.inputs.mkdir()
        records.write(self.run, self.inputs / _PINS)
        (self.inputs / _FAILED).write_text(json.dumps(self.failed))
        for path in self.linked:
            files.link_or_copy(path, self.inputs / path.name)


def cell_of(run: Record) -> CellName:
    if not (found := _CELL.fullmatch(run.session)):
        raise RecordError(f"this is the record of {run.session!r}, and only a cell's is replayed")
    return CellName(*found.groups(""))


def make(
    run: Record, beside: Path, project: Project, local: Settings, options: ReplayOptions
) -> ReplayPlan:
    """Plans the replay in `project`, the copy. The record is in the folder `beside`."""
    home = project.home
    was = cell_of(run)
    cell = replace(was, backend=options.backend or was.backend)
    if cell.backend not in project.backends:
        known = ", ".join(project.backends)
        raise SettingsError(f"the project has no backend {cell.backend}", hint=f"It has {known}.")
    inputs = home / declared.ARTIFACTS_DIR.default / "replay-inputs"
    env, differences = environment.for_replay(run, home, local)
    env[declared.PINS_FROM.name] = str(inputs / _PINS)

    plugins = _plugins(project, was.backend, {**local.environ, **env})
    places = [beside, local[declared.OUTPUT_DIR]]
    origins, linked, missed = _own_wheels(run, places, plugins, same_backend=cell == was)
    differences += missed
    env |= origins
    if linked:
        env[declared.OUTPUT_DIR.name] = str(inputs)
    if (beside / DURATIONS).is_file():
        linked.append(beside / DURATIONS)
        env[declared.DURATIONS.name] = str(inputs / DURATIONS)

    args = [environment.moved(arg, run, home) for arg in run.pytest_args]
    failed = _failed_tests(run) if options.failed else []
    if failed:
        args.append(f"{guest.ONLY_OPTION}={inputs / _FAILED}")
        if len(failed) <= FEW:
            args.append("-n0")
    if cell != was:
        env |= dict.fromkeys([declared.ACCELERATOR_COUNT.name, declared.TPU_CORES.name])
    elif run.job == "test" and run.phases:
        # Which tests share a process can decide their results.
        env[declared.WORKERS.name] = str(max(1, *(phase.workers for phase in run.phases)))
    if options.shell:
        env[declared.SHELL.name] = "1"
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
    return ReplayPlan(spec, inputs, run, linked, failed, differences)


def _failed_tests(run: Record) -> list[str]:
    if run.job not in ("test", "check") or not run.failures:
        raise RecordError(
            f"{run.session} has no failed pytest test for --failed to run",
            hint="Without that flag, the whole run is repeated.",
        )
    # Where a parameter was masked, all the cases of that test run.
    return [case.id.partition("[")[0] if MASK in case.id else case.id for case in run.failures]


def _plugins(project: Project, backend: str, env: Changes) -> set[str]:
    """The names of the backend's own wheels."""
    environ = {name: value for name, value in env.items() if value is not None}
    settings = values.load(
        home=project.home, start=Path.cwd(), environ=environ, configured=project.settings
    )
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
        made = [wheel for wheel in wheels if wheel.origin in BUILT]
        if not made:
            if name != declared.WHEELS_FROM.name:
                settings[name] = wheels[0].origin
            continue
        found = [_find(wheel, at_hand) for wheel in made]
        is_pure = all(wheel.filename.endswith("-any.whl") for wheel in made)
        fits_here = is_pure or record.host.get("machine") == platform.machine()
        # A build is repeated by building.
        if all(found) and fits_here and record.job != "build":
            settings[name] = "prebuilt"
            paths += filter(None, found)
            continue
        settings[name] = "source"
        for wheel, path in zip(made, found, strict=True):
            if path:
                continue
            if any(places[0] in p.parents and p.name == wheel.filename for p in at_hand):
                differences.append(f"{wheel.filename} beside the record is not the run's")
            elif wheel.origin == "prebuilt":
                differences.append(f"{wheel.filename} was prebuilt, and is not beside the record")
    return settings, paths, differences


def _find(wheel: WheelRecord, paths: Sequence[Path]) -> Path | None:
    namesakes = (path for path in paths if path.name == wheel.filename)
    return next((path for path in namesakes if files.sha256(path) == wheel.sha256), None)
