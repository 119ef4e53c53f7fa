"""`bisect` on a real history, with a function in the place of each trial's cell."""

import copy
import subprocess
from dataclasses import dataclass

from jaxci.commands.bisect import answer
from jaxci.commands.bisect.ends import GoodEnd
from jaxci.commands.bisect.failure import Failure
from jaxci.commands.bisect.figures import Metric
from jaxci.commands.bisect.history import History
from jaxci.commands.bisect.investigation import Investigation
from jaxci.commands.bisect.trials import Trials
from jaxci.commands.reproduce.checkout import Copy
from jaxci.results.cases import Case
from jaxci.results.record import CheckoutRecord, Record, SourceRecord
from jaxci.system import JaxciError
from support.running import TEST, git

DAY = 86400
# The day of the first commit: 2026-01-01.
START = 1767225600
FAILS = Case("tests/test_demo.py::test_it", "failed", message="assert 1 == 2")


def make_history(folder, parents):
    """A commit a day, each on the earlier ones with these numbers. Returns their names."""
    folder.mkdir()
    git(folder, "init", "-q", "--initial-branch=main")
    script = ""
    for number, earlier in enumerate(parents):
        script += f"commit refs/heads/main\nmark :{number + 1}\n"
        script += f"committer test <test@example.invalid> {START + number * DAY} +0000\n"
        script += f"data <<END\nCommit {number}\nEND\n"
        for word, parent in zip(("from", "merge"), earlier, strict=False):
            script += f"{word} :{parent + 1}\n"
        script += f"\nget-mark :{number + 1}\n"
    argv = ["git", "fast-import", "--quiet"]
    made = subprocess.run(
        argv, cwd=folder, input=script, text=True, capture_output=True, check=True
    )
    return made.stdout.split()


def run_of(commit, *failures, changes="", variables=None, **fields):
    """The record of a cell."""
    return Record(
        **{"session": TEST, "job": "test", "backend": "cpu", "packages": {"pytest": "9"}} | fields,
        outcome="failed" if failures or "error" in fields else "passed",
        started="2026-03-05T12:00:00+00:00",
        failures=list(failures),
        project={"name": "demo"},
        sources=[SourceRecord("demo", "git", "digest", commit)],
        checkout=CheckoutRecord(commit, changes=changes),
        caller_env=variables or {},
    )


class NumberedReleases(History):
    def _releases(self, name, good, bad):
        return [str(version) for version in range(int(good) + 1, int(bad))]


@dataclass
class Search:
    """`cell` takes a `TrialPlan`, and returns None, a failed `Case`, an error's text or fields."""

    repository: object
    folder: object
    context: object

    def __call__(self, bad, cell, **good):
        def replay(plan, _):
            made = copy.deepcopy(plan.record)
            made.outcome, made.failures, made.error = "passed", [], None
            match cell(plan):
                case Case() as case:
                    made.outcome, made.failures = "failed", [case]
                case str(message):
                    made.outcome, made.error = "error", {"message": message}
                case dict(fields):
                    for name, value in fields.items():
                        setattr(made, name, value)
            return made

        checkout = Copy(self.repository, self.repository, [])
        trials = Trials(replay, Failure.of(bad), Metric.failed_in(bad), self.folder)
        found = Investigation(trials, NumberedReleases(bad, checkout, [], self.context))
        error = None
        try:
            found.run(bad, GoodEnd(**good))
        except JaxciError as raised:
            error = raised
            answer.show_error(error)
        answer.show(found)
        return answer.as_json(found, error)
