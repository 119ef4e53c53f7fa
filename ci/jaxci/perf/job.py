"""`perf` from start to finish: baseline, site, runs, and the gate or a new baseline."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from jaxci.perf import baselines, gate, in_venv, measurements, preparing, training
from jaxci.perf.catalogue import Chosen
from jaxci.perf.gate import Reading
from jaxci.perf.measurements import Measurement, Series
from jaxci.perf.model import WALL_TIME, Metric
from jaxci.perf.preparing import Order
from jaxci.projects.model import Project
from jaxci.results.cases import Case
from jaxci.results.perf import Curve, MetricRecord, PerfRecord
from jaxci.results.record import Record
from jaxci.results.recording import Recording
from jaxci.settings import declared
from jaxci.settings.values import Settings
from jaxci.system import console
from jaxci.system.cache import Cache
from jaxci.system.errors import SettingsError, TestsFailedError
from jaxci.system.runner import Runner
from jaxci.venvs import cache_cleanup


def run(
    order: Order,
    results: Sequence[Path],
    project: Project,
    settings: Settings,
    recording: Recording,
    runner: Runner,
    *,
    update: bool,
    fresh: bool,
) -> None:
    """With `results`, nothing is trained."""
    chosen, named, journal = order.chosen, settings[declared.PERF_BASELINE], runner.journal
    given = [measurements.read_result(path, chosen.workload) for path in results]
    for path, result in zip(results, given, strict=True):
        baselines.require_same_case(result, chosen, console.short_path(path))
    if given:
        recording.record.unproved.append("the training itself: its results were given")
    elif not chosen.workload.command:
        raise SettingsError(
            f"the workload {chosen.name} has no command, so it only gates results that exist",
            hint=f"Name one with --result, or add a command under [tool.jaxci.perf.{chosen.name}].",
        )
    # Results come from another machine, whose backend this one's says nothing about.
    backend = recording.record.backend = (given and given[0].backend) or order.backend.name
    path = baselines.own_path(named, chosen, backend)
    if update:
        baselines.require_replaceable(path, chosen)
    baseline = None if update else baselines.load(named, chosen, backend)

    if given:
        runs = given
    else:
        order = replace(order, rehearses=update and WALL_TIME in chosen.workload.metrics)
        with _training(order, project, settings, recording, runner, fresh=fresh) as trained:
            if baseline:
                baselines.require_same_devices(baseline, training.devices_of(recording.record))
            runs = list(_until_settled(trained, order, baseline) if baseline else trained)
    if baseline:
        for result in given:
            baselines.require_same_devices(baseline, result.devices)
        if runs:
            _judge(chosen, runs, baseline, recording)
        return
    with journal.step("write baseline") as step:
        step.detail = console.short_path(path)
        journal.action(f"write the mean of the runs to {step.detail}")
        if not runner.dry_run:
            baselines.update(path, chosen, backend, runs, journal)
            step.detail += f", the mean of {console.plural(len(runs), 'run')}"


def install(
    order: Order,
    project: Project,
    settings: Settings,
    record: Record,
    runner: Runner,
    *,
    fresh: bool,
) -> None:
    """For Nox's `--install-only`. An image needs nothing installed."""
    if order.python:
        chosen, python, backend = order.chosen, order.python, order.backend
        with (
            Cache(settings[declared.CACHE_DIR], runner.journal, fresh=fresh) as cache,
            cache_cleanup.around(cache, settings[declared.CACHE_LIMIT]),
            in_venv.installed(
                chosen, python, project, backend, settings, cache, runner, record
            ) as env,
        ):
            runner.journal.note(f"the venv is {env['VIRTUAL_ENV']}")


@contextmanager
def _training(
    order: Order,
    project: Project,
    settings: Settings,
    recording: Recording,
    runner: Runner,
    *,
    fresh: bool,
) -> Iterator[Iterator[Measurement]]:
    record = recording.record
    folder = settings[declared.ARTIFACTS_DIR] / record.session
    with (
        Cache(settings[declared.CACHE_DIR], runner.journal, fresh=fresh) as cache,
        cache_cleanup.around(cache, settings[declared.CACHE_LIMIT]),
    ):
        if not runner.dry_run:
            training.forget(folder)
        with preparing.prepared(order, project, settings, cache, runner, recording) as site:
            yield training.runs(order, site, project.home, folder, record)


def _until_settled(
    runs: Iterable[Measurement], order: Order, baseline: Measurement
) -> Iterator[Measurement]:
    done = []
    for one in runs:
        done.append(one)
        yield one
        if gate.is_settled(_readings(order.chosen, done, baseline), order.repeats):
            return


def _readings(
    chosen: Chosen, runs: Sequence[Measurement], baseline: Measurement
) -> dict[str, list[Reading]]:
    return {
        name: [gate.reading(name, metric, one, baseline) for one in runs]
        for name, metric in chosen.workload.metrics.items()
    }


def _judge(
    chosen: Chosen, runs: Sequence[Measurement], baseline: Measurement, recording: Recording
) -> None:
    made = PerfRecord(chosen.name, chosen.case)
    recording.record.perf.append(made)
    for name, readings in _readings(chosen, runs, baseline).items():
        metric, found = chosen.workload.metrics[name], gate.verdict(readings)
        unit = metric.unit or "s" * (name == WALL_TIME)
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
        with recording.journal.step(name) as step:
            step.outcome, step.detail = "passed" if found.passed else "failed", said
        if recording.journal.dry_run:
            console.say(f"      {said}")
        case = f"{recording.record.session}::{name}"
        recording.cases[case] = (
            Case(case, "passed")
            if found.passed
            else Case(case, "failed", message=said, output=f"It has to be {rule}.")
        )
    if failed := [metric.name for metric in made.metrics if not metric.passed]:
        is_complete = all(metric.value is not None for metric in made.metrics)
        raise TestsFailedError(
            f"{' and '.join(failed)} {'is' if len(failed) == 1 else 'are'} outside the gate",
            hint="If that change is meant, --update makes a new baseline." * is_complete,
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
