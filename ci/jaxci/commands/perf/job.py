"""`perf` from start to finish: baseline, site, runs, and the gate or a new baseline."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jaxci.cell import last_green, runs
from jaxci.cell.context import Context
from jaxci.config import Project, Settings, declared
from jaxci.config.workloads import WALL_TIME, Metric, WorkloadCase
from jaxci.results.cases import Case
from jaxci.results.record import Curve, MetricRecord, PerfRecord, Record
from jaxci.results.recorder import Recorder
from jaxci.system import PerfError, SettingsError, TestsFailedError, console
from . import baselines, gate, in_venv, measurements, trainer
from .gate import Reading
from .measurements import Measurement
from .plan import TrainingPlan, decide


def run(
    chosen: WorkloadCase,
    project: Project,
    settings: Settings,
    results: Sequence[Path] = (),
    kind: str = "perf",
    *,
    dry_run: bool = False,
    fresh: bool = False,
    verbose: bool = False,
) -> Record:
    """Trains, or takes the `results` instead.

    The `kind` is `perf` for the gate, `baseline` to write one, or `install` for the venv alone.
    """
    record = runs.new_record(f"{kind}-{chosen.name}-{chosen.case}", kind)
    runs.describe(record, project, settings)
    with (
        runs.recorded(record, settings, dry_run=dry_run) as recorder,
        Context.open(settings, recorder.journal, fresh=fresh, verbose=verbose) as context,
    ):
        plan = decide(chosen, project, settings, context.runner, trains=not results)
        record.backend = plan.backend.name
        if not results:
            runs.save_inputs(project, context, recorder)
        if kind != "install":
            work = _update if kind == "baseline" else _gate
            work(plan, _read(results, chosen, record), context, recorder)
        elif plan.python:
            with context.cleaning_cache(), in_venv.installed(plan, context, record) as env:
                context.journal.note(f"the venv is {env['VIRTUAL_ENV']}")
    if not dry_run:
        last_green.after(record, project.home, settings)
    return record


def _read(results: Sequence[Path], chosen: WorkloadCase, record: Record) -> list[Measurement]:
    given = [measurements.read_result(path, chosen.workload) for path in results]
    for path, result in zip(results, given, strict=True):
        baselines.require_same_case(result, chosen, path)
    if given:
        record.unproved.append("the training itself: its results were given")
        # Results come from another machine, whose backend this one's says nothing about.
        record.backend = given[0].backend or record.backend
    elif not chosen.workload.command:
        raise SettingsError(
            f"the workload {chosen.name} has no command, so it only gates results that exist",
            hint=f"Name one with --result, or add a command under [tool.jaxci.perf.{chosen.name}].",
        )
    return given


def _update(
    plan: TrainingPlan, given: list[Measurement], context: Context, recorder: Recorder
) -> None:
    journal, backend = context.journal, recorder.record.backend
    path = baselines.own_path(context.settings[declared.PERF_BASELINE], plan.chosen, backend)
    baselines.require_replaceable(path, plan.chosen)
    plan = replace(plan, rehearses=WALL_TIME in plan.workload.metrics)
    measured = given or trainer.measure(plan, None, context, recorder)
    with journal.step("write baseline") as step:
        step.detail = console.short_path(path)
        journal.action(f"write the mean of the runs to {step.detail}")
        if not journal.dry_run:
            baselines.update(path, plan.chosen, backend, measured, journal)
            step.detail += f", the mean of {console.plural(len(measured), 'run')}"


def _gate(
    plan: TrainingPlan, given: list[Measurement], context: Context, recorder: Recorder
) -> None:
    named = context.settings[declared.PERF_BASELINE]
    path = baselines.find(named, plan.chosen, recorder.record.backend)
    if not path.exists() and baselines.may_lack(context.settings):
        uncompared = ", ".join(plan.workload.metrics)
        recorder.record.unproved.append(
            f"{uncompared} against a baseline: there is no {console.short_path(path)} yet"
        )
        if measured := given or trainer.measure(replace(plan, repeats=1), None, context, recorder):
            _judge(plan.chosen, measured, None, recorder)
        return
    baseline = baselines.load(named, plan.chosen, recorder.record.backend)
    for result in given:
        baselines.require_same_devices(baseline, result.devices)
    if measured := given or trainer.measure(plan, baseline, context, recorder):
        _judge(plan.chosen, measured, baseline, recorder)


def _judge(
    chosen: WorkloadCase,
    measured: Sequence[Measurement],
    baseline: Measurement | None,
    recorder: Recorder,
) -> None:
    made = PerfRecord(chosen.name, chosen.case)
    recorder.record.perf.append(made)
    metrics = (
        chosen.workload.metrics if baseline else gate.without_baseline(chosen.workload.metrics)
    )
    if not metrics:
        raise PerfError(f"without a baseline, no metric of {chosen.name} could fail")
    for name, readings in gate.readings(metrics, measured, baseline).items():
        metric, found = metrics[name], gate.verdict(readings)
        unit = metric.unit or ("s" if name == WALL_TIME else "")
        rule, said = gate.rule(metric), _in_words(metric, found, unit)
        if len(readings) > 1 and not found.problem:
            said += f"; {sum(one.passed for one in readings)} of {len(readings)} runs pass"
        made.metrics.append(
            MetricRecord(name, found.passed, found.value, found.baseline, rule, unit)
        )
        if metric.tag:
            ours, theirs = (
                found.run.series(name),
                (baseline or Measurement(metrics={})).series(name),
            )
            curve = Curve(name, unit, ours.steps, ours.values, theirs.steps, theirs.values)
            made.curves.append(curve)
        case = Case(f"{recorder.record.session}::{name}", "passed")
        with recorder.journal.step(name) as step:
            step.detail = said
            if not found.passed:
                step.outcome = "failed"
                case = Case(case.id, "failed", message=said, output=f"It has to be {rule}.")
        recorder.cases[case.id] = case
        if recorder.journal.dry_run:
            console.say(f"      {said}")
    if failed := [metric.name for metric in made.metrics if not metric.passed]:
        is_complete = baseline and all(metric.value is not None for metric in made.metrics)
        raise TestsFailedError(
            f"{' and '.join(failed)} {'is' if len(failed) == 1 else 'are'} outside the gate",
            hint="If that change is meant, --update makes a new baseline." if is_complete else "",
        )


def _in_words(metric: Metric, found: Reading, unit: str) -> str:
    if found.value is None:
        return f"it {found.problem}"
    text = f"{found.value:.4g} {unit}".strip()
    if found.step is not None and metric.tag:
        text += f" at step {found.step}"
    if found.baseline is None:
        return f"{text}, with no baseline"
    text += f", against {found.baseline:.4g}"
    if found.baseline:
        text += f" ({(found.value - found.baseline) / abs(found.baseline):+.1%})"
    return text
