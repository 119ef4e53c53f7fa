"""jaxci's own time and memory for very many results: taking them in, and writing them out."""

import json
import subprocess
import sys
import time
from pathlib import Path

from jaxci.cell.testing import history
from jaxci.cell.testing.monitor import Monitor
from jaxci.guest import protocol
from jaxci.results import cases, recorder
from jaxci.results.record import Record

_SIZES = (65_000, 650_000)


def measure(folder):
    found = []
    for size in _SIZES:
        events = folder / f"events-{size}"
        events.mkdir()
        _write_events(events / "1.events", size)
        argv = [sys.executable, "-m", "benchmarks.scaling", events]
        found.append(json.loads(subprocess.check_output(argv, text=True).splitlines()[-1]))
        print("{count:>9,} results {seconds:6.2f} s {mib:5.0f} MiB".format(**found[-1]))
    print(f"10 × the results take {found[1]['seconds'] / found[0]['seconds']:.1f} × the time")


def _write_events(path, size):
    """As pytest's processes write them. One test in ten is skipped, one in a thousand failed."""
    with path.open("w") as file:
        for n in range(size):
            name = f"tests/some_module_{n // 250}_test.py::SomeOperatorTests::testWithParameters{n}"
            case = {"id": name, "outcome": "passed", "seconds": n % 97 / 100}
            case |= {"outcome": "skipped", "message": "not on this backend"} if n % 10 == 1 else {}
            case |= (
                {"outcome": "failed", "message": "no", "output": "x" * 4000}
                if n % 1000 == 0
                else {}
            )
            events = protocol.Began(name), protocol.CacheUse(), protocol.Result(case, True, "")
            file.writelines(json.dumps([type(e).__name__, *e]) + "\n" for e in events)


def _take_in(folder):
    began = time.perf_counter()
    with recorder.recording(Record(session="scaling"), folder / "artifacts") as run:
        monitor, phase = Monitor(folder, 0), {}
        monitor.close(None)
        for source, target in ((monitor.result.cases, phase), (phase, run.cases)):
            for case in source.values():
                cases.add(target, case)
        known = history.History()
        known.learn(phase.values(), monitor.result.compiling)
        history.save(known, folder / "history.json")
        json.dumps(history.load(folder / "history.json").durations)
    peak = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    figures = {"seconds": time.perf_counter() - began, "mib": int(peak.split()[1]) / 1024}
    print(json.dumps(figures | {"count": sum(run.record.tests.values())}))


if __name__ == "__main__":
    _take_in(Path(sys.argv[1]))
