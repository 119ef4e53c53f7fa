"""Reads what `bisect` is given, and sets the search up."""

import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from jaxci.cell import last_green
from jaxci.cell.context import Context
from jaxci.commands.reproduce import differences, environment, plan
from jaxci.commands.reproduce.checkout import CheckoutRestorer
from jaxci.config import declared
from jaxci.results import record as records
from jaxci.results.record import Record
from jaxci.results.recorder import CHANGES, DURATIONS, RECORD, WHEELS
from jaxci.system import RecordError, SettingsError, console, files
from . import history as histories
from .ends import GoodEnd
from .failure import Failure
from .history import History
from .investigation import Investigation
from .replays import Replayer, Train
from .trials import Trials

_JOBS = ("test", "check", "build", "bazel", "run", "perf")


def red_record(path: Path) -> tuple[Record, Path]:
    """With its folder. Of a folder of many, the first red one, and one of the CPU if there is."""
    found = _records_in(path)
    red = [
        each for each in found if each[0].outcome in ("failed", "error") and each[0].job in _JOBS
    ]
    if not red:
        said = f"its outcome is {found[0][0].outcome}" if len(found) == 1 else "no cell has failed"
        raise RecordError(f"{console.short_path(path)} has no failure to trace: {said}")
    record, folder = min(red, key=lambda each: each[0].backend != "cpu")
    if not record.sources and record.job != "perf":
        raise RecordError(
            f"{record.session} stopped before it had read its sources, so there is nothing to vary",
            hint=f"It said: {(record.error or {}).get('message')}",
        )
    if record.job != "perf":
        plan.cell_of(record)
    return record, folder


def _records_in(path: Path) -> list[tuple[Record, Path]]:
    is_one = not path.is_dir() or (path / RECORD).exists()
    paths = [path / RECORD if path.is_dir() else path] if is_one else sorted(path.rglob(RECORD))
    return [(records.read(each), each.resolve().parent) for each in paths]


def investigation(
    bad: Record, beside: Path, here: Path, context: Context, train: Train, repeat: int
) -> Investigation:
    settings, cache = context.settings, context.cache
    restorer = CheckoutRestorer(here, settings.outputs, cache, context.runner)
    history = History(bad, restorer.restore(bad, beside), context)
    notes = [f"in the bad run, {difference}" for difference in restorer.differences]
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
        for path in (beside / name for name in (CHANGES, DURATIONS, WHEELS)):
            if path.exists():
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, kept / path.name)
        records.write(bad, kept / RECORD)
    if bad.checkout and bad.checkout.changes:
        history.patches[bad.checkout.changes] = kept / CHANGES
    failure = Failure.of(bad)
    history.keep_if_new(failure.files)
    replayer = Replayer(history, kept, settings, train, _baseline(bad, history.home, kept))
    return Investigation(Trials(replayer, failure, folder, repeat), history, notes=notes)


def _baseline(bad: Record, home: Path, kept: Path) -> Path | None:
    """A copy of a gate's baselines, where they would otherwise move with the commit."""
    recorded = bad.settings.get(declared.PERF_BASELINE.name, {}).get("value", "")
    path = Path(environment.moved(recorded, bad, home))
    if bad.job != "perf" or not path.is_relative_to(home) or not path.exists():
        return None
    copy = kept / path.name
    if not copy.exists():
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, copy)
    return copy


def good_end(named: str | None, bad: Record, here: Path, history: History) -> GoodEnd:
    """What `--good` names: a record or a folder of them, a commit, or a date."""
    context = history.context
    if named is None:
        found = last_green.find(here, bad.session, context.settings)
        with suppress(RecordError):
            return _of_record(*found, history, is_guess=True) if found else GoodEnd()
        return GoodEnd()
    if named and Path(named).exists():
        green = [each for each in _records_in(Path(named)) if each[0].outcome == "passed"]
        if Path(named).is_dir() and not (Path(named) / RECORD).exists():
            if not (green := [each for each in green if each[0].session == bad.session]):
                console.warn(f"{named} has no green {bad.session}, so a good end is looked for")
                return GoodEnd()
            leg = bad.settings.get(declared.LEG.name)
            green.sort(key=lambda each: each[0].settings.get(declared.LEG.name) != leg)
        green = green or _records_in(Path(named))
        if (green[0][0].job, green[0][0].backend) != (bad.job, bad.backend):
            raise RecordError(
                f"{named} is of {green[0][0].session}, and the bad run of {bad.session}"
            )
        return _of_record(*green[0], history, is_guess=False)
    if bad.checkout and (commit := histories.commit_named(named, here, context)):
        history.require(commit)
        return GoodEnd(commit=commit)
    with suppress(ValueError):
        if moment := declared.AS_OF.kind.parse(named):
            return GoodEnd(moment=moment)
    raise SettingsError(
        f"--good {named!r} is no record, no commit of this repository and no date",
        hint="A date is written 2026-06-01.",
    )


def _of_record(good: Record, beside: Path, history: History, *, is_guess: bool) -> GoodEnd:
    if good.checkout and history.bad.checkout:
        history.require(good.checkout.commit)
        for difference in differences.unsaved(good.checkout):
            history.context.journal.note(f"in the good run, {difference}")
        if changes := good.checkout.changes:
            if not (beside / CHANGES).is_file() or files.sha256(beside / CHANGES) != changes:
                raise RecordError(f"the good run had uncommitted changes, which {beside} lacks")
            history.patches[changes] = history.context.cache.folder("bisections", changes) / CHANGES
            shutil.copyfile(beside / CHANGES, history.patches[changes])
    return GoodEnd(good, is_guess=is_guess)
