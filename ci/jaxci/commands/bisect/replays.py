"""Runs one trial: the replay of a record, in the search's checkout."""

import copy
import io
import os
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from jaxci.cell.spec import CellSpec
from jaxci.cell.testing import arguments
from jaxci.commands.reproduce import environment, plan
from jaxci.commands.reproduce.plan import ReplayOptions
from jaxci.config import Settings, declared
from jaxci.config.projects import discovery
from jaxci.executors import dispatch
from jaxci.results import record as records
from jaxci.results.cases import Case
from jaxci.results.record import Record
from jaxci.system import JaxciError, files
from .failure import Failure
from .history import History

Scope = Literal["tests", "files", "all"]
"""How much of the run a trial repeats."""

Train = Callable[[Path, Mapping[str, str]], Record]
"""Runs `perf` in a project, with that whole environment."""

# Without these, a trial could leave something in the job's summary, or wait for a person.
_OF_GITHUB = ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT", "GITHUB_EVENT_PATH")


@dataclass
class Replayer:
    history: History
    beside: Path
    """The folder of the bad record."""
    local: Settings
    train: Train
    baseline: Path | None = None
    """That of the bad run, by which every training is gated."""

    def run(
        self, wanted: Record, failure: Failure, scope: Scope, as_of: str
    ) -> tuple[Record, Path]:
        """The trial's record, and the folder that it is in."""
        home, hidden = (
            self.history.home,
            {n: os.environ.pop(n) for n in _OF_GITHUB if n in os.environ},
        )
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                self.history.check_out(wanted)
                made = self._replay(copy.deepcopy(wanted), failure, scope, as_of)
        except JaxciError as error:
            made = Record(session=wanted.session, job=wanted.job, outcome="error")
            made.error = {"message": error.message, "hint": error.hint}
            files.remove_tree(home / declared.ARTIFACTS_DIR.default / made.session)
        finally:
            os.environ.update(hidden)
        return made, home / declared.ARTIFACTS_DIR.default / made.session

    def _replay(self, wanted: Record, failure: Failure, scope: Scope, as_of: str) -> Record:
        home = self.history.home
        overrides = {declared.CHANGED.name: "0", declared.TEST_RETRIES.name: "0"}
        overrides |= {declared.AS_OF.name: as_of} if as_of else {}
        overrides |= {
            n: v.value
            for n, v in self.local.values.items()
            if n.startswith("JAXCI_SLURM") and v.value
        }
        if wanted.packages:
            # The pins say which versions, and a lock file or a date would contradict them.
            for setting in (declared.JAX_VERSION, declared.AS_OF):
                wanted.settings.pop(setting.name, None)
            overrides[declared.RESOLUTION.name] = "highest"
        if wanted.job == "perf":
            return self._train(wanted, overrides)
        is_narrowed = scope != "all" and bool(failure.tests) and wanted.job in ("test", "check")
        if is_narrowed:
            by_file = [Case(name, "failed") for name in failure.files]
            wanted.failures = failure.tests if scope == "tests" else by_file
            wanted.pytest_args = self._only_their_files(wanted, failure)
        options = ReplayOptions(failed=is_narrowed, overrides=overrides)
        planned = plan.make(wanted, self.beside, discovery.load(home), self.local, options, [])
        planned.lay_out(wanted)
        spec = _unattended(planned.spec)
        if self.local[declared.SLURM] and wanted.job != "build":
            # Nodes often reach no index. If this fails, so will the job, and its record says why.
            dispatch.run_cell(replace(spec, install_only=True))
        return dispatch.run_cell(spec)

    def _only_their_files(self, wanted: Record, failure: Failure) -> list[str]:
        """Another file that the run has named need not be in an earlier commit."""
        paths = arguments.parse(wanted.pytest_args).paths
        theirs = [
            p
            for p in paths
            if any(f"/{p}".partition("::")[0].endswith(f"/{n}") for n in failure.files)
        ]
        are_all_named = len({path.partition("::")[0] for path in theirs}) == len(failure.files)
        others = [path for path in paths if path not in theirs] if are_all_named else []
        return arguments.without(wanted.pytest_args, others)

    def _train(self, wanted: Record, overrides: Mapping[str, str]) -> Record:
        home = self.history.home
        pins = home / declared.ARTIFACTS_DIR.default / "pins.json"
        files.make_ignored_folder(pins.parent)
        records.write(wanted, pins)
        env = environment.for_replay(wanted, home, self.local, []) | environment.pinned(wanted)
        env |= {**overrides, **dict.fromkeys(_OF_GITHUB), declared.PINS_FROM.name: str(pins)}
        env |= {declared.PERF_BASELINE.name: str(self.baseline)} if self.baseline else {}
        return self.train(
            home, {k: v for k, v in {**self.local.environ, **env}.items() if v is not None}
        )


def _unattended(spec: CellSpec) -> CellSpec:
    settings = {name: value for name, value in spec.settings.items() if name != declared.HALT.name}
    return replace(spec, settings=settings, env={**spec.env, **dict.fromkeys(_OF_GITHUB)})
