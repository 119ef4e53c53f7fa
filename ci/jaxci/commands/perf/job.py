"""`perf` from start to finish: baseline, site, runs, and the gate or a new baseline."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from jaxci.cell.context import Context
from jaxci.config import Project, declared
from jaxci.results.cases import Case
from jaxci.results.record import Curve, MetricRecord, PerfRecord, Record
from jaxci.results.recorder import Recorder
from jaxci.system import SettingsError, TestsFailedError, console
from . import baselines, gate, in_venv, measurements, trainer
from .gate import Reading
from .measurements import Measurement, Series
from .site import TrainingSpec, prepared
from .workloads import WALL_TIME, Metric, WorkloadCase


def run(
    spec: TrainingSpec,
    results: Sequence[Path],
    project: Project,
    context: Context,
    recorder: Recorder,
    *,
    update: bool,
) -> None:
    """Trains, or takes the `results` instead, and then gates the runs or writes the baseline."""
    settings, runner = context.settings, context.runner
    chosen, named, journal = spec.chosen, settings[declared.PERF_BASELINE], runner.journal
    given = [measurements.read_result(path, chosen.workload) for path in results]
    for path, result in zip(results, given, strict=True):
        baselines.require_same_case(result, chosen, console.short_path(path))
    if given:
        recorder.record.unproved.append("the training itself: its results were given")
    elif not chosen.workload.command:
        raise SettingsError(
            f"the workload {chosen.name} has no command, so it only gates results that exist",
            hint=f"Name one with --result, or add a command under [tool.jaxci.perf.{chosen.name}].",
        )
    # Results come from another machine, whose backend this one's says nothing about.
    backend = recorder.record.backend = (given and given[0].backend) or spec.backend.name
    path = baselines.own_path(named, chosen, backend)
    if update:
        baselines.require_replaceable(path, chosen)
    baseline = None if update else baselines.load(named, chosen, backend)

    if given:
        runs = given
    else:
        spec = replace(spec, rehearses=update and WALL_TIME in chosen.workload.metrics)
        with _training(spec, project, context, recorder) as trained:
            if baseline:
                baselines.require_same_devices(baseline, trainer.by_kind(recorder.record.devices))
            runs = list(_until_settled(trained, spec, baseline) if baseline else trained)
    if baseline:
        for result in given:
            baselines.require_same_devices(baseline, result.devices)
        if runs:
            _judge(chosen, runs, baseline, recorder)
        return
    with journal.step("write baseline") as step:
        step.detail = console.short_path(path)
        journal.action(f"write the mean of the runs to {step.detail}")
        if not runner.dry_run:
            baselines.update(path, chosen, backend, runs, journal)
            step.detail += f", the mean of {console.plural(len(runs), 'run')}"


def install(spec: TrainingSpec, project: Project, context: Context, record: Record) -> None:
    """Makes the venv alone, for Nox's `--install-only`. An image needs nothing installed."""
    if spec.python:
        chosen, python, backend = spec.chosen, spec.python, spec.backend
        with (
            context.cleaning_cache(),
            in_venv.installed(chosen, python, project, backend, context, record) as env,
        ):
            context.journal.note(f"the venv is {env['VIRTUAL_ENV']}")


@contextmanager
def _training(
    spec: TrainingSpec, project: Project, context: Context, recorder: Recorder
) -> Iterator[Iterator[Measurement]]:
    record = recorder.record
    folder = context.settings[declared.ARTIFACTS_DIR] / record.session
    if not context.runner.dry_run:
        trainer.forget(folder)
    with context.cleaning_cache(), prepared(spec, project, context, recorder) as site:
        devices = trainer.by_kind(record.devices)
        yield trainer.runs(spec, site, project.home, folder, devices, record.packages)


def _until_settled(
    runs: Iterable[Measurement], spec: TrainingSpec, baseline: Measurement
) -> Iterator[Measurement]:
    done = []
    for one in runs:
        done.append(one)
        yield one
        if gate.is_settled(_readings(spec.chosen, done, baseline), spec.repeats):
            return


def _readings(
    chosen: WorkloadCase, runs: Sequence[Measurement], baseline: Measurement
) -> dict[str, list[Reading]]:
    return {
        name: [gate.reading(name, metric, one, baseline) for one in runs]
        for name, metric in chosen.workload.metrics.items()
    }


def _judge(
    chosen: WorkloadCase, runs: Sequence[Measurement], baseline: Measurement, recorder: Recorder
) -> None:
    made = PerfRecord(chosen.name, chosen.case)
    recorder.record.perf.append(made)
    for name, readings in _readings(chosen, runs, baseline).items():
        metric, found = chosen.workload.metrics[name], gate.verdict(readings)
        unit = metric.unit or ("s" if name == WALL_TIME else "")
        rule, said = gate.rule(metric), _in_words(metric, found, unit)
        if len(runs) > 1 and not found.problem:
            said += f"; {sum(one.passed for one in readings)} of {len(runs)} runs pass"
        made.metrics.append(
            MetricRecord(name, found.passed, found.value, found.baseline, rule, unit)
        )
        if metric.tag:
            ours, theirs = (m.metrics.get(name, Series([], [])) for m in (found.run, baseline))
            curve = Curve(name, unit, ours.steps, ours.values, theirs.steps, theirs.values)
            made.curves.append(curve)
        with recorder.journal.step(name) as step:
            step.outcome, step.detail = "passed" if found.passed else "failed", said
        if recorder.journal.dry_run:
            console.say(f"      {said}")
        case = f"{recorder.record.session}::{name}"
        recorder.cases[case] = (
            Case(case, "passed")
            if found.passed
            else Case(case, "failed", message=said, output=f"It has to be {rule}.")
        )
    if failed := [metric.name for metric in made.metrics if not metric.passed]:
        is_complete = all(metric.value is not None for metric in made.metrics)
        raise TestsFailedError(
            f"{' and '.join(failed)} {'is' if len(failed) == 1 else 'are'} outside the gate",
            hint="If that change is meant, --update makes a new baseline." if is_complete else "",
        )


def _in_words(metric: Metric, found: Reading, unit: str) -> str:
    if found.value is None or found.baseline is None:
        return f"it {found.problem}"
    text = f"{found.value:.4g} {unit}".strip()
    text += f" at step {found.step}" if found.step is not None and metric.tag else ""
    change = (
        f" ({(found.value - found.baseline) / abs(found.baseline):+.1%})" if found.baseline else ""
    )
    return f"{text}, against {found.baseline:.4g}{change}"
