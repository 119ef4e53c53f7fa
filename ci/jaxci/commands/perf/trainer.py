"""Runs a workload, again and again, and keeps what each run measured."""

import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from jaxci.results.record import DeviceRecord
from jaxci.results.recorder import TRAININGS
from jaxci.system import PerfError, files
from . import measurements, workloads
from .measurements import Measurement
from .site import TrainingSite, TrainingSpec

_PLACEHOLDER = re.compile(r"\{(output|workloads|processes)\}")
_WORTH_KEEPING = ("jax", "jaxlib")


def forget(folder: Path) -> None:
    """Removes earlier runs' output, from which a workload would otherwise resume."""
    for earlier in folder.glob(TRAININGS):
        files.remove_tree(earlier)


def by_kind(devices: Sequence[DeviceRecord]) -> dict[str, int]:
    return dict(Counter(device.kind for device in devices))


def runs(
    spec: TrainingSpec,
    site: TrainingSite,
    home: Path,
    folder: Path,
    devices: dict[str, int],
    packages: Mapping[str, str],
) -> Iterator[Measurement]:
    """Trains once for each measurement that is asked for. A dry run shows one, and yields none."""
    if spec.rehearses:
        with site.runner.journal.step("train, not counted"):
            _train(spec, site, home, folder / "run-0")
    for number in range(1, spec.repeats + 1):
        output = folder / f"run-{number}"
        with site.runner.journal.step(f"train, run {number}"):
            seconds = _train(spec, site, home, output)
            if site.runner.dry_run:
                return
            measured = Measurement(
                workload=spec.chosen.name,
                case=spec.chosen.case,
                backend=spec.backend.name,
                devices=devices,
                date=datetime.now(UTC).date().isoformat(),
                packages={k: v for k, v in packages.items() if k in _WORTH_KEEPING},
                seconds=round(seconds, 3),
                metrics=measurements.from_events(output, spec.chosen.workload),
            )
            measurements.write(measured, output / measurements.RESULT)
        yield measured


def _train(spec: TrainingSpec, site: TrainingSite, home: Path, output: Path) -> float:
    name, workload = spec.chosen.name, spec.chosen.workload
    known = {
        "output": output,
        "workloads": workloads.FOLDER,
        "processes": workload.nodes * workload.processes,
    }

    def filled(text: str) -> str:
        return _PLACEHOLDER.sub(lambda found: str(known[found[1]]), text)

    if not site.runner.dry_run:
        output.mkdir()
    argv = [filled(word) for word in (*workload.command, *workload.args)]
    env = {key: filled(value) for key in workload.env if (value := site.env.get(key))}
    began = time.monotonic()
    finished = site.run(argv, home, timeout=workload.timeout, env=env, per_node=workload.processes)
    seconds = time.monotonic() - began
    hint = f"Its limit is `timeout`, under [tool.jaxci.perf.{name}]." if finished.timed_out else ""
    finished.check(PerfError, f"training {name}", hint)
    return seconds
