"""Runs a workload, again and again, and keeps what each run measured."""

import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.config import declared
from jaxci.results.recorder import TRAININGS, Recorder
from jaxci.system import PerfError, files
from . import baselines, gate, measurements
from .measurements import Measurement
from .plan import TrainingPlan
from .site import TrainingSite, prepared

_WORTH_KEEPING = ("jax", "jaxlib")


def measure(
    plan: TrainingPlan, baseline: Measurement | None, context: Context, recorder: Recorder
) -> list[Measurement]:
    """Trains as often as planned, or until the gate is settled. A dry run measures nothing."""
    record, journal = recorder.record, context.journal
    folder = context.settings[declared.ARTIFACTS_DIR] / record.session
    if not journal.dry_run:
        # A workload would resume from these.
        for earlier in folder.glob(TRAININGS):
            files.remove_tree(earlier)
    runs: list[Measurement] = []
    with context.cleaning_cache(), prepared(plan, context, recorder) as site:
        devices = dict(Counter(device.kind for device in record.devices))
        if baseline:
            baselines.require_same_devices(baseline, devices)
        if plan.rehearses:
            with journal.step("train, not counted"):
                _train(plan, site, folder / "run-0")
        for number in range(1, plan.repeats + 1):
            output = folder / f"run-{number}"
            with journal.step(f"train, run {number}"):
                seconds = _train(plan, site, output)
                if journal.dry_run:
                    break
                measured = Measurement(
                    workload=plan.chosen.name,
                    case=plan.chosen.case,
                    backend=plan.backend.name,
                    devices=devices,
                    date=datetime.now(UTC).date().isoformat(),
                    packages={k: v for k, v in record.packages.items() if k in _WORTH_KEEPING},
                    seconds=round(seconds, 3),
                    metrics=measurements.from_events(output, plan.workload),
                )
                measurements.write(measured, output / measurements.RESULT)
            runs.append(measured)
            if baseline:
                readings = gate.readings(plan.workload.metrics, runs, baseline)
                if gate.is_settled(readings, plan.repeats):
                    break
    return runs


def _train(plan: TrainingPlan, site: TrainingSite, output: Path) -> float:
    """Returns the wall time."""
    name, workload = plan.chosen.name, plan.workload
    if not site.runner.dry_run:
        output.mkdir()
    command = plan.command(output, site.env)
    began = time.monotonic()
    finished = site.run(command, timeout=workload.timeout, per_node=workload.processes)
    seconds = time.monotonic() - began
    hint = f"Its limit is `timeout`, under [tool.jaxci.perf.{name}]." if finished.timed_out else ""
    finished.check(PerfError, f"training {name}", hint)
    return seconds
