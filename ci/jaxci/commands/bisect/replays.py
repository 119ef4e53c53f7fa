"""One run of a trial: what it replays, and its replay in the search's checkout."""

import copy
import io
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from jaxci.cell.testing import arguments
from jaxci.commands.reproduce import environment, plan as replay_plan
from jaxci.commands.reproduce.plan import ReplayOptions
from jaxci.config import Settings, declared
from jaxci.config.projects import discovery
from jaxci.executors import dispatch
from jaxci.results import record as records
from jaxci.results.cases import Case
from jaxci.results.record import Record
from jaxci.results.recorder import RECORD, WHEELS
from jaxci.system import JaxciError, files
from .failure import Failure
from .history import History

Scope = Literal["tests", "files", "all"]
"""How much of the run a trial repeats."""

Train = Callable[[Path, Mapping[str, str]], Record]
"""Runs `perf` in a project, with that whole environment."""

# Without these, a trial could leave something in the job's summary, or wait for a person.
_OF_GITHUB = ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT", "GITHUB_EVENT_PATH")


@dataclass(frozen=True)
class TrialPlan:
    record: Record
    only_failed: bool
    overrides: Mapping[str, str]


def plan(wanted: Record, failure: Failure, scope: Scope, as_of: str) -> TrialPlan:
    record = copy.deepcopy(wanted)
    overrides = {declared.CHANGED.name: "0", declared.TEST_RETRIES.name: "0"}
    if as_of:
        overrides[declared.AS_OF.name] = as_of
    if record.packages:
        # The pins say which versions, and a lock file or a date would contradict them.
        for setting in (declared.JAX_VERSION, declared.AS_OF):
            record.settings.pop(setting.name, None)
        overrides[declared.RESOLUTION.name] = "highest"
    only_failed = scope != "all" and failure.is_of_pytest
    if only_failed:
        by_file = [Case(name, "failed") for name in failure.files]
        record.failures = failure.tests if scope == "tests" else by_file
        record.pytest_args = _naming_only(failure.files, record.pytest_args)
    return TrialPlan(record, only_failed, overrides)


def _naming_only(failing: list[str], args: list[str]) -> list[str]:
    """Another file that the run has named need not be in an earlier commit."""
    endings = tuple(f"/{name}" for name in failing)
    named, others = set(), []
    for path in arguments.parse(args).paths:
        file = path.partition("::")[0]
        if f"/{file}".endswith(endings):
            named.add(file)
        else:
            others.append(path)
    return arguments.without(args, others) if len(named) == len(failing) else args


@dataclass(frozen=True)
class Replayer:
    history: History
    beside: Path
    """The folder of the bad record."""
    local: Settings
    train: Train
    baseline: Path | None
    """That of the bad run, by which every training is gated."""

    def run(self, trial: TrialPlan, kept: Path) -> Record:
        """Copies what it leaves to `kept`, but for its record and its wheels."""
        wanted, overrides = trial.record, dict(trial.overrides)
        for name, given in self.local.values.items():
            if name.startswith("JAXCI_SLURM") and given.value:
                overrides[name] = given.value
        hidden = {name: os.environ.pop(name) for name in _OF_GITHUB if name in os.environ}
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                self.history.check_out(wanted)
                if wanted.job == "perf":
                    made = self._train(wanted, overrides)
                else:
                    made = self._replay(
                        wanted, ReplayOptions(trial.only_failed, overrides=overrides)
                    )
        except JaxciError as error:
            said = {"message": error.message, "hint": error.hint}
            return Record(session=wanted.session, job=wanted.job, outcome="error", error=said)
        finally:
            os.environ.update(hidden)
        folder = self.history.home / declared.ARTIFACTS_DIR.default / made.session
        if folder.is_dir():
            shutil.copytree(folder, kept, ignore=shutil.ignore_patterns(RECORD, WHEELS))
        return made

    def _replay(self, wanted: Record, options: ReplayOptions) -> Record:
        project = discovery.load(self.history.home)
        planned = replay_plan.make(wanted, self.beside, project, self.local, options)
        planned.lay_out()
        settings = dict(planned.spec.settings)
        settings.pop(declared.HALT.name, None)
        env = {**planned.spec.env, **dict.fromkeys(_OF_GITHUB)}
        spec = replace(planned.spec, settings=settings, env=env)
        if self.local[declared.SLURM] and wanted.job != "build":
            # Nodes often reach no index. If this fails, so will the job, and its record says why.
            dispatch.run_cell(replace(spec, install_only=True))
        return dispatch.run_cell(spec)

    def _train(self, wanted: Record, overrides: Mapping[str, str]) -> Record:
        home = self.history.home
        pins = home / declared.ARTIFACTS_DIR.default / "pins.json"
        files.make_ignored_folder(pins.parent)
        records.write(wanted, pins)
        changes, _ = environment.for_replay(wanted, home, self.local)
        env = {**self.local.environ, **changes, **overrides, **dict.fromkeys(_OF_GITHUB)}
        env[declared.PINS_FROM.name] = str(pins)
        if self.baseline:
            env[declared.PERF_BASELINE.name] = str(self.baseline)
        return self.train(home, {name: value for name, value in env.items() if value is not None})
