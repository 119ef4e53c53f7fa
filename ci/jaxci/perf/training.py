"""Runs a workload, again and again, and keeps what each run measured."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from jaxci.perf import catalogue, measurements
from jaxci.perf.measurements import Measurement
from jaxci.perf.preparing import Order
from jaxci.perf.site import Site
from jaxci.results.record import Record
from jaxci.results.recording import TRAININGS
from jaxci.system import files
from jaxci.system.errors import PerfError

_PLACEHOLDER = re.compile(r"\{(output|workloads|processes)\}")
_WORTH_KEEPING = ("jax", "jaxlib")


def forget(folder: Path) -> None:
    """A workload would resume from an earlier run's output, and its events count again."""
    for earlier in folder.glob(TRAININGS):
        files.remove_tree(earlier)


def devices_of(record: Record) -> dict[str, int]:
    return dict(Counter(device.kind for device in record.devices))


def runs(
    order: Order, site: Site, home: Path, folder: Path, record: Record
) -> Iterator[Measurement]:
    """Each is started only when it is asked for. A dry run shows one, and yields none."""
    if order.rehearses:
        with site.runner.journal.step("train, not counted"):
            _train(order, site, home, folder / "run-0")
    for number in range(1, order.repeats + 1):
        output = folder / f"run-{number}"
        with site.runner.journal.step(f"train, run {number}"):
            seconds = _train(order, site, home, output)
            if site.runner.dry_run:
                return
            measured = Measurement(
                workload=order.chosen.name,
                case=order.chosen.case,
                backend=order.backend.name,
                devices=devices_of(record),
                date=datetime.now(UTC).date().isoformat(),
                packages={k: v for k, v in record.packages.items() if k in _WORTH_KEEPING},
                seconds=round(seconds, 3),
                metrics=measurements.from_events(output, order.chosen.workload),
            )
            measurements.write(measured, output / measurements.RESULT)
        yield measured


def _train(order: Order, site: Site, home: Path, output: Path) -> float:
    name, workload = order.chosen.name, order.chosen.workload
    known = {
        "output": output,
        "workloads": catalogue.FOLDER,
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
    hint = f"Its limit is `timeout`, under [tool.jaxci.perf.{name}]." * finished.timed_out
    finished.check(PerfError, f"training {name}", hint)
    return seconds
