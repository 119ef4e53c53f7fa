"""Where a case's baseline is, whether it is one for this run, and making a new one."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from jaxci.config import Settings, declared
from jaxci.config.workloads import WorkloadCase
from jaxci.system import Journal, PerfError, console
from . import gate, measurements
from .measurements import Measurement


def is_file(named: Path) -> bool:
    return not named.is_dir() and (named.exists() or named.suffix.lower() == ".json")


def own_path(named: Path, chosen: WorkloadCase, backend: str) -> Path:
    return named if is_file(named) else named / f"{chosen.name}-{chosen.case}-{backend}.json"


def find(named: Path, chosen: WorkloadCase, backend: str) -> Path:
    """Where it is, or would be."""
    path, toolbox = own_path(named, chosen, backend), named / f"{chosen.case}.json"
    return toolbox if not path.exists() and toolbox.is_file() else path


def may_lack(settings: Settings) -> bool:
    """A path that the user has given must exist, or a slip in it would switch the gate off."""
    is_found = (
        not settings.is_set(declared.PERF_BASELINE) or settings[declared.PERF_BASELINE].is_dir()
    )
    return is_found and not settings[declared.PERF_NEEDS_BASELINE]


def load(named: Path, chosen: WorkloadCase, backend: str) -> Measurement:
    path = find(named, chosen, backend)
    if not path.exists():
        raise PerfError(
            f"there is no baseline {console.short_path(path)}, so nothing can be gated",
            hint="The same command with --update makes one. Or name one with --baseline.",
        )
    baseline = measurements.read(path, is_baseline=True)
    require_same_case(baseline, chosen, path)
    gate.check_baseline(chosen.workload.metrics, baseline, console.short_path(path))
    return baseline


def require_same_case(found: Measurement, chosen: WorkloadCase, path: Path) -> None:
    """Refuses a file of another workload or case. Toolbox's files do not say theirs."""
    if found.workload and (found.workload, found.case) != (chosen.name, chosen.case):
        raise PerfError(
            f"{console.short_path(path)} is of {found.workload}, case {found.case}, and this is "
            f"{chosen.name}, case {chosen.case}",
            hint="Name that workload and --case, or another file.",
        )


def require_same_devices(baseline: Measurement, devices: Mapping[str, int]) -> None:
    """Refuses a baseline of other devices: any GPU beats a CPU's, however slow it has become."""

    def in_words(kinds: Mapping[str, int]) -> str:
        return ", ".join(f"{count} × {kind}" for kind, count in kinds.items())

    if baseline.devices and devices and baseline.devices != devices:
        raise PerfError(
            f"the baseline is of {in_words(baseline.devices)}, and this is {in_words(devices)}",
            hint="Keep a folder of baselines for each kind of machine, in JAXCI_PERF_BASELINE.",
        )


def require_replaceable(path: Path, chosen: WorkloadCase) -> None:
    """Refuses to replace a file that is not this case's baseline, as after a typing slip."""
    if path.exists() and path.stat().st_size:
        try:
            require_same_case(measurements.read(path), chosen, path)
        except PerfError as error:
            error.hint = "--update replaces only a baseline of the same case. Delete it first."
            raise


def update(
    path: Path, chosen: WorkloadCase, backend: str, runs: Sequence[Measurement], journal: Journal
) -> None:
    """Writes the runs' mean as the baseline, unless one diverged or breaks a fixed bound."""
    metrics = chosen.workload.metrics
    for number, run in enumerate(runs, 1):
        try:
            gate.check_baseline(metrics, run, f"run {number}")
        except PerfError as error:
            raise PerfError(f"{error.message}, so no baseline was written") from None
    mean = measurements.average(runs)
    mean = msgspec.structs.replace(mean, workload=chosen.name, case=chosen.case, backend=backend)
    for name, metric in metrics.items():
        if not (own := gate.reading(name, metric, mean, mean)).passed:
            raise PerfError(
                f"{name} is {own.value:.4g}, and has to be {gate.rule(metric)}, so no baseline "
                "was written"
            )
        if outside := sum(not gate.reading(name, metric, run, mean).passed for run in runs):
            journal.note(
                f"{outside} of these {len(runs)} runs would fail on {name} against their own mean. "
                "Use a quieter machine, or a wider tolerance"
            )
    measurements.write(mean, path)
