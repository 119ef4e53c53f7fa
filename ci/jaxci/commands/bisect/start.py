"""Reads what `bisect` is given, and sets the search up."""

import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from jaxci.cell import last_green
from jaxci.cell.context import Context
from jaxci.cell.sources import git
from jaxci.commands.report import expected
from jaxci.commands.reproduce import checkout, differences, environment, plan
from jaxci.config import declared
from jaxci.results import record as records
from jaxci.results.record import Record
from jaxci.results.recorder import CHANGES, DURATIONS, RECORD, WHEELS
from jaxci.system import RecordError, SettingsError, console, files
from .ends import GoodEnd
from .failure import Failure
from .figures import Metric
from .history import History
from .investigation import Investigation
from .replays import Replayer, Train
from .trials import Trials

_JOBS = ("test", "check", "build", "bazel", "run", "perf")


class Run(NamedTuple):
    record: Record
    folder: Path


def red_run(path: Path) -> Run:
    """Of a folder of many, the red one that is most worth tracing."""
    found = _runs_in(path)
    red = [run for run in found if run.record.outcome in ("failed", "error")]
    red = [run for run in red if run.record.job in _JOBS]
    if not red:
        said = "no cell has failed"
        if len(found) == 1:
            said = f"its outcome is {found[0].record.outcome}"
        raise RecordError(f"{console.short_path(path)} has no failure to trace: {said}")
    tolerated = _tolerated(path)
    record, folder = min(red, key=lambda run: _drawbacks(run.record, tolerated))
    if not record.sources and record.job != "perf":
        raise RecordError(
            f"{record.session} stopped before it had read its sources, so there is nothing to vary",
            hint=f"It said: {(record.error or {}).get('message')}",
        )
    if record.job != "perf":
        plan.cell_of(record)
    return Run(record, folder)


def _drawbacks(record: Record, tolerated: Collection[str]) -> tuple[bool, ...]:
    """The worst first. A pin helps only where JAX is a release."""
    leg = record.settings.get(declared.LEG.name, {}).get("value")
    is_nightly = record.settings.get(declared.JAX_FROM.name, {}).get("value") == "nightly"
    return leg in tolerated, record.backend != "cpu", is_nightly


def _tolerated(folder: Path) -> set[str]:
    """The rows that do not decide the verdict, if the folder has its matrix."""
    with suppress(RecordError):
        return {row.leg for row in expected.read(folder / "matrix.json") if not row.blocking}
    return set()


def _holds_many(path: Path) -> bool:
    return path.is_dir() and not (path / RECORD).exists()


def _runs_in(path: Path) -> list[Run]:
    paths = [path / RECORD if path.is_dir() else path]
    if _holds_many(path):
        paths = sorted(path.rglob(RECORD))
    return [Run(records.read(each), each.resolve().parent) for each in paths]


def investigation(
    red: Run, here: Path, context: Context, train: Train, repeat: int
) -> Investigation:
    bad, cache = red.record, context.cache
    copy = checkout.restore(bad, red.folder, here, context)
    notes = [f"in the bad run, {difference}" for difference in copy.differences]
    for note in notes:
        context.journal.note(note)
    folder = cache.folder("bisections", files.digest(msgspec.to_builtins(bad)))
    if not cache.take(folder):
        raise RecordError("another `bisect` is at work on this record")
    if cache.fresh:
        files.remove_tree(folder)
    # A run in the user's project would replace the record, and what lies beside it.
    kept = folder / "bad"
    if not (kept / RECORD).exists():
        files.remove_tree(kept)
        kept.mkdir(parents=True)
        for name in (CHANGES, DURATIONS, WHEELS):
            _copy_once(red.folder / name, kept)
        records.write(bad, kept / RECORD)
    failure = Failure.of(bad)
    history = History(bad, copy, failure.files, context)
    if bad.checkout and bad.checkout.changes:
        history.patches[bad.checkout.changes] = kept / CHANGES
    replayer = Replayer(history, kept, context.settings, train, _baseline(bad, copy.home, kept))
    trials = Trials(replayer.run, failure, Metric.failed_in(bad), folder, repeat)
    return Investigation(trials, history, notes=notes)


def _copy_once(path: Path, folder: Path) -> Path:
    target = folder / path.name
    if path.exists() and not target.exists():
        copy = shutil.copytree if path.is_dir() else shutil.copyfile
        copy(path, target)
    return target


def _baseline(bad: Record, home: Path, kept: Path) -> Path | None:
    """A copy of a gate's baselines, where they would otherwise move with the commit."""
    recorded = bad.settings.get(declared.PERF_BASELINE.name, {}).get("value", "")
    path = Path(environment.moved(recorded, bad, home))
    if bad.job != "perf" or not path.is_relative_to(home) or not path.exists():
        return None
    return _copy_once(path, kept)


def good_end(named: str | None, here: Path, history: History) -> GoodEnd:
    """What `--good` names: a record or a folder of them, a commit, or a date."""
    bad, context = history.bad, history.context
    if named is None:
        with suppress(RecordError):
            if found := last_green.find(here, bad.session, context.settings):
                return GoodEnd(_admitted(Run(*found), history), is_guess=True)
        return GoodEnd()
    if named and Path(named).exists():
        run = _green_run(named, bad)
        return GoodEnd(run and _admitted(run, history))
    if bad.checkout and (commit := git.commit_of(context.runner, here, named)):
        history.require(commit)
        return GoodEnd(commit=commit)
    with suppress(ValueError):
        if moment := declared.AS_OF.kind.parse(named):
            return GoodEnd(moment=moment)
    raise SettingsError(
        f"--good {named!r} is no record, no commit of this repository and no date",
        hint="A date is written 2026-06-01.",
    )


def _green_run(named: str, bad: Record) -> Run | None:
    """Of a folder of many, a green one of the same session, and of the same leg if there is."""
    runs = _runs_in(Path(named))
    if _holds_many(Path(named)):
        runs = [run for run in runs if run.record.session == bad.session]
        if not (runs := [run for run in runs if run.record.outcome == "passed"]):
            console.warn(f"{named} has no green {bad.session}, so a good end is looked for")
            return None
    leg = bad.settings.get(declared.LEG.name)
    run = min(runs, key=lambda run: run.record.settings.get(declared.LEG.name) != leg)
    if (run.record.job, run.record.backend) != (bad.job, bad.backend):
        raise RecordError(f"{named} is of {run.record.session}, and the bad run of {bad.session}")
    return run


def _admitted(run: Run, history: History) -> Record:
    """The good run's record, once `history` has all that it takes to check that run out."""
    good, patch = run.record.checkout, run.folder / CHANGES
    if good and history.bad.checkout:
        history.require(good.commit)
        for difference in differences.unsaved(good):
            history.context.journal.note(f"in the good run, {difference}")
        if good.changes:
            if not checkout.has_changes(good, patch):
                raise RecordError(f"the good run had uncommitted changes, which {run.folder} lacks")
            kept = history.context.cache.folder("bisections", good.changes) / CHANGES
            history.patches[good.changes] = shutil.copyfile(patch, kept)
    return run.record
